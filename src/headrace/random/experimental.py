"""Generators, and ways to derive seeds and shuffle without state."""

from headrace._src.api.random.generator import (
    Generator as Generator,
    create_rng_state as create_rng_state,
    get_global_generator as get_global_generator,
    set_global_generator as set_global_generator,
)
from headrace._src.api.random.stateless import (
    Algorithm as Algorithm,
    fold_in as stateless_fold_in,
    index_shuffle as index_shuffle,
    split as stateless_split,
    stateless_shuffle as stateless_shuffle,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
