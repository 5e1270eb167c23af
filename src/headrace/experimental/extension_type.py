"""The public names of `tf.experimental.extension_type`."""

from headrace._src.api.extension_type import as_dict as as_dict
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
