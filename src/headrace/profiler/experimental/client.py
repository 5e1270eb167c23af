"""Captures a profile from another running process."""

from headrace._src.base.namespace import public as _public
from headrace._src.profiler.remote import monitor as monitor, trace as trace

__getattr__, __dir__ = _public(__name__)
