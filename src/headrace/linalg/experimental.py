"""An iterative solver for linear operators."""

from headrace._src.api.linalg.iterative import conjugate_gradient as conjugate_gradient
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
