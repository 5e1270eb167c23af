"""Rules for ops that make, move and pick elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import is_known
from headrace._src.lite.converter.builder import RULES, Call, current, emit, index, rule, sizes, t
from headrace._src.lite.converter.graph import Node, Unsupported, Value, constant

_CENTERED = {"half_pixel_centers": True}  # Options that only `_enlarged` gives in just this form.


@rule("Identity Snapshot DeepCopy GuaranteeConst StopGradient PreventGradient EnsureShape CheckNumerics Print")
@rule("CheckNumericsV2 PlaceholderWithDefault")
def _identity(c: Call, x: Value, *_: Any) -> Value:
    return x


RULES["IdentityN"] = lambda c, values: values
RULES["NoOp"] = RULES["Assert"] = RULES["DisableCopyOnRead"] = lambda c, *inputs: ()
RULES["Shape"] = lambda c, x: c.emit("SHAPE", x, out_type=c.dtype.name.upper())
RULES["ShapeN"] = lambda c, values: [t.Shape(x, **c.attrs) for x in values]
RULES["Size"] = lambda c, x: t.Prod(t.Shape(x, **c.attrs), [0])
RULES["Rank"] = lambda c, x: c.emit("RANK", x)
RULES["Fill"] = lambda c, dims, value: c.emit("FILL", index(dims), t.Reshape(value, []))
RULES["OnesLike"] = lambda c, x: t.Fill(t.Shape(x), constant(1, x.dtype))
RULES["Empty"] = lambda c, shape: t.Fill(shape, zero(c.dtype))
RULES["Range"] = lambda c, *inputs: c.emit("RANGE", *inputs)
RULES["Where"] = lambda c, x: c.emit("WHERE", x)
RULES["BroadcastArgs"] = lambda c, a, b: c.emit("BROADCAST_ARGS", a, b)
RULES["Gather"] = lambda c, x, indices: t.GatherV2(x, indices, 0)
RULES["Concat"] = lambda c, axis, values: t.ConcatV2(values, axis)
RULES["Unique"] = lambda c, x: c.emit("UNIQUE", x, idx_out_type=c["out_idx"].name.upper())
RULES["TopK"] = lambda c, x: t.TopKV2(x, c["k"])
RULES["MatrixDiag"] = lambda c, x: c.emit("MATRIX_DIAG", x)
RULES["MatrixSetDiag"] = lambda c, x, diagonal: c.emit("MATRIX_SET_DIAG", x, diagonal)
RULES["ReverseSequence"] = lambda c, x, lengths: c.emit(
    "REVERSE_SEQUENCE", x, lengths, **{name: axis % x.rank for name, axis in c.attrs.items()}
)
RULES["XlaDynamicUpdateSlice"] = lambda c, x, update, starts: c.emit("DYNAMIC_UPDATE_SLICE", x, update, index(starts))


def zero(dtype: dtypes.DType) -> Value:
    if not dtype.is_numpy_compatible:
        raise Unsupported(f"there is no zero of type {dtype.name}")
    return constant(b"" if dtype is dtypes.string else 0, dtype)


def _made_by(x: Value, *codes: str) -> bool:
    return x.node is not None and x.node.code in codes


def _spelled(dims: Any) -> list[int] | None:
    """A constant shape for RESHAPE, which can work out one unknown size."""
    if dims is None or None in dims and (dims.count(None) > 1 or 0 in dims):
        return None
    return [-1 if size is None else size for size in dims]


def _enlarged(spread: Value, dims: Any) -> Value | None:
    """Repeating an image's rows or columns is a resize, which unlike a repeat needs no fifth axis."""
    if not _made_by(spread, "BROADCAST_TO", "TILE") or not _made_by(opened := spread.node.inputs[0], "RESHAPE"):
        return None
    x, multiples = opened.node.inputs[0], spread.node.inputs[1].array
    if x.dtype is not dtypes.float32 or len(x._dims or ()) != 4 or None in x.dims[1:] or len(spread._dims or ()) != 5:
        return None
    if spread.node.code == "TILE" and (multiples is None or multiples[0] != 1):
        return None
    for axis in (1, 2):
        head, times, tail = x.dims[: axis + 1], spread.dims[axis + 1] or 0, x.dims[axis + 1 :]
        steps = [(*head, 1, *tail), (*head, times, *tail), (*head[:-1], head[-1] * times, *tail)]
        if times and [opened._dims, spread._dims, dims] == steps:
            if _made_by(x, "RESIZE_NEAREST_NEIGHBOR") and x.node.options == _CENTERED:
                x = x.node.inputs[0]
            return emit("RESIZE_NEAREST_NEIGHBOR", [x, dims[1:3]], x.dtype, dims, **_CENTERED)
    return None


