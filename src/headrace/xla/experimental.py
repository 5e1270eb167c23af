"""Asks for a computation, or the ops in a block, to be compiled."""

from headrace._src.api.xla import compile_computation as compile, jit_scope as jit_scope
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
