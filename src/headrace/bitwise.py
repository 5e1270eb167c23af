"""Element-wise operations on the bits of integers."""

from headrace._src.api.elementwise import (
    bitwise_and as bitwise_and,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    invert as invert,
    left_shift as left_shift,
    right_shift as right_shift,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
