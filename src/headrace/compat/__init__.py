"""Helpers for bytes, text and dimensions, and the TensorFlow 1 interface in `v1`."""

from headrace._src.api.compat import (
    as_bytes as as_bytes,
    as_str_any as as_str_any,
    as_text as as_str,
    as_text as as_text,
    bytes_or_text_types as bytes_or_text_types,
    complex_types as complex_types,
    dimension_at_index as dimension_at_index,
    dimension_value as dimension_value,
    forward_compatibility_horizon as forward_compatibility_horizon,
    forward_compatible as forward_compatible,
    integral_types as integral_types,
    path_to_str as path_to_str,
    real_types as real_types,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
