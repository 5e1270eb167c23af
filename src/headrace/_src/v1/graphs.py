"""The default graph, its collections and scopes, and placeholders."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from headrace._src.api.session import RaggedTensorValue
from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import TensorShape, as_shape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import Graph, building, default_graph, set_graph_mode
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.tracing import scopes
from headrace._src.v1.mirror import tf


class GraphKeys:
    """The names of the standard collections."""

    GLOBAL_VARIABLES = VARIABLES = "variables"
    ASSET_FILEPATHS, MOVING_AVERAGE_VARIABLES = "asset_filepaths", "moving_average_variables"
    LOCAL_VARIABLES, METRIC_VARIABLES, MODEL_VARIABLES = "local_variables", "metric_variables", "model_variables"
    TRAINABLE_VARIABLES, TRAINABLE_RESOURCE_VARIABLES = "trainable_variables", "trainable_resource_variables"
    SUMMARIES, QUEUE_RUNNERS, TABLE_INITIALIZERS = "summaries", "queue_runners", "table_initializer"
    REGULARIZATION_LOSSES, CONCATENATED_VARIABLES = "regularization_losses", "concatenated_variables"
    SAVERS, WEIGHTS, BIASES, ACTIVATIONS, LOSSES = "savers", "weights", "biases", "activations", "losses"
    UPDATE_OPS, SAVEABLE_OBJECTS = "update_ops", "saveable_objects"
    RESOURCES, LOCAL_RESOURCES = "resources", "local_resources"
    INIT_OP, LOCAL_INIT_OP, READY_OP, SUMMARY_OP = "init_op", "local_init_op", "ready_op", "summary_op"
    READY_FOR_LOCAL_INIT_OP, GLOBAL_STEP, EVAL_STEP = "ready_for_local_init_op", "global_step", "eval_step"
    TRAIN_OP, COND_CONTEXT, WHILE_CONTEXT = "train_op", "cond_context", "while_context"


def get_default_graph() -> Graph:
    """Returns the graph that ops are added to, or in eager code the one that they would be."""
    return default_graph()


def reset_default_graph() -> None:
    """Replaces the process's default graph with an empty one."""
    if vars(state).get("graph") is not None:
        raise AssertionError("Do not use tf.reset_default_graph() to clear nested graphs.")
    Graph.process_default = Graph()
    set_graph_mode(type(state).graph is not None)


def add_to_collection(name: Any, value: Any) -> None:
    """Adds `value` to a collection of the default graph."""
    default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    """Adds `value` to several collections of the default graph."""
    default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """Returns a copy of a collection. With `scope`, only the items whose names start with that pattern."""
    return default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    """Returns a collection's own list."""
    return default_graph().get_collection_ref(key)


@contextlib.contextmanager
def name_scope(name: str | None, default_name: str | None = None, values: Any = None) -> Iterator[str]:
    """Prefixes the names of new ops with `name`, or else `default_name`, in the graph that `values` are from."""
    if not isinstance(default_name, (str, type(None))):
        raise TypeError(f"`default_name` must be a string, not {type(default_name)}. Did you mean to give `values`?")
    if name is None and default_name is None and values is not None:
        raise ValueError("At least one of name and default_name must be provided.")
    graphs = [x.graph for x in values or () if hasattr(x, "graph")] if not scopes.inside_function() else []
    graph: Any = graphs[0] if graphs and state.graph else state.graph
    with building(graph), (graph or scopes).name_scope((default_name if name is None else name) or "") as scope:
        yield scope


def replica_device_setter(
    ps_tasks: int = 0, ps_device: str = "/job:ps", worker_device: str = "/job:worker", merge_devices: bool = True,
    cluster: Any = None, ps_ops: Any = None, ps_strategy: Any = None,
) -> None:  # fmt: skip
    """With no parameter servers there is nothing to place, which None says to `device`."""
    if ps_tasks or cluster is not None:
        raise NotImplementedError("Parameter servers are not supported: a session runs in this process only.")


def device(device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
    """A context that names where ops should run, or in a graph gives a function that does."""
    in_graph = state.graph is not None and callable(device_name_or_function)
    return state.graph.device(device_name_or_function) if in_graph else tf.device(device_name_or_function)


def colocate_with(op: Any, ignore_existing: bool = False) -> contextlib.AbstractContextManager[None]:
    """Places nothing: a tensor is copied to whichever device needs it."""
    return contextlib.nullcontext()


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A tensor of the graph being built that has a dtype and shape, and whose value is fed."""
    if state.graph is None:
        raise RuntimeError("tf.placeholder() is not compatible with eager execution.")
    return raw.Placeholder(dtype=dtype, shape=as_shape(shape), name=name)


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A SparseTensor made of placeholders. In `shape`, -1 is an unknown size, like None."""
    dims = None if shape is None else as_shape([None if size == -1 else size for size in shape])
    rank = None if dims is None else len(dims)
    indices, values, dense_shape = (
        placeholder(kind, part_shape, name and f"{name}/{part}")
        for part, kind, part_shape in (
            ("indices", dtypes.int64, [None, rank]), ("values", dtype, [None]), ("shape", dtypes.int64, [rank]),
        )
    )  # fmt: skip
    sparse = tf.SparseTensor(indices, values, dense_shape)
    sparse.set_shape(dims)
    return sparse


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Any:
    """A placeholder that has the value of `input` unless it is fed."""
    return raw.PlaceholderWithDefault(convert_to_tensor(input), shape=as_shape(shape), name=name)


def ragged_placeholder(dtype: Any, ragged_rank: int, value_shape: Any = None, name: str | None = None) -> Any:
    """A RaggedTensor made of placeholders, whose flat values have rows of `value_shape`."""
    if not ragged_rank:
        return placeholder(dtype, value_shape, name)
    with name_scope(name, "RaggedPlaceholder"):
        result = placeholder(dtype, TensorShape([None]).concatenate(value_shape), "flat_values")
        for level in reversed(range(ragged_rank)):
            splits = placeholder(dtypes.int64, [None], f"row_splits_{level}")
            result = tf.RaggedTensor.from_row_splits(result, splits, validate=False)
    return result


def constant_value(
    pylist: Any, dtype: Any = None, ragged_rank: Any = None, inner_shape: Any = None, row_splits_dtype: Any = "int64"
) -> Any:
    """The value to feed a ragged placeholder, from nested lists."""

    def arrays(x: Any) -> Any:
        return RaggedTensorValue(arrays(x.values), x.row_splits.numpy()) if hasattr(x, "row_splits") else x.numpy()

    with building(None):
        return arrays(tf.ragged.constant(pylist, dtype, ragged_rank, inner_shape, None, tf.as_dtype(row_splits_dtype)))
