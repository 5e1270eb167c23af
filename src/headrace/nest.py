"""The public names of `tf.nest`."""

from headrace._src.base.namespace import children as _children
from headrace._src.base.nest import (
    assert_same_structure as assert_same_structure,
    flatten as flatten,
    is_nested as is_nested,
    map_structure as map_structure,
    pack_sequence_as as pack_sequence_as,
)

__getattr__ = _children(__name__)
