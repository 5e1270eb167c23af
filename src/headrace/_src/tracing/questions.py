"""What is kept of a request for gradients that gave None, so that the debugger can say why."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from headrace._src.base import nest, source
from headrace._src.core.operation import Record
from headrace._src.core.state import state
from headrace._src.core.tensor import SymbolicTensor
from headrace._src.tracing.recorder import Recorder
from headrace._src.tracing.tape import tensors_of


class Question(NamedTuple):
    """`sources` are the named tensors whose gradient was None, and `visited` the records that a gradient reached.

    `watched` is None where there was no tape, and `operations` is empty in eager code.
    """

    records: Sequence[Record]
    visited: Collection[Record]
    operations: Sequence[Record]
    targets: Sequence[Any]
    sources: Sequence[tuple[str, Any]]
    watched: Collection[int] | None
    watches_variables: bool
    stack: source.Stack

    @classmethod
    def of(
        cls, records: Sequence[Record], recorder: Recorder | None, target: Any, sources: Any, results: Any
    ) -> Question:
        """To be called as soon as `results` have been computed."""
        leaves = nest.flatten(sources)
        missing = [
            (_name(leaf, at, len(leaves)), x)
            for at, (leaf, result) in enumerate(zip(leaves, nest.flatten(results)))
            for x in (tensors_of(leaf)[:1] if result is None else ())
        ]
        targets = [y for leaf in nest.flatten(target) if leaf is not None for y in tensors_of(leaf)]
        return cls(
            records, {record for record in records if record.needs}, list(getattr(state.graph, "operations", ())),
            targets, missing, recorder.watched if recorder else None, bool(recorder and recorder.watch_variables),
            source.capture(),
        )  # fmt: skip


def _name(leaf: Any, at: int, count: int) -> str:
    if hasattr(leaf, "handle"):
        name = f"the variable {getattr(leaf, 'path', None) or leaf.name!r}"
    else:
        name = f"the tensor {leaf.name!r}" if type(leaf) is SymbolicTensor else f"the tensor of shape {leaf.shape}"
    return f"source {at}, {name}," if count > 1 else name
