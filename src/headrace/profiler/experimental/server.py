"""Lets other processes capture a profile of this one."""

from headrace._src.base.namespace import public as _public
from headrace._src.profiler.remote import start_server as start

__getattr__, __dir__ = _public(__name__)
