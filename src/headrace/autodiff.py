"""The public names of `tf.autodiff`."""

from headrace._src.base.namespace import children as _children
from headrace._src.tracing.jacobians import ForwardAccumulator as ForwardAccumulator
from headrace._src.tracing.tape import GradientTape as GradientTape

__getattr__ = _children(__name__)
