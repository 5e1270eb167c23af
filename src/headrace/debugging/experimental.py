"""Dumps of a run for TensorBoard's debugger."""

from headrace._src.base.namespace import public as _public
from headrace._src.debugger.dumps.dumping import (
    disable_dump_debug_info as disable_dump_debug_info,
    enable_dump_debug_info as enable_dump_debug_info,
)

__getattr__, __dir__ = _public(__name__)
