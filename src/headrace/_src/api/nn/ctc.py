"""Connectionist temporal classification (Graves et al., 2006): the loss and the decoders."""

from __future__ import annotations

from typing import Any

from headrace._src.api.precision import widened
from headrace._src.api.sparse.tensor import SparseTensor
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.tracing.loops import while_loop

# Logarithms of zero that stay finite. Labels that do not fit their logits cost about the first, as in TensorFlow.
_UNLIKELY, _NEVER = -706.8936, -1e30


def _log_sum(terms: Any) -> Tensor:
    peak = raw.StopGradient(raw.Max(terms, 0))
    return raw.Log(raw.Sum(raw.Exp(terms - peak), 0)) + peak


def _positions(x: Tensor) -> Tensor:
    return raw.Range(0, raw.Shape(x)[1], 1)


def ctc_loss(
    labels: Any, logits: Any, label_length: Any, logit_length: Any, logits_time_major: bool = True, unique: Any = None,
    blank_index: int | None = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The negative log probability of each row of labels, over all its alignments. `unique` is only a hint."""
    if isinstance(labels, SparseTensor):
        if blank_index is None:
            raise ValueError("Argument `blank_index` must be provided when labels is a SparseTensor.")
        rows = labels.indices[:, 0]
        label_length = raw.UnsortedSegmentSum(raw.OnesLike(rows), rows, labels.dense_shape[0])
        labels = raw.ScatterNd(labels.indices, labels.values, labels.dense_shape)
    logits = convert_to_tensor(logits)
    wide = widened(logits)
    scores = raw.LogSoftmax(raw.Transpose(wide, (1, 0, 2)) if logits_time_major else wide)
    labels, label_length, logit_length = (raw.Cast(x, dtypes.int32) for x in (labels, label_length, logit_length))
    batch, steps, classes = raw.Unpack(raw.Shape(scores), 3)
    blank = raw.Cast(blank_index or 0, dtypes.int32) % classes
    labels = raw.SelectV2(_positions(labels) < label_length[:, None], labels, blank)
    # The states are the labels, with a blank before, between and after them.
    pairs = raw.Reshape(raw.Pack([raw.ZerosLike(labels) + blank, labels], 2), [batch, 2 * raw.Shape(labels)[1]])
    states = raw.PadV2(pairs, ((0, 0), (0, 1)), blank)
    place = _positions(states)
    can_skip = (place % 2 == 1) & (states != raw.PadV2(states, ((0, 0), (2, 0)), -1)[:, :-2])
    emitted = raw.Transpose(raw.GatherV2(scores, states, 2, batch_dims=1), (1, 0, 2))

    def advance(step: Any, reached: Any) -> tuple[Any, Any]:
        shifted = raw.PadV2(reached, ((0, 0), (2, 0)), _NEVER)
        ways = raw.Pack([reached, shifted[:, 1:-1], raw.SelectV2(can_skip, shifted[:, :-2], _NEVER)])
        following = raw.SelectV2((step < logit_length)[:, None], _log_sum(ways) + emitted[step], reached)
        following.set_shape(reached.shape)
        return step + 1, following

    start = raw.Cast(raw.ZerosLike(states) + place > 0, wide.dtype) * _UNLIKELY
    _, reached = while_loop(lambda step, _: step < steps, advance, (convert_to_tensor(0), start))
    last = 2 * label_length[:, None]
    ends = raw.SelectV2((place == last) | (place == last - 1), reached, _NEVER)
    return raw.Cast(-_log_sum(raw.Transpose(ends, (1, 0))), logits.dtype, name=name)


def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Tensor]:
    """The best class at each step, without blanks, and the negated sum of those logits."""
    *decoded, scores = raw.CTCGreedyDecoder(inputs, sequence_length, merge_repeated, blank_index)
    return [SparseTensor(*decoded)], scores


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Tensor]:
    """The likeliest label sequences that a beam finds, and their log probabilities. The last class is the blank."""
    *decoded, scores = raw.CTCBeamSearchDecoder(inputs, sequence_length, beam_width, top_paths, False)
    return [SparseTensor(*parts) for parts in zip(*decoded)], scores


def _packed(labels: Any, kept: Any, width: Any) -> Tensor:
    """Moves the kept labels of each row to its front, with zeros after them."""
    slots = raw.Cumsum(raw.Cast(kept, dtypes.int32), 1) - 1
    chosen = kept[..., None] & (slots[..., None] == raw.Range(0, width, 1))
    return raw.Sum(raw.SelectV2(chosen, labels[..., None], 0), 1)


def collapse_repeated(labels: Any, seq_length: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Merges runs of equal labels. Returns the shorter rows, padded with zeros, and their lengths."""
    labels, lengths = convert_to_tensor(labels), convert_to_tensor(seq_length)
    labels.set_shape([None, None])
    changes = raw.PadV2(labels[:, 1:] != labels[:, :-1], ((0, 0), (1, 0)), True)
    kept = changes & (_positions(labels) < raw.Cast(lengths, dtypes.int32)[:, None])
    counts = raw.Sum(raw.Cast(kept, dtypes.int32), 1)
    return _packed(labels, kept, raw.Max(counts, 0)), raw.Cast(counts, lengths.dtype)


def ctc_unique_labels(labels: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Each row's distinct labels, padded with zeros, and where each label is among them."""
    labels = raw.Cast(labels, dtypes.int64)
    labels.set_shape([None, None])
    first = raw.ArgMax(raw.Cast(labels[:, :, None] == labels[:, None], dtypes.int32), 2, dtypes.int32)
    new = first == _positions(labels)
    slots = raw.Cumsum(raw.Cast(new, dtypes.int32), 1) - 1
    return _packed(labels, new, raw.Shape(labels)[1]), raw.GatherV2(slots, first, 1, batch_dims=1)
