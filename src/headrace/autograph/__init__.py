"""AutoGraph, which turns Python's `if`, `while` and `for` on tensors into graph control flow."""

from headrace._src.base.namespace import public as _public
from headrace._src.tracing.autograph.public import (
    set_verbosity as set_verbosity,
    to_code as to_code,
    to_graph as to_graph,
    trace as trace,
)

__getattr__, __dir__ = _public(__name__)
