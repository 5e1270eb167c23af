"""The ops that read and change a variable. Shape rules do not run on handles, so bodies check shapes too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, NUMBERS, REAL, DType
from headrace._src.base.tensor_shape import Shape, compatible, is_known
from headrace._src.core.cell import UPDATING, Cell
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.registry import Strings, find, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Handle, Tensor
from headrace._src.ops import shapes
from headrace._src.prims import Array


def _contents(resource: Operand, *_: Any, **__: Any) -> Shape:
    return resource.handle.shape if resource.handle else None


def _cell(resource: Any, dtype: np.dtype | None = None) -> Cell:
    if not isinstance(resource, Cell):
        raise ValueError(f"Expected the handle of a variable, but got {resource!r}")
    if dtype is not None and resource.element.numpy != dtype:
        raise ValueError(f"The variable {resource.name} holds {resource.element.name}, not {dtype}")
    return resource


def _other(name: str) -> Any:
    """The op that does the same job on a tensor."""
    return find(name)


def _view(array: Array) -> Operand:
    return Operand(array.shape, dtypes.from_numpy(array.dtype), array if isinstance(array, np.ndarray) else None)


@op(
    "VarHandleOp() -> resource: resource",
    shape=lambda dtype, shape, **_: Handle(dtype, shape),
    state=lambda dtype, shape, shared_name, debug_name, **_: Cell(None, dtype, shape, debug_name or shared_name),
)
def var_handle(
    *, dtype: DType, shape: Shape, container: str = "", shared_name: str = "", debug_name: str = "",
    allowed_devices: Strings = (), _state: Cell,
) -> Cell:  # fmt: skip
    return _state


@op("VarIsInitializedOp(resource: resource) -> is_initialized: bool", shape=shapes.scalar, stateful=True, host=True)
def var_is_initialized(resource: Cell) -> Array:
    return np.bool_(_cell(resource).array is not None)


@op("DestroyResourceOp(resource: resource)", shape=shapes.nothing, stateful=True, host=True)
def destroy_resource(resource: Any, *, ignore_lookup_error: bool = True) -> None:
    if isinstance(resource, Cell):  # Any other resource goes with its last handle.
        resource.array, resource.shared = None, True


@op("DisableCopyOnRead(resource: resource)", shape=shapes.nothing, stateful=True)
def disable_copy_on_read(resource: Cell) -> None:
    """Reads never copy here."""


@op("ReadVariableOp(resource: resource) -> value: dtype", shape=_contents, stateful=True)
def read_variable(resource: Cell, *, dtype: DType) -> Array:
    return _cell(resource, dtype.numpy).read()


@read_variable.raw_gradient
def _read_gradient(op: Record, dy: Any) -> Any:
    return (dy,)


@op(
    "VariableShape(input: resource) -> output: out_type",
    shape=lambda input, **_: (None if _contents(input) is None else len(_contents(input)),),  # type: ignore[arg-type]
    stateful=True,
    gradient=False,
    out_type=INDEX,
)
def variable_shape(input: Cell, *, out_type: DType = dtypes.int32) -> Array:
    return np.array(_cell(input).read().shape, out_type.numpy)


def shape_of_variable(handle: Tensor, dtype: DType = dtypes.int32) -> Tensor:
    dims = handle._handle.shape if handle._handle else None
    return convert_to_tensor(dims, dtype) if is_known(dims) else raw.VariableShape(handle, dtype)


@op("AssignVariableOp(resource: resource, value: dtype)", shape=shapes.nothing, stateful=True)
def assign_variable(resource: Cell, value: Array, *, validate_shape: bool = False) -> None:
    if validate_shape and _cell(resource).array is not None:
        _check_update(resource.read().shape, value.shape)
    _cell(resource).write(value)


def _check_update(shape: Shape, given: Shape) -> list[Shape]:
    if shape != given and not compatible(shape, given):
        raise ValueError(
            f"Cannot update variable with shape {shapes.show(shape)} using a Tensor with shape "
            f"{shapes.show(given)}, shapes must be equal."
        )
    return []


def _define_update(name: str, combine: Callable[[Array, Array], Array]) -> None:
    @op(
        f"{name}(resource: resource, value: dtype)",
        shape=lambda resource, value: _check_update(_contents(resource), value.shape),
        stateful=True,
        dtype=NUMBERS,
    )
    def update(resource: Cell, value: Array) -> None:
        with UPDATING:
            old = _cell(resource, value.dtype).read()
            _check_update(old.shape, value.shape)
            resource.write(combine(old, value))


_define_update("AssignAddVariableOp", p.add)
_define_update("AssignSubVariableOp", p.subtract)


def _gather_shape(resource: Operand, indices: Operand, *, dtype: DType, batch_dims: int, **_: Any) -> Shape:
    return _gathered(Operand(_contents(resource), dtype), indices, batch_dims)


def _gathered(params: Operand, indices: Operand, batch_dims: int) -> Shape:
    shapes.with_min_rank(params, batch_dims + 1, "params")
    shapes.with_min_rank(indices, batch_dims, "indices")
    if params.shape is None or indices.shape is None:
        return None
    for size, other in zip(params.shape[:batch_dims], indices.shape):
        shapes.same_size(size, other, "a batch dimension")
    return indices.shape + params.shape[batch_dims + 1 :]


@op(
    "ResourceGather(resource: resource, indices: Tindices) -> output: dtype",
    shape=_gather_shape,
    stateful=True,
    Tindices=INDEX,
)
def resource_gather(
    resource: Cell, indices: Array, *, dtype: DType, batch_dims: int = 0, validate_indices: bool = True
) -> Array:
    params = _cell(resource, dtype.numpy).read()
    _gathered(Operand(params.shape, dtype), Operand(indices.shape, dtype), batch_dims)
    p.check_range(indices, params.shape[batch_dims])
    return p.gather(params, [*(p.iota(indices.shape, axis, indices.dtype) for axis in range(batch_dims)), indices])


@resource_gather.gradient
def _gather_gradient(op: Record, dy: Tensor) -> Any:
    handle, indices = op.inputs
    if batch_dims := op.attrs["batch_dims"]:
        inputs = [raw.ReadVariableOp(handle, dy.dtype), indices, convert_to_tensor(batch_dims)]
        dense = Record(_other("GatherV2"), inputs, op.outputs, {"batch_dims": batch_dims})
        dense.needs = (True, False, False)
        return dense.definition.backward(dense, dy)  # type: ignore[misc]
    shape = shape_of_variable(handle)
    if indices.ndim != 1:
        dims = handle._handle.shape if handle._handle else None
        if is_known(dims) and 0 not in dims:  # type: ignore[operator]
            dy = raw.Reshape(dy, (-1, *dims[1:]))  # type: ignore[index]
        else:
            dy = raw.Reshape(dy, raw.ConcatV2([raw.Reshape(raw.Size(indices), (1,)), shape[1:]], 0))
        indices = raw.Reshape(indices, (-1,))
    return IndexedSlices(dy, indices, shape)


@op(
    "ResourceGatherNd(resource: resource, indices: Tindices) -> output: dtype",
    shape=lambda resource, indices, **_: shapes.picked_shape(_contents(resource), indices.shape),
    stateful=True,
    Tindices=INDEX,
)
def resource_gather_nd(resource: Cell, indices: Array, *, dtype: DType) -> Array:
    params = _cell(resource, dtype.numpy).read()
    shape: Any = shapes.picked_shape(params.shape, indices.shape)
    columns = [p.index(indices, (..., axis)) for axis in range(indices.shape[-1])]
    for column, size in zip(columns, params.shape):
        p.check_range(column, size)
    return p.gather(params, columns) if columns else p.broadcast_to(params, shape)


@resource_gather_nd.gradient
def _gather_nd_gradient(op: Record, dy: Tensor) -> Any:
    handle, indices = op.inputs
    shape = shape_of_variable(handle, indices.dtype)
    if indices.ndim == 2 and indices._dims[1] == 1:
        return IndexedSlices(dy, raw.Reshape(indices, (-1,)), shape)
    return raw.ScatterNd(indices, dy, shape)


def _scatter(cell: Cell, columns: list[Array], updates: Array, combine: str) -> None:
    if combine == "subtract":
        cell.scatter(columns, p.subtract(p.zeros((), updates.dtype), updates), "add")
    elif combine == "divide":
        old = cell.read()
        # The divisors of a repeated index are multiplied, which could overflow the variable's own type.
        kind = "f" if p.is_float(old.dtype) else old.dtype.kind
        wide = old.dtype if kind == "c" else np.dtype(f"{kind}8")
        divisors = p.scatter(p.full(old.shape, 1, wide), columns, p.cast(updates, wide), "multiply")
        cell.write(p.cast(_other("Div").body(p.cast(old, wide), divisors), old.dtype))
    else:
        cell.scatter(columns, updates, combine)


def _check_rows(shape: Shape, indices: Shape, updates: Shape) -> list[Shape]:
    if shape == ():
        raise ValueError("Cannot scatter into a scalar variable")
    if shape is not None and indices is not None and updates != () and not compatible(updates, indices + shape[1:]):
        raise ValueError(
            "Must have updates.shape = indices.shape + params.shape[1:] or updates.shape = [], got updates.shape "
            f"{shapes.show(updates)}, indices.shape {shapes.show(indices)}, params.shape {shapes.show(shape)}"
        )
    return []


def _define_scatter(name: str, combine: str, **allowed: Any) -> None:
    @op(
        f"{name}(resource: resource, indices: Tindices, updates: dtype)",
        shape=lambda resource, indices, updates: _check_rows(_contents(resource), indices.shape, updates.shape),
        stateful=True,
        Tindices=INDEX,
        **allowed,
    )
    def scatter(resource: Cell, indices: Array, updates: Array) -> None:
        with UPDATING:
            shape = _cell(resource, updates.dtype).read().shape
            _check_rows(shape, indices.shape, updates.shape)
            p.check_range(indices, shape[0])
            _scatter(resource, [indices], updates, combine)


_define_scatter("ResourceScatterUpdate", "set")
_define_scatter("ResourceScatterAdd", "add", dtype=NUMBERS)
_define_scatter("ResourceScatterSub", "subtract", dtype=NUMBERS)
_define_scatter("ResourceScatterMul", "multiply", dtype=NUMBERS)
_define_scatter("ResourceScatterDiv", "divide", dtype=NUMBERS)
_define_scatter("ResourceScatterMax", "maximum", dtype=REAL)
_define_scatter("ResourceScatterMin", "minimum", dtype=REAL)


def _check_elements(shape: Shape, indices: Shape, updates: Shape) -> list[Shape]:
    if indices is not None and len(indices) == 1 and updates and shape and len(updates) == len(shape):
        indices = (*indices, 1)  # A vector of indices may also list rows.
    wanted = shapes.picked_shape(shape, indices)
    if not compatible(wanted, updates):
        raise ValueError(f"`updates` must have shape {shapes.show(wanted)}, but has shape {shapes.show(updates)}")
    return []


def _define_scatter_nd(name: str, combine: str, **allowed: Any) -> None:
    @op(
        f"{name}(ref: resource, indices: Tindices, updates: T)",
        shape=lambda ref, indices, updates, **_: _check_elements(_contents(ref), indices.shape, updates.shape),
        stateful=True,
        Tindices=INDEX,
        **allowed,
    )
    def scatter_nd(
        ref: Cell, indices: Array, updates: Array, *, use_locking: bool = True, bad_indices_policy: str = ""
    ) -> None:
        if bad_indices_policy not in ("", "DEFAULT", "ERROR"):
            raise NotImplementedError(f"bad_indices_policy={bad_indices_policy!r} is not supported on variables")
        with UPDATING:
            shape = _cell(ref, updates.dtype).read().shape
            _check_elements(shape, indices.shape, updates.shape)
            if not indices.shape[-1] and updates.size:
                raise ValueError("Index vectors must not be empty")
            rows = indices.ndim == 1 and updates.ndim == len(shape)
            columns = [indices] if rows else [p.index(indices, (..., axis)) for axis in range(indices.shape[-1])]
            for column, size in zip(columns, shape):
                p.check_range(column, size)
            if updates.size:
                _scatter(ref, columns, updates, combine)


_define_scatter_nd("ResourceScatterNdUpdate", "set")
_define_scatter_nd("ResourceScatterNdAdd", "add", T=NUMBERS)
_define_scatter_nd("ResourceScatterNdSub", "subtract", T=NUMBERS)
_define_scatter_nd("ResourceScatterNdMax", "maximum", T=REAL)
_define_scatter_nd("ResourceScatterNdMin", "minimum", T=REAL)


@op(
    "ResourceStridedSliceAssign(ref: resource, begin: Index, end: Index, strides: Index, value: T)",
    shape=shapes.nothing,
    static="strides",
    stateful=True,
    Index=INDEX,
)
def resource_strided_slice_assign(
    ref: Cell, begin: Array, end: Array, strides: Array, value: Array, *, begin_mask: int = 0, end_mask: int = 0,
    ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> None:  # fmt: skip
    masks = dict(
        begin_mask=begin_mask, end_mask=end_mask, ellipsis_mask=ellipsis_mask, new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )  # fmt: skip
    update = _other("TensorStridedSliceUpdate")
    with UPDATING:
        arrays = _cell(ref, value.dtype).read(), begin, end, strides, value
        update.shape(*map(_view, arrays), **masks)
        ref.write(update.body(*arrays, **masks))
