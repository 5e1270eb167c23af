"""The public names of `tf.compat.v1.math`."""

from headrace._src.base.namespace import children as _children
from headrace._src.hosting.v1 import in_top_k as in_top_k

__getattr__ = _children(__name__)
