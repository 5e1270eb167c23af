"""The public names of `tf.sets`."""

from headrace._src.api.sparse.arithmetic import (
    set_difference as difference,
    set_intersection as intersection,
    set_size as size,
    set_union as union,
)
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
