"""The public names of `tf.lookup.experimental`."""

from headrace._src.api.lookup import DenseHashTable as DenseHashTable, MutableHashTable as MutableHashTable
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
