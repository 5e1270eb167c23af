"""The public names of `tf.config.threading`."""

from headrace._src.api.config import (
    get_inter_op_parallelism_threads as get_inter_op_parallelism_threads,
    get_intra_op_parallelism_threads as get_intra_op_parallelism_threads,
    set_inter_op_parallelism_threads as set_inter_op_parallelism_threads,
    set_intra_op_parallelism_threads as set_intra_op_parallelism_threads,
)
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
