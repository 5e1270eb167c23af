"""The public names of `tf.summary.experimental`."""

from headrace._src.api.summary.writing import (
    get_step as get_step,
    set_step as set_step,
    summary_scope as summary_scope,
    write_raw_pb as write_raw_pb,
)
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