@rule("Reshape ExpandDims Squeeze")
def _reshape(c: Call, x: Value, *rest: Value) -> Any:
    dims = c.outputs[0]._dims
    shape = _spelled(dims)
    if shape is None and c.type == "ExpandDims":
        return c.emit("EXPAND_DIMS", x, index(rest[0]))
    if shape is None and c.type == "Squeeze":
        return c.emit("SQUEEZE", x, squeeze_dims=list(c["squeeze_dims"]))
    if enlarged := _enlarged(x, dims):
        return enlarged
    while x._dims != dims and _made_by(x, "RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
        x = x.node.inputs[0]
    if shape is not None and x._dims == dims:
        return x
    return c.emit("RESHAPE", x, t.Reshape(index(rest[0]), [-1]) if shape is None else shape)


@rule("Transpose")
def _transpose(c: Call, x: Value, perm: Value) -> Any:
    if perm.array is None:
        return c.emit("TRANSPOSE", x, index(perm))
    order = [axis % len(perm.fixed) for axis in perm.fixed]
    if _made_by(x, "TRANSPOSE") and x.node.inputs[1].array is not None:
        x, order = x.node.inputs[0], [x.node.inputs[1].fixed[axis] for axis in order]
    if order == sorted(order):
        return x
    moved = [axis for axis in order if x._dims is None or x.dims[axis] != 1]
    if moved == sorted(moved) and (shape := _spelled(c.outputs[0]._dims)) is not None:
        return t.Reshape(x, shape)
    return c.emit("TRANSPOSE", x, order)


@rule("BroadcastTo")
def _broadcast(c: Call, x: Value, shape: Value) -> Any:
    if is_known(x._dims) and x._dims == c.outputs[0]._dims:
        return x
    return t.Fill(shape, x) if x._dims == () else c.emit("BROADCAST_TO", x, index(shape))


@rule("Tile")
def _tile(c: Call, x: Value, multiples: Value) -> Any:
    return x if multiples.array is not None and np.all(multiples.array == 1) else c.emit("TILE", x, index(multiples))


@rule("ConcatV2")
def _concat(c: Call, values: list[Value], axis: Value) -> Any:
    along = axis.fixed % len(c.dims) if c.outputs[0]._dims else axis.fixed
    values = [x for x in values if not x._dims or x.dims[along] != 0] or values[:1]
    return values[0] if len(values) == 1 else c.emit("CONCATENATION", *values, axis=along)


@rule("Pack")
def _pack(c: Call, values: list[Value]) -> Any:
    if len(values) == 1:
        return t.ExpandDims(values[0], c["axis"])
    return c.emit("PACK", *values, values_count=len(values), axis=c["axis"])


@rule("Unpack")
def _unpack(c: Call, x: Value) -> Any:
    if c["num"] == 1 or x.dtype in (dtypes.int64, dtypes.string):
        return [t.GatherV2(x, place, c["axis"]) for place in range(c["num"])]
    return c.emit("UNPACK", x, num=c["num"], axis=c["axis"]) if c["num"] else []


@rule("Split")
def _split(c: Call, axis: Value, x: Value) -> Any:
    return [x] if c["num_split"] == 1 else c.emit("SPLIT", t.Reshape(axis, []), x, num_splits=c["num_split"])


@rule("SplitV")
def _split_sizes(c: Call, x: Value, lengths: Value, axis: Value) -> Any:
    return [x] if c["num_split"] == 1 else c.emit("SPLIT_V", x, index(lengths), axis, num_splits=c["num_split"])


@rule("Pad PadV2 MirrorPad")
def _pad(c: Call, x: Value, widths: Value, fill: Value | None = None) -> Any:
    if widths.array is not None and not widths.array.any():
        return x
    if c.type == "MirrorPad":
        return c.emit("MIRROR_PAD", x, index(widths), mode=c["mode"])
    if len(x._dims or ()) > 5:  # More axes than the kernel takes.
        for axis, pair in enumerate(widths.fixed):
            shapes = [[*sizes(x)[:axis], width, *sizes(x)[axis + 1 :]] for width in pair]
            before, after = (t.Fill(shape, fill or zero(x.dtype)) for shape in shapes)
            x = t.ConcatV2([before, x, after], axis)
        return x
    if fill is None or fill.array is not None and fill.fixed == 0:
        return c.emit("PAD", x, index(widths))
    return c.emit("PADV2", x, index(widths), fill)


@rule("ReverseV2")
def _reverse(c: Call, x: Value, axes: Value) -> Any:
    if axes.array is None and axes.dims == (1,):
        return c.emit("REVERSE_V2", x, index(axes))
    for axis in axes.fixed:
        x = emit("REVERSE_V2", [x, [axis % x.rank]], x.dtype, x.dims)
    return x


@rule("Slice")
def _slice(c: Call, x: Value, begin: Value, size: Value) -> Any:
    whole = x._dims == () or is_known(x._dims) and x._dims == c.outputs[0]._dims
    return x if whole else c.emit("SLICE", x, index(begin), index(size))


@rule("StridedSlice")
def _strided_slice(c: Call, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """Spells out the ellipsis and adds new axes afterwards, since not every runtime takes either."""
    count = strides.dims[0] or begin.dims[0] or 0
    if begin.dims[0] is None and not count:
        raise Unsupported("the number of indices is unknown")

    def marked(mask: str, place: int | None) -> bool:
        return place is not None and bool(c[f"{mask}_mask"] >> place & 1)

    spare = x.rank - sum(not marked("ellipsis", i) and not marked("new_axis", i) for i in range(count))
    items = [each for i in range(count) for each in ([None] * spare if marked("ellipsis", i) else [i])]
    places = [i for i in items if not marked("new_axis", i)]  # For each axis of x, its place among the indices.
    places += [None] * (x.rank - len(places))
    masks = {
        f"{mask}_mask": sum(1 << axis for axis, i in enumerate(places) if marked(mask, i) or i is None and is_open)
        for mask, is_open in (("begin", True), ("end", True), ("shrink_axis", False))
    }
    masks["begin_mask"] &= ~masks["shrink_axis_mask"]
    kept = [i for i in items if marked("new_axis", i) or not marked("shrink_axis", i)]
    new_axes = [axis for axis, i in enumerate(kept) if marked("new_axis", i)]
    picks = [count if i is None else i for i in places]
    vectors = [
        index(v) if picks == list(range(count)) else t.GatherV2(t.ConcatV2([_clamped(v), [other]], 0), picks, 0)
        for v, other in ((_clamped(begin), 0), (_clamped(end), 0), (strides, 1))
    ]
    whole = masks["begin_mask"] & masks["end_mask"] == 2**x.rank - 1
    if not (whole and vectors[2].array is not None and np.all(vectors[2].array == 1)):
        dims = [size for axis, size in enumerate(c.dims) if axis not in new_axes]
        x = emit("STRIDED_SLICE", [x, *_within(x, vectors, masks)], x.dtype, tuple(dims), **masks)
    for axis in new_axes:
        x = t.ExpandDims(x, axis)
    return x


def _clamped(x: Value) -> Value:
    """As int32. An end may be spelled as the largest int64."""
    return index(t.ClipByValue(x, -(2**31) + 2, 2**31 - 1)) if x.dtype is dtypes.int64 else index(x)


def _within(x: Value, vectors: list[Value], masks: dict[str, int]) -> list[Any]:
    """Puts constant bounds of forward slices in range, which delegates take for granted."""
    if any(v.array is None for v in vectors):
        return vectors
    begin, end, strides = (v.fixed for v in vectors)
    for axis, size in enumerate(x.dims):
        if masks["shrink_axis_mask"] >> axis & 1:
            begin[axis] += size if size and begin[axis] < 0 else 0
            end[axis], strides[axis] = begin[axis] + 1, 1
        elif size is not None and strides[axis] > 0:
            begin[axis], end[axis], _ = slice(begin[axis], end[axis]).indices(size)
    return [begin, end, strides]


def _indices(x: Value) -> Value:
    return x if x.dtype in dtypes.INDEX else index(x)


@rule("GatherV2")
def _gather(c: Call, x: Value, indices: Value, axis: Value) -> Any:
    along, batch = np.ravel(axis.fixed).item(), c["batch_dims"]
    along, batch = along + x.rank if along < 0 else along, batch + indices.rank if batch < 0 else batch
    if x.dtype is dtypes.string and x.rank > 1:
        raise Unsupported("GATHER takes strings only as a vector")
    return c.emit("GATHER", x, _indices(indices), axis=along, batch_dims=batch)


@rule("GatherNd")
def _gather_nd(c: Call, x: Value, indices: Value) -> Any:
    if c["bad_indices_policy"] == "IGNORE":
        raise Unsupported("GATHER_ND does not ignore bad indices")
    return c.emit("GATHER_ND", x, _indices(indices))


@rule("ScatterNd")
def _scatter(c: Call, indices: Value, updates: Value, shape: Value) -> Any:
    if c["bad_indices_policy"] == "IGNORE" or indices.rank < 2:
        raise Unsupported
    return c.emit("SCATTER_ND", index(indices), updates, index(shape))


RULES["TensorScatterAdd"] = lambda c, x, at, updates: x + t.ScatterNd(index(at), updates, t.Shape(x), **c.attrs)
RULES["TensorScatterSub"] = lambda c, x, at, updates: x - t.ScatterNd(index(at), updates, t.Shape(x), **c.attrs)


@rule("TensorScatterUpdate")
def _scatter_update(c: Call, x: Value, indices: Value, updates: Value) -> Value:
    """Finds the last update of each place, and then gathers."""
    depth = indices.dims[-1]
    if c["bad_indices_policy"] == "IGNORE" or not depth or indices.rank < 2:
        raise Unsupported
    outer, inner = sizes(x)[:depth], sizes(x)[depth:]
    steps = [math.prod(outer[axis + 1 :]) for axis in range(depth)]
    places = t.Sum(t.Reshape(index(indices), [-1, depth]) * steps, [1])
    last = t.UnsortedSegmentMax(t.Range(0, sizes(places)[0], 1), places, math.prod(outer))
    last = t.Reshape(last, outer)
    rows = t.GatherV2(t.Reshape(updates, [-1, *inner]), t.Maximum(last, 0), 0)
    return t.SelectV2(t.Reshape(last < 0, outer + [1] * len(inner)), x, rows)


@rule("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd")
def _segments(c: Call, x: Value, ids: Value, count: Value) -> Any:
    if ids.rank != 1:
        x, ids = t.Reshape(x, [-1, *sizes(x)[ids.rank :]]), t.Reshape(ids, [-1])
    return c.emit(f"UNSORTED_SEGMENT_{c.type[15:].upper()}", x, index(ids), index(count))


@rule("SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean")
def _sorted_segments(c: Call, x: Value, ids: Value) -> Value:
    """SEGMENT_SUM is not used, since it fails on a segment with no elements."""
    kind, count = c.type.removeprefix("Segment"), t.Maximum(t.Max(index(ids), [0]), -1) + 1
    y = getattr(t, f"UnsortedSegment{kind.replace('Mean', 'Sum')}")(x, ids, count)
    if kind in ("Sum", "Prod"):
        return y
    members = t.Reshape(t.UnsortedSegmentSum(t.OnesLike(index(ids)), ids, count), [-1] + [1] * (x.rank - 1))
    if kind == "Mean":
        return t.Div(y, t.Cast(t.Maximum(members, 1), DstT=x.dtype))
    return t.SelectV2(members > 0, y, zero(x.dtype))


@rule("BroadcastGradientArgs")
def _summed_axes(c: Call, a: Value, b: Value) -> list[Value]:
    if a.dims[0] is None or b.dims[0] is None:
        raise Unsupported("the rank of an input is unknown")
    rank = max(a.dims[0], b.dims[0])
    padded = [t.ConcatV2([np.ones(rank - x.dims[0]), x], 0) for x in (a, b)]
    return [t.Cast(t.Reshape(t.Where(t.Equal(x, 1)), [-1]), DstT=c.dtype) for x in padded]


@rule("SparseToDense")
def _sparse_to_dense(c: Call, indices: Value, shape: Value, values: Value, default: Value) -> Any:
    return c.emit("SPARSE_TO_DENSE", indices, shape, values, default, validate_indices=False)


@rule("OneHot")
def _one_hot(c: Call, indices: Value, depth: Value, on: Value, off: Value) -> Any:
    return c.emit("ONE_HOT", _indices(indices), depth, on, off, axis=c["axis"])


@rule("TopKV2")
def _top_k(c: Call, x: Value, k: Value) -> list[Value]:
    outputs = [c.outputs[0], Value(dtypes.int32, c.outputs[1]._dims)]
    current().add(Node("TOPK_V2", [x, index(k)], outputs))
    return [outputs[0], t.Cast(outputs[1], DstT=c["index_type"])]


@rule("MatrixBandPart")
def _band(c: Call, x: Value, lower: Value, upper: Value) -> Value:
    rows, columns = (t.Range(0, size, 1) for size in sizes(x)[-2:])
    below = t.ExpandDims(rows, 1) - columns
    limits = [t.SelectV2(index(limit) < 0, 2**31 - 1, index(limit)) for limit in (lower, upper)]
    return t.SelectV2(t.LogicalOr(below > limits[0], -below > limits[1]), zero(x.dtype), x)


@rule("MatrixDiagV2 MatrixDiagV3")
def _diagonal(c: Call, x: Value, k: Value, rows: Value, columns: Value, fill: Value) -> Any:
    if np.any(k.fixed) or fill.fixed or {rows.fixed, columns.fixed} - {-1, x.dims[-1]}:
        raise Unsupported("MATRIX_DIAG makes only a square matrix's main diagonal")
    return t.MatrixDiag(x)


@rule("MatrixSetDiagV2 MatrixSetDiagV3")
def _set_diagonal(c: Call, x: Value, diagonal: Value, k: Value) -> Any:
    if np.any(k.fixed):
        raise Unsupported("MATRIX_SET_DIAG sets only the main diagonal")
    return t.MatrixSetDiag(x, diagonal)


@rule("SpaceToDepth DepthToSpace")
def _depth(c: Call, x: Value) -> Any:
    if c["data_format"] == "NCHW":
        moved = getattr(t, c.type)(t.Transpose(x, [0, 2, 3, 1]), block_size=c["block_size"])
        return t.Transpose(moved, [0, 3, 1, 2])
    return c.emit("SPACE_TO_DEPTH" if c.type[0] == "S" else "DEPTH_TO_SPACE", x, block_size=c["block_size"])


@rule("SpaceToBatchND BatchToSpaceND")
def _batch(c: Call, x: Value, block: Value, edges: Value) -> Any:
    if x.rank not in (3, 4) or block.dims != (x.rank - 2,):
        raise Unsupported("the builtin takes one or two spatial axes")
    return c.emit("SPACE_TO_BATCH_ND" if c.type[0] == "S" else "BATCH_TO_SPACE_ND", x, index(block), index(edges))


@rule("RandomUniform RandomStandardNormal")
def _random(c: Call, shape: Value) -> Any:
    if c.dtype is not dtypes.float32:
        raise Unsupported(f"there is no kernel for {c.dtype.name}")
    code = "RANDOM_UNIFORM" if c.type == "RandomUniform" else "RANDOM_STANDARD_NORMAL"
    return c.emit(code, index(shape), seed=c["seed"], seed2=c["seed2"])


RULES["Multinomial"] = lambda c, logits, count: c.emit("MULTINOMIAL", logits, count, seed=c["seed"], seed2=c["seed2"])
RULES["RFFT2D"] = lambda c, x, length: c.emit("RFFT2D", x, _powers_of_two(length))


def _powers_of_two(length: Value) -> list[int]:
    if any(size & (size - 1) for size in length.fixed) or length.fixed[-1] < 2:
        raise Unsupported("the length of the builtin's transform must be a power of two")
    return length.fixed  # type: ignore[no-any-return]


@rule("RFFT")
def _real_transform(c: Call, x: Value, length: Value) -> Value:
    return t.Squeeze(t.RFFT2D(t.ExpandDims(x, -2), [1, *length.fixed], **c.attrs), squeeze_dims=[-2])
