"""The public names of `tf.config`."""

from headrace._src.base.namespace import children as _children
from headrace._src.tracing.function import (
    functions_run_eagerly as experimental_functions_run_eagerly,
    functions_run_eagerly as functions_run_eagerly,
    run_functions_eagerly as experimental_run_functions_eagerly,
    run_functions_eagerly as run_functions_eagerly,
)

__getattr__ = _children(__name__)
