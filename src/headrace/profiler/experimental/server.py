"""The public names of `tf.profiler.experimental.server`."""

from headrace._src.base.namespace import children as _children
from headrace._src.profiler.remote import start_server as start

__getattr__ = _children(__name__)
