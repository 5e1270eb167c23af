"""The public names of `tf.experimental.numpy.random`."""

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
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
