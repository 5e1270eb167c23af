"""Gives each worker its own share of an input pipeline, by rewriting the pipeline's plan."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.core.graph import FuncGraph
from headrace._src.data.options import AutoShardPolicy
from headrace._src.data.plan import SHARD_HINT, Origin, Plan, make_plan
from headrace._src.data.stages import files, ordering

# Files are shared out before these, since workers may shuffle the names differently.
_ONE_FOR_ONE = ("Shuffle", "Repeat", "Prefetch", "Options", "Map", "ParallelMap", "Cache")
_READERS = ("TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset", "CSVDataset")


class _NoFiles(Exception):
    """The pipeline cannot be shared out by files."""


def _remade(plan: Plan, **changes: Any) -> Plan:
    fields = {name: x for name, x in vars(plan).items() if name not in ("kind", "origin", "count_of_elements")}
    return make_plan(plan.kind, plan.origin, **fields | changes)


def _inputs(plan: Plan) -> dict[str, Any]:
    """The plan's input datasets, alone or in lists, by their names."""
    args = plan.kind.definition.inputs
    return {arg.name: getattr(plan, arg.name) for arg in args if arg.type == "variant"}


def _with_inputs(plan: Plan, change: Callable[[Plan], Plan]) -> Plan:
    inputs = {name: list(map(change, x)) if type(x) is list else change(x) for name, x in _inputs(plan).items()}
    return _remade(plan, **inputs) if inputs else plan


def _reads_files(graph: FuncGraph) -> bool:
    return any(op.type.startswith(_READERS) or any(map(_reads_files, op.subgraphs)) for op in graph.operations)


def _check_enough(count: int, workers: int) -> None:
    if 0 <= count < workers:
        raise _NoFiles(f"it reads {count} files, too few for {workers} workers")


def _share_names(plan: Plan, workers: int, worker: int) -> Plan:
    if plan.kind.definition.name.partition("Dataset")[0] in _ONE_FOR_ONE:
        return _with_inputs(plan, lambda source: _share_names(source, workers, worker))
    _check_enough(plan.count_of_elements, workers)
    origin = Origin("that shares out files", plan.origin.spec)
    return make_plan(ordering.Shard, origin, input_dataset=plan, num_shards=workers, index=worker)


def _by_files(plan: Plan, workers: int, worker: int) -> Plan:
    if issubclass(plan.kind, files.Reader):
        _check_enough(len(plan.filenames), workers)
        return _remade(plan, filenames=plan.filenames[worker::workers])
    if not _inputs(plan):
        raise _NoFiles(f"its source {plan.origin.label} reads none")
    opens = isinstance(function := vars(plan).get("f"), FuncGraph) and _reads_files(function)
    return _with_inputs(plan, lambda source: (_share_names if opens else _by_files)(source, workers, worker))


def _by_hint(plan: Plan, workers: int, worker: int) -> Plan:
    if plan.kind is ordering.Shard and plan.num_shards == SHARD_HINT:
        return _remade(plan, num_shards=workers, index=worker)
    return _with_inputs(plan, lambda source: _by_hint(source, workers, worker))


def own_share(plan: Plan, policy: AutoShardPolicy, workers: int, worker: int) -> Plan | None:
    """Returns the pipeline that this worker uses all of, or None if it should keep its part of every batch."""
    if policy is AutoShardPolicy.OFF:
        return plan
    if policy is AutoShardPolicy.HINT:
        return _by_hint(plan, workers, worker)
    try:
        return None if policy is AutoShardPolicy.DATA else _by_files(plan, workers, worker)
    except _NoFiles as reason:
        if policy is AutoShardPolicy.FILE:
            raise ValueError(f"The dataset cannot be sharded by FILE: {reason}. Use AutoShardPolicy.DATA.") from None
        return None
