"""Differentiates a fused op by way of a definition of it in plainer ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.core.backprop import backprop
from headrace._src.core.graph import FuncGraph
from headrace._src.core.replay import replay


def gradients_of(definition: Callable[..., list[Any]], inputs: Sequence[Any], gradients: Sequence[Any]) -> list[Any]:
    """The gradient of each input, given those of the outputs of `definition(*inputs)`, which must use them all."""
    graph = FuncGraph("definition")
    with graph.as_default():
        arguments = [graph.add_argument(x.dtype, x._dims) for x in (*inputs, *gradients)]
        sources, seeds = arguments[: len(inputs)], arguments[len(inputs) :]
        outputs = definition(*sources)
        graph.set_outputs(backprop(list(graph.operations), outputs, seeds, sources))
    return list(replay(graph, [*inputs, *gradients, *graph.external_captures]))
