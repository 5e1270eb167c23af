"""Every call from the core into a later layer. Each target is imported when first called."""

from __future__ import annotations

import importlib
from typing import Any

_HOMES = {
    "get_item": "ops.slicing",  # (tensor, key): `tensor[key]`.
    "run_graph": "runtime.executor",  # (graph, arrays): the arrays of the graph's outputs.
    "run_watched": "runtime.watched",  # (executor, arrays): what the executor gives, in sight of the watchers.
    "accelerate": "runtime.eager",  # (plan, record): sees to it that `plan.run` gets faster if it is used.
    "run_placed": "runtime.placed_ops",  # (record, arrays, dtypes, shapes): results from the chosen device.
    "compute_eagerly": "runtime.debug_build",  # (record, arrays): an eager op's results under `dbg`.
    "is_chosen": "runtime.debug_build",  # (record): whether `dbg` applies to it.
    "named_gradient": "tracing.custom_gradients",  # (name): the raw gradient function registered under it.
    "graph_def": "formats.graphs.exporter",  # (graph, from_version, add_shapes): the message for a graph,
    "node_def": "formats.graphs.exporter",  # (operation): for one of its nodes,
    "op_def": "formats.graphs.exporter",  # (op): and for an op.
    "profiling": "profiler.experimental",  # (logdir): starts a profile, and returns what stops and writes it.
    "entry": "core.dispatch",  # (op): the function that applies it.
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    globals()[name] = getattr(importlib.import_module(f"headrace._src.{_HOMES[name]}"), name)
    return globals()[name]
