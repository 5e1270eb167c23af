"""The public names of `tf.profiler.experimental`."""

from headrace._src.base.namespace import children as _children
from headrace._src.profiler.experimental import Profile as Profile, Trace as Trace, start as start, stop as stop
from headrace._src.profiler.session import ProfilerOptions as ProfilerOptions

__getattr__ = _children(__name__)
