"""The public names of `tf.autograph`."""

from headrace._src.base.namespace import children as _children
from headrace._src.tracing.autograph.public import (
    set_verbosity as set_verbosity,
    to_code as to_code,
    to_graph as to_graph,
    trace as trace,
)

__getattr__ = _children(__name__)
