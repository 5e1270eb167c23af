"""Unions, intersections and differences of the sets in the last axis of a tensor."""

from headrace._src.api.sparse.arithmetic import (
    set_difference as difference,
    set_intersection as intersection,
    set_size as size,
    set_union as union,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
