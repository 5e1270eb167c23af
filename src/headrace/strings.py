"""Joins, splits, searches, hashes and converts tensors of strings."""

from headrace._src.api.strings.text import (
    as_string as as_string,
    bytes_split as bytes_split,
    format_ as format,
    join as join,
    length as length,
    lower as lower,
    ngrams as ngrams,
    reduce_join as reduce_join,
    regex_full_match as regex_full_match,
    regex_replace as regex_replace,
    split as split,
    strip as strip,
    substr as substr,
    to_hash_bucket as to_hash_bucket,
    to_hash_bucket_fast as to_hash_bucket_fast,
    to_hash_bucket_strong as to_hash_bucket_strong,
    to_number as to_number,
    unsorted_segment_join as unsorted_segment_join,
    upper as upper,
)
from headrace._src.api.strings.unicode import (
    unicode_decode as unicode_decode,
    unicode_decode_with_offsets as unicode_decode_with_offsets,
    unicode_encode as unicode_encode,
    unicode_split as unicode_split,
    unicode_split_with_offsets as unicode_split_with_offsets,
    unicode_transcode as unicode_transcode,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
