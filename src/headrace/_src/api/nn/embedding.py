"""Looks up rows of an embedding table, which may be split into shards."""

from __future__ import annotations

from typing import Any

from headrace._src.api.indexing import gather
from headrace._src.api.norms import clip_by_norm
from headrace._src.api.precision import narrowed
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor


def _from_shards(shards: list[Any], ids: Tensor) -> Tensor:
    """Shards hold consecutive rows, and the first ones take what is left over from an even split."""
    flat, count = raw.Reshape(ids, (-1,)), len(shards)
    total = raw.AddN([raw.Shape(shard, ids.dtype)[0] for shard in shards])
    each, extra = total // count, total % count
    owner = raw.Maximum(flat // (each + 1), (flat - extra) // raw.Maximum(each, 1))
    local = flat - owner * each - raw.Minimum(owner, extra)
    owner = raw.Cast(owner, dtypes.int32)
    places = raw.DynamicPartition(raw.Range(0, raw.Size(flat), 1), owner, count)
    rows = raw.DynamicStitch(places, [gather(*pair) for pair in zip(shards, raw.DynamicPartition(local, owner, count))])
    result = raw.Reshape(rows, raw.ConcatV2([raw.Shape(ids), raw.Shape(rows)[1:]], 0))
    result.set_shape(ids.shape.concatenate(rows.shape[1:]))
    return result


@overridable
def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Tensor:
    """The rows `ids` of a table, or of a list of its shards, each clipped to an L2 norm of `max_norm`."""
    if params is None or isinstance(params, (list, tuple)) and not params:
        raise ValueError("`params` must be a tensor or a list of at least one.")
    shards = params if isinstance(params, list) else [params]
    ids = convert_to_tensor(ids)
    rows = gather(shards[0], ids, name=name) if len(shards) == 1 else _from_shards(shards, ids)
    if max_norm is None:
        return rows
    if rows.ndim is None or ids.ndim is None:
        return clip_by_norm(rows, max_norm, raw.Range(raw.Rank(ids), raw.Rank(rows), 1))
    return clip_by_norm(rows, max_norm, list(range(ids.ndim, rows.ndim)))


def _entries(ids: Any) -> tuple[Tensor, Tensor]:
    """The row and the value of each entry of a sparse or ragged matrix."""
    if hasattr(ids, "value_rowids"):
        return ids.value_rowids(), ids.values
    if not hasattr(ids, "dense_shape"):
        raise TypeError(f"Expected a SparseTensor or a RaggedTensor, got {type(ids).__name__}.")
    return ids.indices[:, 0], ids.values


def _combined(rows: Any, segments: Any, weights: Any, combiner: str | None, count: Any) -> Tensor:
    if combiner not in (None, "mean", "sqrtn", "sum"):
        raise ValueError(f"`combiner` must be 'mean', 'sqrtn' or 'sum', but is {combiner!r}.")
    dtype = rows.dtype
    rows = raw.Cast(rows, dtypes.float32) if dtype.size == 2 else rows
    weights = raw.Cast(raw.OnesLike(segments) if weights is None else weights, rows.dtype)
    weights = raw.Reshape(weights, (-1, *(1,) * ((rows.ndim or 2) - 1)))
    result = raw.UnsortedSegmentSum(rows * weights, segments, count)
    if combiner == "sqrtn":
        result = raw.DivNoNan(result, raw.Sqrt(raw.UnsortedSegmentSum(weights * weights, segments, count)))
    elif combiner != "sum":
        result = raw.DivNoNan(result, raw.UnsortedSegmentSum(weights, segments, count))
    return narrowed(result, dtype)


def embedding_lookup_sparse(
    params: Any, sp_ids: Any, sp_weights: Any, combiner: str | None = None, max_norm: Any = None,
    name: str | None = None, allow_fast_lookup: bool = False,
) -> Tensor:  # fmt: skip
    """Combines the embeddings of each row of `sp_ids` by a weighted "mean", "sum" or "sqrtn"."""
    segments, ids = _entries(sp_ids)
    weights = None if sp_weights is None else _entries(sp_weights)[1]
    count = raw.Maximum(raw.Max(segments, 0), -1) + 1
    return _combined(embedding_lookup(params, ids, max_norm), segments, weights, combiner, count)


def safe_embedding_lookup_sparse(
    embedding_weights: Any, sparse_ids: Any, sparse_weights: Any = None, combiner: str | None = "mean",
    default_id: int | None = None, max_norm: Any = None, name: str | None = None, allow_fast_lookup: bool = False,
) -> Tensor:  # fmt: skip
    """`embedding_lookup_sparse` that ignores negative ids. An empty row gives zeros, or the row `default_id`."""
    segments, ids = _entries(sparse_ids)
    if hasattr(sparse_ids, "dense_shape"):
        outer = sparse_ids.dense_shape[:-1]
        segments = raw.Sum(sparse_ids.indices[:, :-1] * raw.Cumprod(outer, 0, exclusive=True, reverse=True), 1)
    else:
        outer = raw.Pack([sparse_ids.nrows()])
    count, valid = raw.Prod(outer, 0), ids >= 0
    weights = None if sparse_weights is None else _entries(sparse_weights)[1]
    if weights is not None and combiner != "sum":
        valid = valid & (weights > 0)
    kept = raw.Where(valid)[:, 0]
    segments, weights = gather(segments, kept), None if weights is None else gather(weights, kept)
    rows = embedding_lookup(embedding_weights, gather(ids, kept), max_norm)
    result = _combined(rows, segments, weights, combiner, count)
    if default_id is not None:
        sizes = raw.UnsortedSegmentSum(raw.OnesLike(segments), segments, count)
        empty = raw.Reshape(sizes == 0, (-1, *(1,) * ((rows.ndim or 2) - 1)))
        result = raw.SelectV2(empty, embedding_lookup(embedding_weights, [default_id], max_norm), result)
    result = raw.Reshape(result, raw.ConcatV2([outer, raw.Shape(result, outer.dtype)[1:]], 0), name)
    result.set_shape(sparse_ids.shape[:-1].concatenate(rows.shape[1:]))
    return result
