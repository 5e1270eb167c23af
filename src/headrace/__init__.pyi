from headrace import (
    audio as audio,
    autodiff as autodiff,
    autograph as autograph,
    bitwise as bitwise,
    compat as compat,
    config as config,
    data as data,
    debugging as debugging,
    distribute as distribute,
    dtypes as dtypes,
    errors as errors,
    experimental as experimental,
    feature_column as feature_column,
    graph_util as graph_util,
    image as image,
    initializers as initializers,
    io as io,
    keras as keras,
    linalg as linalg,
    lite as lite,
    lookup as lookup,
    losses as losses,
    math as math,
    metrics as metrics,
    nest as nest,
    nn as nn,
    optimizers as optimizers,
    profiler as profiler,
    quantization as quantization,
    queue as queue,
    ragged as ragged,
    random as random,
    raw_ops as raw_ops,
    saved_model as saved_model,
    sets as sets,
    signal as signal,
    sparse as sparse,
    strings as strings,
    summary as summary,
    sysconfig as sysconfig,
    test as test,
    tools as tools,
    tpu as tpu,
    train as train,
    types as types,
    version as version,
    xla as xla,
)
from headrace._src.api.arrays import (
    bitcast as bitcast,
    broadcast_dynamic_shape as broadcast_dynamic_shape,
    broadcast_static_shape as broadcast_static_shape,
    broadcast_to as broadcast_to,
    cast as cast,
    concat as concat,
    ensure_shape as ensure_shape,
    expand_dims as expand_dims,
    get_static_value as get_static_value,
    guarantee_const as guarantee_const,
    identity as identity,
    identity_n as identity_n,
    is_symbolic_tensor as is_symbolic_tensor,
    is_tensor as is_tensor,
    newaxis as newaxis,
    pad as pad,
    parallel_stack as parallel_stack,
    rank as rank,
    reshape as reshape,
    reverse as reverse,
    reverse_sequence as reverse_sequence,
    roll as roll,
    saturate_cast as saturate_cast,
    shape as shape,
    shape_n as shape_n,
    size as size,
    split as split,
    squeeze as squeeze,
    stack as stack,
    stop_gradient as stop_gradient,
    tile as tile,
    transpose as transpose,
    unstack as unstack,
)
from headrace._src.api.callbacks import numpy_function as numpy_function, py_function as py_function
from headrace._src.api.compat import GIT_VERSION as __git_version__, VERSION as __version__, get_logger as get_logger
from headrace._src.api.creation import (
    constant as constant,
    eye as eye,
    fill as fill,
    linspace as linspace,
    one_hot as one_hot,
    ones as ones,
    ones_like as ones_like,
    range as range,
    zeros as zeros,
    zeros_like as zeros_like,
)
from headrace._src.api.debugging import (
    Assert as Assert,
    assert_equal as assert_equal,
    assert_greater as assert_greater,
    assert_less as assert_less,
    assert_rank as assert_rank,
)
from headrace._src.api.devices import DeviceSpec as DeviceSpec, device as device
from headrace._src.api.effects import (
    gated_tuple as tuple,
    group as group,
    no_op as no_op,
    print_values as print,
    timestamp as timestamp,
)
from headrace._src.api.elementwise import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    add_n as add_n,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    complex as complex,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    exp as exp,
    floor as floor,
    greater as greater,
    greater_equal as greater_equal,
    less as less,
    less_equal as less_equal,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    pow as pow,
    realdiv as realdiv,
    round as round,
    scalar_mul as scalar_mul,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    truediv as truediv,
    truncatediv as truncatediv,
    truncatemod as truncatemod,
)
from headrace._src.api.functional import (
    foldl as foldl,
    foldr as foldr,
    map_fn as map_fn,
    scan as scan,
    vectorized_map as vectorized_map,
)
from headrace._src.api.grids import (
    batch_to_space as batch_to_space,
    extract_volume_patches as extract_volume_patches,
    meshgrid as meshgrid,
    repeat as repeat,
    required_space_to_batch_paddings as required_space_to_batch_paddings,
    sequence_mask as sequence_mask,
    space_to_batch as space_to_batch,
    space_to_batch as space_to_batch_nd,
)
from headrace._src.api.grouping import (
    dynamic_partition as dynamic_partition,
    dynamic_stitch as dynamic_stitch,
    histogram_fixed_width as histogram_fixed_width,
    histogram_fixed_width_bins as histogram_fixed_width_bins,
    unique as unique,
    unique_with_counts as unique_with_counts,
    unravel_index as unravel_index,
)
from headrace._src.api.indexing import (
    boolean_mask as boolean_mask,
    gather as gather,
    gather_nd as gather_nd,
    scatter_nd as scatter_nd,
    slice as slice,
    strided_slice as strided_slice,
    tensor_scatter_nd_add as tensor_scatter_nd_add,
    tensor_scatter_nd_max as tensor_scatter_nd_max,
    tensor_scatter_nd_min as tensor_scatter_nd_min,
    tensor_scatter_nd_sub as tensor_scatter_nd_sub,
    tensor_scatter_nd_update as tensor_scatter_nd_update,
    where as where,
)
from headrace._src.api.initializers import (
    Constant as constant_initializer,
    Ones as ones_initializer,
    RandomNormal as random_normal_initializer,
    RandomUniform as random_uniform_initializer,
    Zeros as zeros_initializer,
)
from headrace._src.api.linalg.functions import eig as eig, eigvals as eigvals, sqrtm as matrix_square_root
from headrace._src.api.norms import (
    clip_by_global_norm as clip_by_global_norm,
    clip_by_norm as clip_by_norm,
    clip_by_value as clip_by_value,
    norm as norm,
)
from headrace._src.api.ordering import (
    approx_top_k as approx_top_k,
    argsort as argsort,
    searchsorted as searchsorted,
    sort as sort,
)
from headrace._src.api.products import einsum as einsum, matmul as matmul, tensordot as tensordot
from headrace._src.api.queues import CriticalSection as CriticalSection
from headrace._src.api.ragged.arrays import (
    ragged_fill_empty_rows as ragged_fill_empty_rows,
    ragged_fill_empty_rows_grad as ragged_fill_empty_rows_grad,
)
from headrace._src.api.ragged.tensor import RaggedTensor as RaggedTensor, RaggedTensorSpec as RaggedTensorSpec
from headrace._src.api.random.stateless import random_index_shuffle as random_index_shuffle
from headrace._src.api.reductions import (
    argmax as argmax,
    argmin as argmin,
    cumsum as cumsum,
    reduce_all as reduce_all,
    reduce_any as reduce_any,
    reduce_logsumexp as reduce_logsumexp,
    reduce_max as reduce_max,
    reduce_mean as reduce_mean,
    reduce_min as reduce_min,
    reduce_prod as reduce_prod,
    reduce_sum as reduce_sum,
)
from headrace._src.api.signal.transforms import (
    raw_fftnd as fftnd,
    raw_ifftnd as ifftnd,
    raw_irfftnd as irfftnd,
    raw_rfftnd as rfftnd,
)
from headrace._src.api.sparse.arithmetic import edit_distance as edit_distance
from headrace._src.api.sparse.tensor import SparseTensor as SparseTensor, SparseTensorSpec as SparseTensorSpec
from headrace._src.api.strings.serialization import make_ndarray as make_ndarray, make_tensor_proto as make_tensor_proto
from headrace._src.api.strings.text import as_string as as_string, fingerprint as fingerprint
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
from headrace._src.capi.libraries import load_library as load_library, load_op_library as load_op_library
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
from headrace._src.data.optional import OptionalSpec as OptionalSpec
from headrace._src.data.structure import NoneTensorSpec as NoneTensorSpec
from headrace._src.formats.graphs.importer import import_graph_def as import_graph_def
from headrace._src.hosting.private import internal as __internal__
from headrace._src.tracing.branches import case as case, cond as cond, switch_case as switch_case
from headrace._src.tracing.custom_gradients import (
    RegisterGradient as RegisterGradient,
    custom_gradient as custom_gradient,
    grad_pass_through as grad_pass_through,
    no_gradient as no_gradient,
    recompute_grad as recompute_grad,
)
from headrace._src.tracing.function import function as function
from headrace._src.tracing.jacobians import hessians as hessians
from headrace._src.tracing.loops import while_loop as while_loop
from headrace._src.tracing.module import Module as Module
from headrace._src.tracing.scopes import (
    control_dependencies as control_dependencies,
    executing_eagerly as executing_eagerly,
    get_current_name_scope as get_current_name_scope,
    init_scope as init_scope,
    inside_function as inside_function,
    name_scope as name_scope,
)
from headrace._src.tracing.tape import (
    AggregationMethod as AggregationMethod,
    GradientTape as GradientTape,
    UnconnectedGradients as UnconnectedGradients,
    gradients as gradients,
)
from headrace._src.tracing.tensor_array import TensorArray as TensorArray, TensorArraySpec as TensorArraySpec
from headrace._src.tracing.variable import (
    Variable as Variable,
    VariableAggregation as VariableAggregation,
    VariableSynchronization as VariableSynchronization,
    variable_creator_scope as variable_creator_scope,
)
