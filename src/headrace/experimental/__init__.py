"""The public names of `tf.experimental`."""

from headrace._src.api.ragged.partition import RowPartition as RowPartition
from headrace._src.base.namespace import children as _children
from headrace._src.data.optional import Optional as Optional

__getattr__ = _children(__name__)
