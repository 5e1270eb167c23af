"""Rules for variables and lookup tables. A variable that no signature writes becomes a constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.core.cell import Cell
from headrace._src.lite.converter.builder import RULES, Call, current, emit, index, rule, sizes, t
from headrace._src.lite.converter.graph import Function, Node, Unsupported, Value, constant
from headrace._src.ops.tables import Table

_SCATTERS = ("Update", "Add", "Sub", "Max", "Min")


def _cell(handle: Value) -> Cell:
    cell = handle.resource
    if not isinstance(cell, Cell) or cell.array is None:
        raise Unsupported("the variable has no value yet, or is an argument")
    return cell


def _handle(resource: Any) -> Value:
    numbers = current().resources
    number = numbers.setdefault(resource, len(numbers))
    if isinstance(resource, Cell):
        return emit("VAR_HANDLE", [], dtypes.resource, (), container="", shared_name=f"{resource.name}_{number}")
    kinds = ("STRING", "INT64") if resource.key_dtype is dtypes.string else ("INT64", "STRING")
    return emit("HASHTABLE", [], dtypes.resource, (1,), table_id=number, key_dtype=kinds[0], value_dtype=kinds[1])


def _read(handle: Value) -> Value:
    cell, builder = _cell(handle), current()
    if cell in builder.written:
        return emit("READ_VARIABLE", [_handle(cell)], cell.element, cell.declared)
    return builder.captured(cell.read(), cell.element)


def _write(handle: Value, value: Value) -> None:
    cell, builder = _cell(handle), current()
    builder.written.add(cell)
    builder.add(Node("ASSIGN_VARIABLE", [_handle(cell), t.Cast(value, DstT=cell.element)], [], effects=True))


def _read_as(handle: Value, dtype: DType) -> Value:
    """Half precision is computed in float32, so an op may see a wider type than the variable has."""
    return t.Cast(_read(handle), DstT=dtype)


RULES["VarHandleOp"] = lambda c: current().captured(c["_state"], dtypes.resource)
RULES["HashTableV2"] = lambda c: current().captured(c.compute([])[0], dtypes.resource)
RULES["ReadVariableOp"] = lambda c, handle: _read_as(handle, c.dtype)
RULES["VariableShape"] = lambda c, handle: t.Shape(_read(handle), **c.attrs)
RULES["VarIsInitializedOp"] = lambda c, handle: constant(_cell(handle).array is not None)
RULES["AssignVariableOp"] = lambda c, handle, x: _write(handle, x)
RULES["AssignAddVariableOp"] = lambda c, handle, x: _write(handle, _read_as(handle, x.dtype) + x)
RULES["AssignSubVariableOp"] = lambda c, handle, x: _write(handle, _read_as(handle, x.dtype) - x)
RULES["ResourceGatherNd"] = lambda c, handle, at: t.GatherNd(_read_as(handle, c.dtype), at)
RULES["ResourceApplyGradientDescent"] = lambda c, handle, rate, step: _write(handle, _read(handle) - rate * step)


@rule("ResourceGather")
def _gather(c: Call, handle: Value, indices: Value) -> Value:
    batch = c["batch_dims"] + indices.rank if c["batch_dims"] < 0 else c["batch_dims"]
    return t.GatherV2(_read_as(handle, c.dtype), indices, batch, batch_dims=batch)


@rule(" ".join(f"ResourceScatter{kind}{name}" for name in _SCATTERS for kind in ("", "Nd")))
def _scatter(c: Call, handle: Value, indices: Value, updates: Value) -> None:
    x, name = _read_as(handle, updates.dtype), c.type.removeprefix("ResourceScatter")
    if not name.startswith("Nd"):
        updates = t.BroadcastTo(updates, sizes(indices) + sizes(x)[1:]) if not updates.rank else updates
        indices, updates = t.Reshape(indices, [-1, 1]), t.Reshape(updates, [-1, *sizes(x)[1:]])
    _write(handle, getattr(t, f"TensorScatter{name.removeprefix('Nd')}")(x, indices, updates))


@rule("ResourceStridedSliceAssign")
def _assign_slice(c: Call, handle: Value, *inputs: Value) -> None:
    _write(handle, t.TensorStridedSliceUpdate(_read_as(handle, inputs[-1].dtype), *inputs, **c.attrs))


def _table(handle: Value) -> Table:
    table = handle.resource
    if not isinstance(table, Table) or not table.initialized or table.mutable:
        raise Unsupported("only a table that is filled once, before the conversion, has a builtin form")
    return table


RULES["LookupTableSizeV2"] = lambda c, handle: constant(len(_table(handle).entries), dtypes.int64)


@rule("LookupTableFindV2")
def _find(c: Call, handle: Value, keys: Value, default: Value) -> Value:
    """The builtin maps strings to int64 or back. Other tables find a key's position, and gather its value."""
    table = _table(handle)
    values = constant(list(table.entries.values()), table.value_dtype)
    if keys.dtype is not dtypes.string and c.dtype is dtypes.string:
        inputs = [_handle(table), t.Cast(keys, DstT=dtypes.int64), default]
        return emit("HASHTABLE_FIND", inputs, c.dtype, keys._dims)
    if keys.dtype is dtypes.string and c.dtype is dtypes.int64:
        return emit("HASHTABLE_FIND", [_handle(table), keys, default], c.dtype, keys._dims)
    count = len(table.entries)
    if keys.dtype is dtypes.string:
        places = emit("HASHTABLE_FIND", [_handle(table), keys, np.int64(count)], dtypes.int64, keys._dims)
    else:
        places = _search(np.array(list(table.entries), keys.dtype.numpy), keys)
    if c.dtype is dtypes.string:
        return t.GatherV2(constant([*values.fixed, default.fixed], c.dtype), places, 0)
    return t.GatherV2(t.ConcatV2([values, t.Reshape(default, [1])], 0), places, 0)


def _search(known: np.ndarray, keys: Value) -> Value:
    """A binary search, unrolled. It gives each key's position in `known`, or the length of `known`."""
    if not len(known):
        return index(t.ZerosLike(keys))
    order = np.argsort(known).astype(np.int32)
    ordered, low = constant(known[order]), index(t.ZerosLike(keys))
    for bit in reversed(range((len(known) - 1).bit_length())):
        trial = t.Minimum(low + 2**bit, len(known) - 1)
        low = t.SelectV2(t.GatherV2(ordered, trial, 0) > keys, low, trial)
    return t.SelectV2(t.Equal(t.GatherV2(ordered, low, 0), keys), t.GatherV2(order, low, 0), len(known))


def initializer() -> Function:
    """The function that gives the model's variables and tables their first contents."""
    builder = current()
    with builder.inside(Function("initialize")) as function:
        for resource in list(builder.resources):
            if isinstance(resource, Cell):
                code, contents = "ASSIGN_VARIABLE", [constant(resource.read(), resource.element)]
            else:
                code, entries = "HASHTABLE_IMPORT", resource.entries
                kinds = [dtypes.string, dtypes.int64][:: 1 if resource.key_dtype is dtypes.string else -1]
                direct = resource.value_dtype is kinds[1]
                values = list(entries.values() if direct else range(len(entries)))
                contents = [constant(list(entries), kinds[0]), constant(values, kinds[1])]
            builder.add(Node(code, [_handle(resource), *contents], [], effects=True))
    return function
