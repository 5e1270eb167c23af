"""The parts of TensorFlow 1's graph building that Keras uses to work out shapes."""

from __future__ import annotations

from typing import Any

from headrace._src.api.sparse.tensor import SparseTensor
from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import as_shape
from headrace._src.core.registry import raw
from headrace._src.core.state import state


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A tensor of the graph being built that has a dtype and shape, but no value."""
    if state.graph is None:
        raise RuntimeError("tf.placeholder() is not compatible with eager execution.")
    return raw.Placeholder(dtype=dtype, shape=as_shape(shape), name=name)


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """A SparseTensor made of placeholders. In `shape`, -1 is an unknown size, like None."""
    dims = None if shape is None else as_shape([None if size == -1 else size for size in shape])
    rank = None if dims is None else len(dims)
    indices, values, dense_shape = (
        placeholder(kind, part_shape, name and f"{name}/{part}")
        for part, kind, part_shape in (
            ("indices", dtypes.int64, [None, rank]), ("values", dtype, [None]), ("shape", dtypes.int64, [rank]),
        )
    )  # fmt: skip
    sparse = SparseTensor(indices, values, dense_shape)
    sparse.set_shape(dims)
    return sparse


def reset_default_graph() -> None:
    """Outside a graph's `as_default` block ops run eagerly, so there is no default graph to clear."""
    if state.graph is not None:
        raise AssertionError("Do not use tf.reset_default_graph() to clear nested graphs.")
