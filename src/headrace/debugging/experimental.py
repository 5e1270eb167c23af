"""The public names of `tf.debugging.experimental`."""

from headrace._src.base.namespace import children as _children
from headrace._src.debugger.dumps.dumping import (
    disable_dump_debug_info as disable_dump_debug_info,
    enable_dump_debug_info as enable_dump_debug_info,
)

__getattr__ = _children(__name__)
