"""The public names of `tf.compat.v1`."""

from headrace._src.api.functional import foldl as foldl, foldr as foldr, map_fn as map_fn, scan as scan
from headrace._src.api.placeholders import (
    placeholder as placeholder,
    reset_default_graph as reset_default_graph,
    sparse_placeholder as sparse_placeholder,
)
from headrace._src.base.namespace import children as _children
from headrace._src.base.tensor_shape import Dimension as Dimension
from headrace._src.hosting.v1 import (
    RandomNormal as random_normal_initializer,
    RandomUniform as random_uniform_initializer,
    assign as assign,
    assign_add as assign_add,
    assign_sub as assign_sub,
    boolean_mask as boolean_mask,
    cond as cond,
    gather as gather,
    gather_nd as gather_nd,
    gradients as gradients,
    pad as pad,
    sparse_concat as sparse_concat,
    where as where,
    while_loop as while_loop,
)

__getattr__ = _children(__name__)
