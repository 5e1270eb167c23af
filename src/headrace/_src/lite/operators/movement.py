"""Operators that move, pick or measure values without changing them."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import is_known
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.static import Operand
from headrace._src.lite.calls import Call, Translation, constant, dtype_of, in_floats, on_one_grid, scalar, translates
from headrace._src.prims import Array

# Operators whose inputs and options are those of one of TensorFlow's ops.
_SAME = """
BATCH_TO_SPACE_ND:BatchToSpaceND BROADCAST_ARGS:BroadcastArgs BROADCAST_TO:BroadcastTo DENSIFY:Identity
DEPTH_TO_SPACE:DepthToSpace DYNAMIC_UPDATE_SLICE:XlaDynamicUpdateSlice GATHER_ND:GatherNd MATRIX_DIAG:MatrixDiag
MATRIX_SET_DIAG:MatrixSetDiag MIRROR_PAD:MirrorPad RANK:Rank RESIZE_NEAREST_NEIGHBOR:ResizeNearestNeighbor
REVERSE_SEQUENCE:ReverseSequence REVERSE_V2:ReverseV2 SCATTER_ND:ScatterNd SELECT:Select SELECT_V2:SelectV2 SLICE:Slice
SPACE_TO_DEPTH:SpaceToDepth TILE:Tile WHERE:Where
"""


def _same(op: str) -> Translation:
    return lambda call, *inputs: getattr(raw, op)(*inputs, **call.options)


for _entry in _SAME.split():
    translates(_entry.split(":")[0])(on_one_grid(_same(_entry.split(":")[1])))
translates("RESIZE_BILINEAR")(in_floats(_same("ResizeBilinear")))


def _zero(call: Call, x: Any) -> Any:
    grid = call.output_grid
    return constant(b"" if x.dtype is dtypes.string else 0 if grid is None else grid.zero_points[0], x.dtype.numpy)


@translates("RESHAPE")
def reshape(call: Call, x: Any, shape: Any = None) -> Any:
    if shape is None or shape.shape.rank not in (1, None) or shape.dtype is not dtypes.int32:
        sizes = call.options["new_shape"] or []
        shape = constant([] if sizes == [0] else sizes, np.int32)  # Early converters wrote [0] for a scalar.
    return raw.Reshape(x, shape)


@translates("SQUEEZE")
def squeeze(call: Call, x: Any) -> Any:
    return raw.Squeeze(x, call.options["squeeze_dims"] or [])


@translates("EXPAND_DIMS")
def expand_dims(call: Call, x: Any, axis: Any) -> Any:
    return raw.ExpandDims(x, scalar(axis))


@translates("TRANSPOSE")
def transpose(call: Call, x: Any, order: Any) -> Any:
    return raw.Transpose(x, raw.FloorMod(order, raw.Cast(raw.Maximum(raw.Rank(x), 1), order.dtype)))


@translates("SHAPE")
def shape(call: Call, x: Any) -> Any:
    return raw.Shape(x, call.output_dtype)


@translates("FILL")
@on_one_grid
def fill(call: Call, sizes: Any, value: Any) -> Any:
    return raw.Fill(sizes, scalar(value))


def _first_of(sizes: Any, rest: int) -> Any:
    """The scalar i, if `sizes` was made as [i, rest, rest, ...]."""
    if sizes.op.type != "ConcatV2" or set(Operand.of(sizes).items[1:]) != {rest}:
        return None
    first = sizes.op.inputs[0]
    return first.op.inputs[0] if first.op.type == "Reshape" and first._dims == (1,) else None


def _replaced_row(head: Any, row: Any, tail: Any) -> tuple[Any, Any] | None:
    """(x, i), if the three are x[:i], one row and x[i + 1:].

    That is how a converter writes an item to a list. As an update it keeps a loop's shapes fixed, so it compiles.
    """
    if state.graph is None or not head.op.type == tail.op.type == "Slice":
        return None
    (x, start, kept), (other, resumed, rest) = head.op.inputs, tail.op.inputs
    if x is not other or not is_known(x._dims) or row._dims != (1, *x._dims[1:]):
        return None
    index, following = _first_of(kept, -1), _first_of(resumed, 0)
    if index is None or following is None or following.op.type != "ADD" or following.op.inputs[0] is not index:
        return None
    found = [set(Operand.of(y).items) for y in (start, rest, following.op.inputs[1])]
    return (x, index) if found == [{0}, {-1}, {1}] else None


def _replace_row(x: Array, index: Array, row: Array) -> Array:
    p.check_range(index, x.shape[0], "index")
    return p.dynamic_update_slice(x, row, [p.reshape(index, ()), *[np.zeros((), index.dtype)] * (x.ndim - 1)])


@translates("CONCATENATION")
@on_one_grid
def concatenation(call: Call, *inputs: Any) -> Any:
    if (
        len(inputs) == 3
        and call.options["axis"] == 0
        and call.activation == "NONE"
        and (found := _replaced_row(*inputs))
    ):
        return call.compute(_replace_row, [*found, inputs[1]])
    joined = raw.ConcatV2(inputs, call.options["axis"]) if len(inputs) > 1 else inputs[0]
    if call.activation == "NONE":
        return joined
    return call.from_real(call.to_real(joined, call.output_grid), call.output_grid, call.activation)


@translates("PACK")
@on_one_grid
def pack(call: Call, *inputs: Any) -> Any:
    return raw.Pack(inputs, call.options["axis"])


def _count(call: Call, count: int) -> int:
    if count != len(call.outputs):
        raise ValueError(f"it makes {count} parts but has {len(call.outputs)} outputs")
    return count


@translates("UNPACK")
def unpack(call: Call, x: Any) -> Any:
    return raw.Unpack(x, _count(call, call.options["num"]), call.options["axis"])


@translates("SPLIT")
def split(call: Call, axis: Any, x: Any) -> Any:
    return raw.Split(scalar(axis), x, _count(call, call.options["num_splits"]))


@translates("SPLIT_V")
def split_sizes(call: Call, x: Any, sizes: Any, axis: Any) -> Any:
    return raw.SplitV(x, sizes, scalar(axis), _count(call, call.options["num_splits"]))


@translates("STRIDED_SLICE")
def strided_slice(call: Call, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    masks = {name: value for name, value in call.options.items() if name != "offset"}
    return raw.StridedSlice(x, begin, begin + end if call.options["offset"] else end, strides, **masks)


@translates("PAD", "PADV2")
@on_one_grid
def pad(call: Call, x: Any, widths: Any, value: Any = None) -> Any:
    return raw.PadV2(x, widths, _zero(call, x) if value is None else scalar(value))


@translates("SPACE_TO_BATCH_ND")
def space_to_batch(call: Call, x: Any, block: Any, widths: Any) -> Any:
    if call.output_grid is None:
        return raw.SpaceToBatchND(x, block, widths)
    zero = _zero(call, x)  # The op pads with zero bits.
    return raw.BitwiseXor(raw.SpaceToBatchND(raw.BitwiseXor(x, zero), block, widths), zero)


@translates("GATHER")
def gather(call: Call, x: Any, indices: Any) -> Any:
    return raw.GatherV2(x, indices, call.options["axis"], call.options["batch_dims"])


@translates("EMBEDDING_LOOKUP")
def embedding_lookup(call: Call, ids: Any, table: Any) -> Any:
    rows, grid = raw.GatherV2(table, ids, 0), call.grid(1)
    if grid is None or not call.output_dtype.is_floating:
        return rows
    rows = raw.Bitcast(rows, dtypes.int8) if rows.dtype is dtypes.uint8 else rows  # Always signed, whatever it says.
    scales = constant(grid.along(grid.scales, len(call.tensors[call.operator.inputs[1]].shape)))
    return raw.Cast(rows, dtypes.float32) * (
        raw.GatherV2(scales, ids, 0) if scales.shape.rank and not grid.axis else scales
    )


@translates("EMBEDDING_LOOKUP_SPARSE")
def sparse_embedding_lookup(call: Call, ids: Any, indices: Any, shape: Any, weights: Any, table: Any) -> Any:
    """Combines the weighted rows of the entries whose indices differ only in the last."""
    outer, combiner = shape[:-1], call.options["combiner"]
    bags = raw.Sum(indices[:, :-1] * raw.Cumprod(outer, 0, exclusive=True, reverse=True), 1)
    rows = raw.Reshape(raw.GatherV2(table, ids, 0), [raw.Size(ids), raw.Prod(raw.Shape(table)[1:], 0)])
    total = raw.UnsortedSegmentSum(rows * weights[:, None], bags, raw.Prod(outer, 0))
    if combiner != "SUM":
        mass = raw.UnsortedSegmentSum(weights if combiner == "MEAN" else weights * weights, bags, raw.Prod(outer, 0))
        total = raw.DivNoNan(total, (mass if combiner == "MEAN" else raw.Sqrt(mass))[:, None])
    return raw.Reshape(total, raw.ConcatV2([outer, raw.Shape(table)[1:]], 0))


@translates("HASHTABLE_LOOKUP")
def hashtable_lookup(call: Call, wanted: Any, keys: Any, values: Any) -> Any:
    def body(wanted: Array, keys: Array, values: Array) -> list[Array]:
        places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        hits, rows = keys[places] == wanted, values[places]
        rows[~hits] = b"" if rows.dtype.hasobject else 0
        return [rows, hits.astype(np.uint8)]

    return call.compute(body, [wanted, keys, values], host=True)


@translates("ONE_HOT")
def one_hot(call: Call, indices: Any, *settings: Any) -> Any:
    return raw.OneHot(indices, *map(scalar, settings), call.options["axis"])


@translates("SPARSE_TO_DENSE")
def sparse_to_dense(call: Call, indices: Any, shape: Any, values: Any, default: Any) -> Any:
    return raw.SparseToDense(indices, raw.Cast(shape, indices.dtype), values, scalar(default), validate_indices=False)


@translates("UNIQUE")
def unique(call: Call, x: Any) -> Any:
    return raw.Unique(x, dtype_of(call.outputs[1]))
