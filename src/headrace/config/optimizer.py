"""The public names of `tf.config.optimizer`."""

from headrace._src.api.config import (
    get_experimental_options as get_experimental_options,
    get_jit as get_jit,
    set_experimental_options as set_experimental_options,
    set_jit as set_jit,
)
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
