"""The public names of `tf.autograph.experimental`."""

from headrace._src.base.namespace import children as _children
from headrace._src.tracing.autograph.public import (
    Feature as Feature,
    do_not_convert as do_not_convert,
    set_loop_options as set_loop_options,
)

__getattr__ = _children(__name__)
