"""Makes and transforms ragged tensors, whose rows differ in length."""

from headrace._src.api.ragged.arrays import (
    constant as constant,
    map_flat_values as map_flat_values,
    range_ as range,
    row_splits_to_segment_ids as row_splits_to_segment_ids,
    segment_ids_to_row_splits as segment_ids_to_row_splits,
    stack as stack,
    stack_dynamic_partitions as stack_dynamic_partitions,
)
from headrace._src.api.ragged.indexing import boolean_mask as boolean_mask
from headrace._src.api.sparse.features import ragged_cross as cross, ragged_cross_hashed as cross_hashed
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
