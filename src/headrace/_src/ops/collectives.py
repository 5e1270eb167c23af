"""Ops that every worker of a cluster runs together. They are matched by their order, whatever their keys."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.base.dtypes import DType
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes

_collective = functools.partial(op, host=True, stateful=True)
_GROUP = "group_size: int32, group_key: int32, instance_key: int32"
_INPUTS = f"input: T, {_GROUP}, ordering_token: Nordering_token*resource"


def _cluster(group_size: np.ndarray) -> Any:
    """The cluster, which the group must be the whole of, or None for a group of one."""
    from headrace._src.backends.xla.collectives import Cluster

    if group_size.shape != () or group_size < 1:
        raise ValueError(f"`group_size` must be a positive scalar, but is {group_size}.")
    workers = 1 if Cluster.joined is None else Cluster.joined.size
    if group_size not in (1, workers):
        raise errors.FailedPreconditionError.of(
            f"The group has {group_size} members, but the cluster has {workers}. A group is one device of each worker "
            "of a MultiWorkerMirroredStrategy."
        )
    return None if group_size == 1 else Cluster.joined


def _any_rows(x: Operand, *_: Any, **__: Any) -> Any:
    if x.shape == ():
        raise ValueError("The input must have at least one dimension.")
    return x.shape and (None, *x.shape[1:])


def _reduce(x: np.ndarray, group_size: np.ndarray, merge_op: str, final_op: str, limit: float) -> np.ndarray:
    if merge_op not in ("Add", "Mul", "Min", "Max") or final_op not in ("Id", "Div"):
        raise ValueError(f"`merge_op` must be Add, Mul, Min or Max and `final_op` Id or Div: {merge_op}, {final_op}.")
    cluster = _cluster(group_size)
    total = x if cluster is None else cluster.reduce(np.asarray(x), merge_op, limit)
    return total if final_op == "Id" else np.asarray(total / int(group_size)).astype(x.dtype)


def _share(x: np.ndarray, group_size: np.ndarray) -> np.ndarray:
    if len(x) % group_size:
        raise ValueError(f"The first dimension, {len(x)}, must be a multiple of the group's size, {group_size}.")
    return x if group_size == 1 else np.split(x, int(group_size))[_cluster(group_size).index]


@_collective(f"CollectiveReduceV2({_INPUTS}) -> data: T", shape=shapes.same)
def collective_reduce(
    input: np.ndarray, group_size: np.ndarray, group_key: Any, instance_key: Any, ordering_token: Any, *,
    merge_op: str, final_op: str, communication_hint: str = "auto", timeout_seconds: float = 0.0,
    is_stateless: bool = False, max_subdivs_per_device: int = -1,
) -> np.ndarray:  # fmt: skip
    return _reduce(input, group_size, merge_op, final_op, timeout_seconds)


@collective_reduce.gradient
def _reduce_gradient(op: Record, dy: Tensor) -> Tensor:
    if op.attrs["merge_op"] != "Add":
        raise LookupError(f"No gradient is defined for a CollectiveReduceV2 by {op.attrs['merge_op']}.")
    return raw.CollectiveReduceV2(dy, *op.arguments[1:], **op.attrs)


@_collective(f"CollectiveReduceScatterV2({_INPUTS}) -> data: T", shape=_any_rows)
def collective_reduce_scatter(
    input: np.ndarray, group_size: np.ndarray, group_key: Any, instance_key: Any, ordering_token: Any, *,
    merge_op: str, final_op: str, communication_hint: str = "auto", timeout_seconds: float = 0.0,
    is_stateless: bool = False, max_subdivs_per_device: int = -1,
) -> np.ndarray:  # fmt: skip
    return _share(_reduce(input, group_size, merge_op, final_op, timeout_seconds), group_size)


@_collective(f"CollectiveGatherV2({_INPUTS}) -> data: T", shape=_any_rows)
def collective_gather(
    input: np.ndarray, group_size: np.ndarray, group_key: Any, instance_key: Any, ordering_token: Any, *,
    communication_hint: str = "auto", timeout_seconds: float = 0.0, is_stateless: bool = False,
) -> np.ndarray:  # fmt: skip
    cluster = _cluster(group_size)
    return input if cluster is None else np.concatenate(cluster.gather(np.asarray(input), limit=timeout_seconds))


@_collective(f"CollectiveAllToAllV2({_INPUTS}) -> data: T", shape=_any_rows)
def collective_all_to_all(
    input: np.ndarray, group_size: np.ndarray, group_key: Any, instance_key: Any, ordering_token: Any, *,
    communication_hint: str = "auto", timeout_seconds: float = 0.0, is_stateless: bool = False,
) -> np.ndarray:  # fmt: skip
    cluster = _cluster(group_size)
    parts = [input] if cluster is None else cluster.gather(np.asarray(input), limit=timeout_seconds)
    return np.concatenate([_share(part, group_size) for part in parts])


@_collective(f"CollectiveBcastSendV2(input: T, {_GROUP}) -> data: T", shape=shapes.same)
def collective_send(
    input: np.ndarray, group_size: np.ndarray, group_key: Any, instance_key: Any, *, communication_hint: str = "auto",
    timeout_seconds: float = 0.0,
) -> np.ndarray:  # fmt: skip
    cluster = _cluster(group_size)
    return input if cluster is None else cluster.broadcast(np.asarray(input), True, timeout_seconds)


def _received(*inputs: Operand, **_: Any) -> Any:
    return shapes.from_value(inputs[3])


@_collective(f"CollectiveBcastRecvV2({_GROUP}, shape: Tshape) -> data: T", shape=_received, gradient=False)
def collective_receive(
    group_size: np.ndarray, group_key: Any, instance_key: Any, shape: np.ndarray, *, T: DType,
    communication_hint: str = "auto", timeout_seconds: float = 0.0,
) -> np.ndarray:  # fmt: skip
    cluster = _cluster(group_size)
    if cluster is None:
        raise ValueError("A group of one has nobody to receive from.")
    return cluster.broadcast(np.empty(shape.tolist(), T.numpy), False, timeout_seconds)
