"""The public names of `tf.xla.experimental`."""

from headrace._src.api.build import compile_computation as compile, jit_scope as jit_scope
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
