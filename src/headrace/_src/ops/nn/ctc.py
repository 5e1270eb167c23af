"""Connectionist temporal classification: its loss on sparse labels, and its decoders. Inputs are time-major."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from headrace._src.base.dtypes import FLOATS
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.prims import Array


def _batch(inputs: Operand, lengths: Operand) -> int | None:
    steps, batch, _ = shapes.with_rank(inputs, 3, "inputs")
    count = shapes.same_size(batch, shapes.with_rank(lengths, 1, "sequence_length")[0], "the batch")
    if steps is not None and not all(0 <= length <= steps for length in lengths.value or ()):
        raise ValueError(f"Each `sequence_length` must be in [0, {steps}], but they are {lengths.value}")
    return count


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    wide = logits.astype(np.float64)
    return wide - np.logaddexp.reduce(wide, -1, keepdims=True)


def _arrivals(emitted: np.ndarray, states: np.ndarray, merge: bool) -> np.ndarray:
    """The log probability of reaching each state at each step, before it emits. Even states are blanks."""
    is_label = np.arange(len(states)) % 2 == 1
    stay = np.where(is_label & (not merge), -np.inf, 0)
    skip = np.where(is_label & ((states != np.roll(states, 2)) | (not merge)), 0, -np.inf)
    arrivals = np.full(emitted.shape, -np.inf)
    arrivals[0, :2] = 0
    for step in range(1, len(emitted)):
        before = np.append([-np.inf, -np.inf], arrivals[step - 1] + emitted[step - 1])
        arrivals[step] = np.logaddexp(np.logaddexp(before[2:] + stay, before[1:-1]), before[:-2] + skip)
    return arrivals


@op(
    "CTCLoss(inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32) -> loss: T, gradient: T",
    shape=lambda inputs, indices, values, lengths, **_: [(_batch(inputs, lengths),), inputs.shape],
    host=True,
    T=FLOATS,
)
def loss(
    inputs: Array, indices: Array, values: Array, lengths: Array, *, preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True, ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Array, Array]:  # fmt: skip
    losses, gradient, blank = np.zeros(len(lengths), inputs.dtype), np.zeros_like(inputs), inputs.shape[2] - 1
    for row, length in enumerate(lengths.tolist()):
        labels = values[indices[:, 0] == row].tolist()
        labels = _collapsed(labels, preprocess_collapse_repeated)
        while labels and labels[-1] >= blank:  # Padding.
            labels.pop()
        if not all(0 <= label < blank for label in labels):
            raise ValueError(f"Labels must be in [0, {blank}), but row {row} has {labels}")
        if not length or len(labels) > length and ignore_longer_outputs_than_inputs:
            continue
        if len(labels) > length:
            raise ValueError(f"Not enough time for target transition sequence ({len(labels)} labels, {length} steps)")
        scores, states = _log_softmax(inputs[:length, row]), np.full(2 * len(labels) + 1, blank)
        states[1::2] = labels
        emitted = scores[:, states]
        backward = _arrivals(emitted[::-1, ::-1], states[::-1], ctc_merge_repeated)[::-1, ::-1]
        through = _arrivals(emitted, states, ctc_merge_repeated) + emitted + backward
        total, slopes = np.logaddexp.reduce(through[0]), np.exp(scores)
        np.subtract.at(slopes.T, states, np.nan_to_num(np.exp(through - total)).T)
        losses[row], gradient[:length, row] = -total, slopes
    return losses, gradient


@loss.raw_gradient
def _loss_gradient(op: Record, dloss: Any, dgradient: Any) -> Any:
    if dgradient is not None:
        raise LookupError("CTCLoss has no second derivative; tf.nn.ctc_loss does.")
    return (raw.ExpandDims(dloss, -1) * op.outputs[1],)


def _sparse(rows: list[Any]) -> tuple[Array, Array, Array]:
    indices = np.array([(row, at) for row, labels in enumerate(rows) for at in range(len(labels))], np.int64)
    shape = np.array([len(rows), max(map(len, rows), default=0)], np.int64)
    return indices.reshape(-1, 2), np.array(list(itertools.chain(*rows)), np.int64), shape


def _collapsed(labels: Any, merge: bool) -> list[int]:
    return [label for label, _ in itertools.groupby(labels)] if merge else list(labels)


def _decoded_shapes(inputs: Operand, lengths: Operand, top_paths: int = 1, **_: Any) -> list[Shape]:
    parts: list[Shape] = [(None, 2), (None,), (2,)]
    return [*(part for part in parts for _path in range(top_paths)), (_batch(inputs, lengths), top_paths)]


@op(
    "CTCGreedyDecoder(inputs: T, sequence_length: int32) -> decoded_indices: int64, decoded_values: int64,"
    " decoded_shape: int64, log_probability: T",
    shape=_decoded_shapes,
    host=True,
    gradient=False,
    T=FLOATS,
)
def greedy(inputs: Array, lengths: Array, *, merge_repeated: bool = False, blank_index: int = -1) -> Any:
    blank = shapes.axis_in(blank_index, inputs.shape[2], "blank_index")
    sequences = [inputs[:length, row] for row, length in enumerate(lengths)]
    rows = [[label for label in _collapsed(x.argmax(1), merge_repeated) if label != blank] for x in sequences]
    return *_sparse(rows), np.array([-x.max(1).sum() for x in sequences], inputs.dtype).reshape(-1, 1)


def _search(scores: np.ndarray, width: int) -> list[tuple[tuple[int, ...], float]]:
    """Prefix beam search. A prefix has one log probability of ending in a blank, and one of ending in its label."""
    beams: dict[tuple[int, ...], Any] = {(): (0.0, -math.inf)}
    for step in scores:
        prefixes, (in_blank, in_label) = list(beams), np.array(list(beams.values())).T
        totals, places = np.logaddexp(in_blank, in_label), {prefix: at for at, prefix in enumerate(prefixes)}
        grown = totals[:, None] + step[:-1]
        for at, prefix in enumerate(prefixes):
            if prefix:
                grown[at, prefix[-1]] = in_blank[at] + step[prefix[-1]]
                in_label[at] += step[prefix[-1]]
        for at, prefix in enumerate(prefixes):
            if prefix and prefix[:-1] in places:
                source = places[prefix[:-1]], prefix[-1]
                in_label[at], grown[source] = np.logaddexp(in_label[at], grown[source]), -math.inf
        candidates = dict(zip(prefixes, zip(totals + step[-1], in_label)))
        for at, label in zip(*np.unravel_index(np.argsort(-grown, None, "stable")[:width], grown.shape)):
            if grown[at, label] > -math.inf:
                candidates[(*prefixes[at], int(label))] = -math.inf, grown[at, label]
        beams = dict(sorted(candidates.items(), key=lambda item: -np.logaddexp(*item[1]))[:width])
    return [(prefix, np.logaddexp(*ends)) for prefix, ends in beams.items()]


@op(
    "CTCBeamSearchDecoder(inputs: T, sequence_length: int32) -> decoded_indices: top_paths*int64,"
    " decoded_values: top_paths*int64, decoded_shape: top_paths*int64, log_probability: T",
    shape=_decoded_shapes,
    host=True,
    gradient=False,
    T=FLOATS,
)
def beam_search(inputs: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool = True) -> Any:
    found = [_search(_log_softmax(inputs[:length, row]), beam_width)[:top_paths] for row, length in enumerate(lengths)]
    if any(len(paths) < top_paths for paths in found):
        raise ValueError(f"The search found fewer than the {top_paths} paths that were requested")
    decoded = [_sparse([_collapsed(paths[rank][0], merge_repeated) for paths in found]) for rank in range(top_paths)]
    scores = np.array([[score for _, score in paths] for paths in found], inputs.dtype).reshape(-1, top_paths)
    return *itertools.chain(*zip(*decoded)), scores
