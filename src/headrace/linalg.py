"""The public names of `tf.linalg`."""

from headrace._src.api.creation import eye as eye
from headrace._src.api.diagonals import (
    band_part as band_part,
    diag as diag,
    diag_part as diag_part,
    matrix_transpose as matrix_transpose,
    set_diag as set_diag,
    tensor_diag as tensor_diag,
    tensor_diag_part as tensor_diag_part,
)
from headrace._src.api.norms import (
    global_norm as global_norm,
    l2_normalize as l2_normalize,
    norm as norm,
    normalize as normalize,
)
from headrace._src.api.products import einsum as einsum, matmul as matmul, matvec as matvec, tensordot as tensordot
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
