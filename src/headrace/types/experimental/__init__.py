"""The types of tensor-like values, traced functions and their arguments."""

from headrace._src.api.compat import TensorLike as TensorLike
from headrace._src.base.namespace import public as _public
from headrace._src.core.type_spec import TraceType as TraceType
from headrace._src.tracing.concrete import ConcreteFunction as ConcreteFunction
from headrace._src.tracing.function import (
    PolymorphicFunction as GenericFunction,
    PolymorphicFunction as PolymorphicFunction,
)
from headrace._src.tracing.signature import FunctionType as FunctionType
from headrace._src.tracing.trace_types import SupportsTracingProtocol as SupportsTracingProtocol

__getattr__, __dir__ = _public(__name__)
