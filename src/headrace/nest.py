"""Flattens, rebuilds and maps over nested tuples, lists and dictionaries."""

from headrace._src.base.namespace import public as _public
from headrace._src.base.nest import (
    assert_same_structure as assert_same_structure,
    flatten as flatten,
    is_nested as is_nested,
    map_structure as map_structure,
    pack_sequence_as as pack_sequence_as,
)

__getattr__, __dir__ = _public(__name__)
