"""The public names of `tf.tools.shapes`."""

from headrace._src.base.namespace import children as _children
from headrace._src.ops.shapes import (
    broadcasting as broadcasting,
    same as same,
    scalar as scalar,
    unknown as unknown,
    with_rank as with_rank,
)

__getattr__ = _children(__name__)
