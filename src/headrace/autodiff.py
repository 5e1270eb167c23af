"""Automatic differentiation, in reverse mode with a tape and in forward mode with an accumulator."""

from headrace._src.base.namespace import public as _public
from headrace._src.tracing.jacobians import ForwardAccumulator as ForwardAccumulator
from headrace._src.tracing.tape import GradientTape as GradientTape

__getattr__, __dir__ = _public(__name__)
