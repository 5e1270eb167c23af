"""The default step of summaries, and the parts from which new kinds are made."""

from headrace._src.api.summary.writing import (
    get_step as get_step,
    set_step as set_step,
    summary_scope as summary_scope,
    write_raw_pb as write_raw_pb,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
