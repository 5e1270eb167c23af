"""The public names of `tf.types.experimental`."""

from headrace._src.api.compat import TensorLike as TensorLike
from headrace._src.base.namespace import children as _children
from headrace._src.core.type_spec import TraceType as TraceType
from headrace._src.tracing.concrete import ConcreteFunction as ConcreteFunction
from headrace._src.tracing.function import (
    PolymorphicFunction as GenericFunction,
    PolymorphicFunction as PolymorphicFunction,
)
from headrace._src.tracing.signature import FunctionType as FunctionType
from headrace._src.tracing.trace_types import SupportsTracingProtocol as SupportsTracingProtocol

__getattr__ = _children(__name__)
