"""The public names of `tf.profiler.experimental.client`."""

from headrace._src.base.namespace import children as _children
from headrace._src.profiler.remote import monitor as monitor, trace as trace

__getattr__ = _children(__name__)
