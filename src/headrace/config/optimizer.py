"""Options for TensorFlow's graph optimizer and its JIT."""

from headrace._src.api.config import (
    get_experimental_options as get_experimental_options,
    get_jit as get_jit,
    set_experimental_options as set_experimental_options,
    set_jit as set_jit,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
