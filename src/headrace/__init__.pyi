from headrace import (
    autodiff as autodiff,
    initializers as initializers,
    keras as keras,
    losses as losses,
    math as math,
    metrics as metrics,
    nest as nest,
    nn as nn,
    optimizers as optimizers,
    train as train,
)
from headrace._src.base.dtypes import (
    DType as DType,
    as_dtype as as_dtype,
    bfloat16 as bfloat16,
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    float16 as float16,
    float16 as half,
    float32 as float32,
    float64 as double,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    qint8 as qint8,
    qint16 as qint16,
    qint32 as qint32,
    quint8 as quint8,
    quint16 as quint16,
    resource as resource,
    string as string,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
    variant as variant,
)
from headrace._src.base.tensor_shape import TensorShape as TensorShape
from headrace._src.core.conversion import (
    convert_to_tensor as convert_to_tensor,
    register_tensor_conversion_function as register_tensor_conversion_function,
)
from headrace._src.core.graph import Graph as Graph
from headrace._src.core.indexed_slices import IndexedSlices as IndexedSlices
from headrace._src.core.operation import Operation as Operation
from headrace._src.core.tensor import Tensor as Tensor
from headrace._src.core.type_spec import (
    IndexedSlicesSpec as IndexedSlicesSpec,
    TensorSpec as TensorSpec,
    TypeSpec as TypeSpec,
    type_spec_from_value as type_spec_from_value,
)
from headrace._src.hosting.private import internal as __internal__
from headrace._src.tracing.custom_gradients import (
    RegisterGradient as RegisterGradient,
    custom_gradient as custom_gradient,
    grad_pass_through as grad_pass_through,
    no_gradient as no_gradient,
    recompute_grad as recompute_grad,
)
from headrace._src.tracing.tape import (
    GradientTape as GradientTape,
    UnconnectedGradients as UnconnectedGradients,
    gradients as gradients,
)
