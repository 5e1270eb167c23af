"""The public names of `tf.compat.v1`."""

from headrace._src.api.placeholders import (
    placeholder as placeholder,
    reset_default_graph as reset_default_graph,
    sparse_placeholder as sparse_placeholder,
)
from headrace._src.base.namespace import children as _children
from headrace._src.base.tensor_shape import Dimension as Dimension

__getattr__ = _children(__name__)
