"""The public names of `tf.compat.v1.nn`."""

from headrace._src.base.namespace import children as _children
from headrace._src.hosting.v1 import (
    avg_pool as avg_pool,
    conv2d_transpose as conv2d_transpose,
    convolution as convolution,
    max_pool as max_pool,
)

__getattr__ = _children(__name__)
