"""The two models that take feature columns: a layer of inputs, and a linear model."""

from __future__ import annotations

from typing import Any

from headrace._src.api.feature_columns import Column, EmbeddingColumn
from headrace._src.core.graph import default_graph
from headrace._src.v1.graphs import GraphKeys
from headrace._src.v1.initializers import Zeros
from headrace._src.v1.mirror import tf
from headrace._src.v1.variable_scopes import get_variable, variable_scope


def _ordered(given: Any) -> list[Any]:
    columns = [given] if isinstance(given, Column) else list(given)
    if isinstance(given, dict) or not columns or not all(isinstance(column, Column) for column in columns):
        raise ValueError(
            f"`feature_columns` must be an iterable of at least one feature column, but is {given!r:.200}."
        )
    if len({column.name for column in columns}) < len(columns):
        raise ValueError(f"Duplicate feature column name found among {[column.name for column in columns]}.")
    return sorted(columns, key=lambda column: column.name)


class _Weights:
    """Makes a model's variables, and notes whose each is."""

    def __init__(self, collections: Any, trainable: bool, by_column: Any) -> None:
        self.collections = [*(collections or ()), GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES]
        self.trainable, self.by_column = trainable, {} if by_column is None else by_column

    def make(self, owner: Any, name: str, shape: Any, initializer: Any = Zeros, trainable: bool = True) -> Any:
        variable = get_variable(name, shape, None, initializer, None, self.trainable and trainable, self.collections)
        self.by_column.setdefault(owner, []).append(variable)
        return variable

    def _table(self, column: EmbeddingColumn) -> Any:
        shared = default_graph().get_collection_ref(("__embedding", column.shared_name)) if column.shared_name else []
        if not shared:
            shape = column.categorical_column.num_buckets, column.dimension
            shared.append(self.make(column, "embedding_weights", shape, column.initializer, column.trainable))
            if column.ckpt_to_load_from is not None:
                tf.compat.v1.train.init_from_checkpoint(
                    column.ckpt_to_load_from, {column.tensor_name_in_ckpt: shared[0]}
                )
        return shared[0]

    def rows(self, column: Any, features: Any) -> Any:
        """A dense column's values, with one row for each example."""
        if not hasattr(column, "dense"):
            raise ValueError(f"{column.name} is not dense. Wrap it with an embedding_column or an indicator_column.")
        self.by_column.setdefault(column, [])
        x = (
            column.dense(features, self._table(column))
            if isinstance(column, EmbeddingColumn)
            else column.dense(features)
        )
        return tf.reshape(x, [tf.shape(x)[0], column.variable_shape.num_elements()])


def _scope_of(column: Any) -> Any:
    return variable_scope(None, getattr(column, "shared_name", None) or column.name)


def input_layer(
    features: Any, feature_columns: Any, weight_collections: Any = None, trainable: bool = True,
    cols_to_vars: Any = None, cols_to_output_tensors: Any = None,
) -> Any:  # fmt: skip
    """Joins dense columns, in the order of their names, into one float32 row for each example."""
    weights, parts = _Weights(weight_collections, trainable, cols_to_vars), {}
    with variable_scope(None, "input_layer"):
        for column in _ordered(feature_columns):
            with _scope_of(column):
                parts[column] = weights.rows(column, features)
    if cols_to_output_tensors is not None:
        cols_to_output_tensors.update(parts)
    return tf.concat(list(parts.values()), 1)


def linear_model(
    features: Any, feature_columns: Any, units: int = 1, sparse_combiner: str = "sum", weight_collections: Any = None,
    trainable: bool = True, cols_to_vars: Any = None,
) -> Any:  # fmt: skip
    """A bias plus a weighted sum of every column, for each of `units` outputs. The weights start at zero."""
    weights, parts = _Weights(weight_collections, trainable, cols_to_vars), []
    with variable_scope(None, "linear_model"):
        for column in _ordered(feature_columns):
            with _scope_of(column):
                if hasattr(column, "ids"):
                    table = weights.make(column, "weights", (column.num_buckets, units))
                    flat = [x and tf.sparse.reshape(x, [x.dense_shape[0], -1]) for x in column.ids(features)]
                    parts.append(tf.nn.safe_embedding_lookup_sparse(table, *flat, sparse_combiner))
                else:
                    rows = weights.rows(column, features)
                    shape = column.variable_shape.num_elements(), units
                    parts.append(tf.matmul(rows, weights.make(column, "weights", shape)))
        return tf.nn.bias_add(tf.add_n(parts), weights.make("bias", "bias_weights", [units]), name="weighted_sum")
