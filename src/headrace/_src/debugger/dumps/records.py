"""What a dump's reader returns. A digest is the small part of an event, with where to find the rest."""

from __future__ import annotations

import collections
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class BaseDigest:
    wall_time: float
    locator: Any

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "locator"}


@dataclass(frozen=True, kw_only=True)
class ExecutionDigest(BaseDigest):
    """An eager op, or a call of a function."""

    op_type: str
    output_tensor_device_ids: tuple[int, ...] | None


@dataclass(frozen=True, kw_only=True)
class Execution(ExecutionDigest):
    host_name: str
    stack_frame_ids: tuple[str, ...]
    tensor_debug_mode: int
    graph_id: str
    input_tensor_ids: tuple[int, ...]
    output_tensor_ids: tuple[int, ...]
    debug_tensor_values: tuple[list[float] | None, ...] | None

    @property
    def num_outputs(self) -> int:
        return len(self.output_tensor_ids)


@dataclass(frozen=True, kw_only=True)
class GraphOpCreationDigest(BaseDigest):
    """A node of a graph."""

    graph_id: str
    op_type: str
    op_name: str
    output_tensor_ids: tuple[int, ...]
    host_name: str
    stack_frame_ids: tuple[str, ...]
    input_names: tuple[str, ...] | None
    device_name: str | None

    @property
    def num_outputs(self) -> int:
        return len(self.output_tensor_ids)


@dataclass(frozen=True, kw_only=True)
class GraphExecutionTraceDigest(BaseDigest):
    """One result of a node, in one run of its graph."""

    op_type: str
    op_name: str
    output_slot: int
    graph_id: str


@dataclass(frozen=True, kw_only=True)
class GraphExecutionTrace(GraphExecutionTraceDigest):
    graph_ids: tuple[str, ...]
    tensor_debug_mode: int
    debug_tensor_value: tuple[float, ...] | None
    device_name: str | None


class DebuggedGraph:
    """A function, a branch or a loop's body, with its nodes and what uses each."""

    def __init__(self, name: str | None, graph_id: str, outer_graph_id: str | None = None) -> None:
        self.name, self.graph_id, self.outer_graph_id = name, graph_id, outer_graph_id
        self.inner_graph_ids: list[str] = []
        self._ops: dict[str, GraphOpCreationDigest] = {}
        self._consumers: dict[str, list[tuple[int, str, int]]] = collections.defaultdict(list)

    def add_op(self, graph_op_creation_digest: GraphOpCreationDigest) -> None:
        op = self._ops[graph_op_creation_digest.op_name] = graph_op_creation_digest
        for position, name in enumerate(op.input_names or ()):
            producer, _, slot = name.partition(":")
            self._consumers[producer].append((int(slot or 0), op.op_name, position))

    def get_op_creation_digest(self, op_name: str) -> GraphOpCreationDigest:
        return self._ops[op_name]

    def get_op_consumers(self, src_op_name: str) -> list[tuple[int, str, int]]:
        """Returns (which of the op's outputs, the op that takes it, as which input) for each use."""
        return list(self._consumers.get(src_op_name, ()))

    def get_tensor_id(self, op_name: str, output_slot: int) -> int:
        return self._ops[op_name].output_tensor_ids[output_slot]

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("name", "graph_id", "outer_graph_id", "inner_graph_ids")}
