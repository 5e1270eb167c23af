"""Operations on sparse tensors, which store only the indices and values that are present."""

from headrace._src.api.sparse.arithmetic import (
    add as add,
    maximum as maximum,
    minimum as minimum,
    reduce_max as reduce_max,
    reduce_sum as reduce_sum,
    sampled_addmm as sampled_addmm,
    segment_mean as segment_mean,
    segment_sqrt_n as segment_sqrt_n,
    segment_sum as segment_sum,
    softmax as softmax,
    sparse_dense_matmul as sparse_dense_matmul,
)
from headrace._src.api.sparse.features import bincount as bincount, cross as cross, cross_hashed as cross_hashed
from headrace._src.api.sparse.structure import (
    concat as concat,
    expand_dims as expand_dims,
    eye as eye,
    fill_empty_rows as fill_empty_rows,
    from_dense as from_dense,
    map_values as map_values,
    mask as mask,
    reorder as reorder,
    reset_shape as reset_shape,
    reshape as reshape,
    retain as retain,
    slice_ as slice,
    split as split,
    to_dense as to_dense,
    to_indicator as to_indicator,
    transpose as transpose,
)
from headrace._src.api.sparse.tensor import SparseTensor as SparseTensor
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
