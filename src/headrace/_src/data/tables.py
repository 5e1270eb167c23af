"""Lookup tables that are filled from a dataset."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.api.lookup import KeyValueTensorInitializer, StaticHashTable, StaticVocabularyTable
from headrace._src.base import dtypes
from headrace._src.core.graph import building
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data.dataset import check_dataset
from headrace._src.data.experimental import assert_cardinality


class DatasetInitializer(KeyValueTensorInitializer):
    """Fills a table from a dataset of (key, value) pairs of scalars, which it reads once, when it is made."""

    def __init__(self, dataset: Any) -> None:
        spec = check_dataset(dataset).element_spec
        is_pair = isinstance(spec, tuple) and len(spec) == 2
        if not is_pair or not all(isinstance(x, TensorSpec) and x.shape.is_compatible_with([]) for x in spec):
            raise ValueError(f"The dataset must hold (key, value) pairs of scalars, but holds {spec}.")
        with building(None):
            pairs = list(dataset.as_numpy_iterator())
        columns = [np.array([pair[index] for pair in pairs], x.dtype.numpy) for index, x in enumerate(spec)]
        super().__init__(columns[0], columns[1], spec[0].dtype, spec[1].dtype)
        self.dataset = dataset


def table_from_dataset(
    dataset: Any = None, num_oov_buckets: int = 0, vocab_size: int | None = None, default_value: Any = None,
    hasher_spec: Any = ("fasthash", None), key_dtype: Any = dtypes.string, name: str | None = None,
) -> Any:  # fmt: skip
    """A table of a dataset's (key, value) pairs. Unknown keys give `default_value`, or hash into extra buckets."""
    if num_oov_buckets < 0 or vocab_size is not None and vocab_size < 1:
        raise ValueError("`num_oov_buckets` must not be negative, and `vocab_size` must be greater than zero.")
    if tuple(hasher_spec) != ("fasthash", None):
        raise NotImplementedError(f"headrace does not have the `hasher_spec` {hasher_spec} for tables of datasets.")
    if vocab_size is not None:
        dataset = dataset.take(vocab_size).apply(assert_cardinality(vocab_size))
    initializer = DatasetInitializer(dataset)
    if num_oov_buckets:
        return StaticVocabularyTable(initializer, num_oov_buckets, key_dtype, name)
    if default_value is None:
        default_value = "" if initializer.value_dtype is dtypes.string else -1
    return StaticHashTable(initializer, default_value, name)


def index_table_from_dataset(
    dataset: Any = None, num_oov_buckets: int = 0, vocab_size: int | None = None, default_value: Any = -1,
    hasher_spec: Any = ("fasthash", None), key_dtype: Any = dtypes.string, name: str | None = None,
) -> Any:  # fmt: skip
    """A table from each of a dataset's elements to its position."""
    pairs = dataset.enumerate().map(lambda index, key: (key, index))
    return table_from_dataset(pairs, num_oov_buckets, vocab_size, default_value, hasher_spec, key_dtype, name)
