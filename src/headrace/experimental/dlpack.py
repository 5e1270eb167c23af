"""The public names of `tf.experimental.dlpack`."""

from headrace._src.api.compat import from_dlpack as from_dlpack, to_dlpack as to_dlpack
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
