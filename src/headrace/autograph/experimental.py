"""Options for AutoGraph, and a way to leave a function unconverted."""

from headrace._src.base.namespace import public as _public
from headrace._src.tracing.autograph.public import (
    Feature as Feature,
    do_not_convert as do_not_convert,
    set_loop_options as set_loop_options,
)

__getattr__, __dir__ = _public(__name__)
