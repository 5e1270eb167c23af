"""Common shape rules for a `tf.tools.op`."""

from headrace._src.base.namespace import public as _public
from headrace._src.ops.shapes import (
    broadcasting as broadcasting,
    same as same,
    scalar as scalar,
    unknown as unknown,
    with_rank as with_rank,
)

__getattr__, __dir__ = _public(__name__)
