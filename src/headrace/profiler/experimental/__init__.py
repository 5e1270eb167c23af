"""Starts and stops a profile, and marks spans in it."""

from headrace._src.base.namespace import public as _public
from headrace._src.profiler.experimental import Profile as Profile, Trace as Trace, start as start, stop as stop
from headrace._src.profiler.session import ProfilerOptions as ProfilerOptions

__getattr__, __dir__ = _public(__name__)
