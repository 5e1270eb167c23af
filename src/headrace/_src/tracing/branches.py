"""tf.cond, tf.case and tf.switch_case."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace._src.base import dtypes, errors, nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building, localize
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Operation
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import Tensor
from headrace._src.core.type_spec import type_spec_from_value
from headrace._src.ops.subgraphs import add_branches, common_shape
from headrace._src.tracing.tensor_array import TensorArray

Function = Callable[..., Any]


def normal(leaf: Any, hint: Any = None) -> Any:
    """A leaf as a graph passes it on: None, a tensor or a composite. A variable is read."""
    if leaf is None or isinstance(leaf, Operation):
        return None
    if nest.is_nested_or_composite(leaf) and not hasattr(leaf, "assign"):
        return leaf
    return convert_to_tensor(leaf, dtype_hint=hint)


def components(leaf: Any) -> list[Any]:
    return [] if leaf is None else nest.flatten(leaf, expand_composites=True)


def predicate(value: Any) -> Any:
    value = convert_to_tensor(value)
    if value._dims and any(size not in (1, None) for size in value._dims):
        raise ValueError(f"The condition must be a scalar, but has shape {value.shape}.")
    return value if value._dims == () else raw.Reshape(value, ())


def _rebuild(leaves: Sequence[Any], tensors: list[Any]) -> Any:
    """The value that is one of `leaves`, from its components."""
    first = leaves[0]
    if first is None or isinstance(first, Tensor):
        return tensors[0] if tensors else None
    if isinstance(first, TensorArray):
        known = [leaf._shape for leaf in leaves if leaf._shape is not None or not leaf._infer_shape]
        size = first._size if len({leaf._size for leaf in leaves}) == 1 else None
        return first._with_flow(tensors[0], common_shape(known) if known else None, size)
    spec, *others = map(type_spec_from_value, leaves)
    return nest.pack_sequence_as(spec.most_specific_common_supertype(others) or spec, tensors, expand_composites=True)


def trace_branches(
    kind: str, selector: Any, functions: Sequence[Function], name: str, graphs: Sequence[FuncGraph] = ()
) -> Any:
    """Adds an If or Case of `functions`. AutoGraph passes `graphs` that it has already begun to trace."""
    graphs = list(graphs) or [FuncGraph(f"{name}_{place}") for place in range(len(functions))]
    results, rows = [], []
    for graph, function in zip(graphs, functions):
        with building(graph):
            results.append(function())
            rows.append([normal(leaf) for leaf in nest.flatten(results[-1])])
        try:
            nest.assert_same_structure(results[0], results[-1], check_types=False)
        except ValueError as error:
            raise TypeError(f"The branches of {name} must return the same structure. {error}") from None
    counts = []
    for place, column in enumerate(zip(*rows)):
        dense, forms = any(isinstance(leaf, Tensor) for leaf in column), set()
        widen = len({leaf.indices.dtype for leaf in column if type(leaf) is IndexedSlices}) > 1
        for graph, row in zip(graphs, rows):
            with building(graph):
                if dense and type(row[place]) is IndexedSlices:
                    row[place] = convert_to_tensor(row[place])
                elif widen and type(slices := row[place]) is IndexedSlices:
                    row[place] = IndexedSlices(
                        slices.values, raw.Cast(slices.indices, dtypes.int64), slices.dense_shape
                    )
                parts = components(row[place])
                graph.outputs += map(localize, parts)
            forms.add((Tensor if isinstance(row[place], Tensor) else type(row[place]), len(parts)))
        if len(forms) > 1:
            raise TypeError(f"The branches of {name} must return the same kinds of value, but gave {column}.")
        counts.append(len(parts))
    types = [[y.dtype.name for y in graph.outputs] for graph in graphs]
    if any(each != types[0] for each in types):
        raise TypeError(f"The branches of {name} must return the same dtypes, but gave {types}.")
    outputs = iter(add_branches(kind, selector, graphs, name))
    leaves = [_rebuild(column, [next(outputs) for _ in range(count)]) for column, count in zip(zip(*rows), counts)]
    return nest.pack_sequence_as(results[0], leaves)


def _check_callable(function: Any, name: str) -> None:
    if not callable(function):
        raise TypeError(f"`{name}` must be callable, but is {function!r}.")


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """Returns `true_fn()` if `pred` is true, and otherwise `false_fn()`. A graph traces both."""
    _check_callable(true_fn, "true_fn")
    _check_callable(false_fn, "false_fn")
    if state.graph is None:
        return true_fn() if pred else false_fn()
    return trace_branches("If", predicate(pred), [true_fn, false_fn], name or "cond")


def case(
    pred_fn_pairs: Any, default: Function | None = None, exclusive: bool = False, strict: bool = False,
    name: str = "case",
) -> Any:  # fmt: skip
    """Calls the function of the first true predicate, or else `default`. `exclusive` allows one at most."""
    if isinstance(pred_fn_pairs, Mapping):
        pred_fn_pairs = list(pred_fn_pairs.items())
    if not isinstance(pred_fn_pairs, (list, tuple)) or any(len(pair) != 2 for pair in pred_fn_pairs):
        raise TypeError(f"`pred_fn_pairs` must be a list of (predicate, function) pairs, but is {pred_fn_pairs!r}.")
    predicates = [convert_to_tensor(pred) for pred, _ in pred_fn_pairs]
    functions = [function for _, function in pred_fn_pairs] + ([] if default is None else [default])
    if any(pred.dtype is not dtypes.bool for pred in predicates):
        raise TypeError(f"The predicates must be tensors of type bool, but are {predicates}.")
    if not functions:
        raise ValueError("tf.case needs at least one function.")
    for function in functions:
        _check_callable(function, "fn")
    if predicates and (exclusive or default is None):
        flags = raw.Pack([predicate(pred) for pred in predicates])
        count = raw.Sum(raw.Cast(flags, dtypes.int32), 0)
        if exclusive:
            raw.Assert(count <= 1, ["Input error: exclusive=True: more than 1 conditions evaluated as True:", flags])
        if default is None:
            raw.Assert(count >= 1, ["Input error: None of conditions evaluated as True:", flags])

    def run(function: Function) -> Any:
        result = function()
        return result[0] if not strict and isinstance(result, (list, tuple)) and len(result) == 1 else result

    chosen: Function = functools.partial(run, functions[-1])
    for pred, function in reversed(list(zip(predicates, functions[:-1]))):
        chosen = functools.partial(cond, pred, functools.partial(run, function), chosen, name)
    return chosen()


def switch_case(branch_index: Any, branch_fns: Any, default: Function | None = None, name: str = "switch_case") -> Any:
    """Calls the function at `branch_index`; when that is out of range, `default` or else the last one."""
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise TypeError(f"`branch_index` must be an integer Tensor, but is {branch_index!r}.")
    if not isinstance(branch_fns, (list, tuple, Mapping)):
        raise TypeError(f"`branch_fns` must be a list, a tuple or a dict, but is {branch_fns!r}.")
    pairs: Any = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    pairs = list(enumerate(pairs)) if all(map(callable, pairs)) else pairs
    if not all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], int) for pair in pairs):
        raise TypeError(f"`branch_fns` must hold functions, or pairs of an int and a function, but is {branch_fns!r}.")
    keys = sorted(key for key, _ in pairs)
    if not pairs or keys != list(range(len(pairs))):
        raise ValueError(f"The branch indices must form a contiguous range of [0, {len(pairs)}), but are {keys}.")
    functions = [dict(pairs)[key] for key in keys] + ([] if default is None else [default])
    for function in functions:
        _check_callable(function, "fn")
    if state.graph is None:
        if branch_index.ndim:
            raise errors.InvalidArgumentError.of(f"`branch_index` must be a scalar, but has shape {branch_index.shape}")
        index = int(branch_index)  # type: ignore[call-overload]
        return functions[index if 0 <= index < len(functions) else -1]()
    if branch_index.dtype is not dtypes.int32:
        wide = raw.Cast(branch_index, dtypes.int64)
        branch_index = raw.Cast(raw.Minimum(raw.Maximum(wide, -1), len(functions)), dtypes.int32)
    return trace_branches("Case", branch_index, functions, name or "switch_case")
