"""The number of threads that ops use."""

from headrace._src.api.config import (
    get_inter_op_parallelism_threads as get_inter_op_parallelism_threads,
    get_intra_op_parallelism_threads as get_intra_op_parallelism_threads,
    set_inter_op_parallelism_threads as set_inter_op_parallelism_threads,
    set_intra_op_parallelism_threads as set_intra_op_parallelism_threads,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
