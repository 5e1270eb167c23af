"""NumPy's random functions, giving tensors."""

from headrace._src.api.numpy.random import (
    poisson as poisson,
    rand as rand,
    randint as randint,
    randn as randn,
    random as random,
    seed as seed,
    standard_normal as standard_normal,
    uniform as uniform,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
