"""Adding up and joining the values of replicas: within a process, and across workers."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.api.arrays import concat
from headrace._src.api.devices import device
from headrace._src.api.distribute import ReduceOp, as_reduce_op
from headrace._src.base import dtypes, nest
from headrace._src.core.backprop import add_gradients
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.distribute.values import Mirrored, Parts, PerReplica, as_value, regroup


class CommunicationImplementation(enum.Enum):
    """What carries data between workers: Gloo for RING, and NCCL where the workers have GPUs."""

    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@dataclasses.dataclass
class CommunicationOptions:
    """`timeout_seconds` bounds the wait for other workers. A step's tensors are one pack, whatever `bytes_per_pack`."""

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: Any = CommunicationImplementation.AUTO

    def __post_init__(self) -> None:
        if self.bytes_per_pack < 0 or (self.timeout_seconds or 0) < 0:
            raise ValueError(f"`bytes_per_pack` and `timeout_seconds` must not be negative: {self}.")
        chosen = self.implementation
        self.implementation = CommunicationImplementation(chosen.upper() if isinstance(chosen, str) else chosen)


def CollectiveHints(bytes_per_pack: int = 0, timeout_seconds: float | None = None) -> CommunicationOptions:
    """The older name of CommunicationOptions."""
    return CommunicationOptions(bytes_per_pack, timeout_seconds)


def _on(name: str | None) -> contextlib.AbstractContextManager[Any]:
    return device(name) if name else contextlib.nullcontext()


def devices_of(destinations: Any) -> list[str]:
    """An empty name means wherever ops are being placed."""
    if not isinstance(destinations, (str, tuple, Parts)) and not hasattr(destinations, "device"):
        raise ValueError("`destinations` must be a device's name, a tensor, a variable or a distributed value.")
    each = destinations.values if isinstance(destinations, Parts) else nest.flatten(destinations)
    return [x if isinstance(x, str) else getattr(x, "device", "") for x in each]


def _add(values: Sequence[Any]) -> Any:
    if len(values) == 1 or all(type(x) is IndexedSlices for x in values):
        return add_gradients(values)
    if all(isinstance(x, (Tensor, IndexedSlices)) for x in values):
        return raw.AddN([convert_to_tensor(x) for x in values])
    return sum(values[1:], values[0])


def _parts(value: Any) -> list[Any]:
    return list(map(as_value, value.values if isinstance(value, Parts) else [value]))


def _finish(reduce_op: ReduceOp, total: Any, count: int) -> Any:
    if reduce_op is ReduceOp.SUM or count == 1:
        return total
    if type(total) is IndexedSlices:
        return IndexedSlices(total.values / count, total.indices, total.dense_shape)
    return total / count


class CrossDeviceOps:
    """A way to combine replicas' values and send the result to some devices. Subclasses give the implementations."""

    def reduce(self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any = None) -> Any:
        """Returns the sum or the mean, on each of `destinations`."""
        value = per_replica_value if isinstance(per_replica_value, Parts) else PerReplica([per_replica_value])
        return self.reduce_implementation(as_reduce_op(reduce_op), value, destinations, options)

    def batch_reduce(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        """`reduce` for several values at once."""
        pairs = [(x if isinstance(x, Parts) else PerReplica([x]), to) for x, to in value_destination_pairs]
        return self.batch_reduce_implementation(as_reduce_op(reduce_op), pairs, options)

    def broadcast(self, tensor: Any, destinations: Any) -> Any:
        """Returns a copy on each of `destinations`."""
        return self.broadcast_implementation(tensor, destinations)

    def reduce_implementation(self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must implement `reduce_implementation`.")

    def batch_reduce_implementation(self, reduce_op: Any, value_destination_pairs: Any, options: Any) -> list[Any]:
        return [self.reduce_implementation(reduce_op, x, to, options) for x, to in value_destination_pairs]

    def broadcast_implementation(self, tensor: Any, destinations: Any) -> Any:
        copies = []
        for name in devices_of(destinations):
            with _on(name):
                copies.append(nest.map_structure(raw.Identity, tensor, expand_composites=True))
        return regroup(copies, Mirrored)

    def _gather(self, value: Any, axis: int, options: Any) -> Any:
        parts = _parts(value)
        if any(type(x) is IndexedSlices for x in parts):
            raise NotImplementedError("gather does not support IndexedSlices.")
        return concat(parts, axis) if len(parts) > 1 else parts[0]

    def _first(self, value: Any) -> Any:
        return _parts(value)[0]


class ReductionToOneDevice(CrossDeviceOps):
    """Adds the values on one device, by default the first destination, and copies the result from there."""

    def __init__(self, reduce_to_device: str | None = None, accumulation_fn: Callable[..., Any] | None = None) -> None:
        self.reduce_to_device, self.accumulation_fn = reduce_to_device, accumulation_fn or _add

    def reduce_implementation(self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any) -> Any:
        parts = _parts(per_replica_value)
        accumulate = _add if any(type(x) is IndexedSlices for x in parts) else self.accumulation_fn
        with _on(self.reduce_to_device or devices_of(destinations)[0]):
            total = _finish(reduce_op, accumulate(parts), len(parts))
        return self.broadcast(total, destinations)


class _AllReduce(ReductionToOneDevice):
    def __init__(self, num_packs: int = 1) -> None:
        if num_packs < 0:
            raise ValueError(f"`num_packs` must not be negative, but is {num_packs}.")
        super().__init__()


class NcclAllReduce(_AllReduce):
    """Gives what ReductionToOneDevice gives, in the same way: NCCL is used only between workers."""


class HierarchicalCopyAllReduce(_AllReduce):
    """Gives what ReductionToOneDevice gives, in the same way."""


class AcrossWorkers(CrossDeviceOps):
    """Adds within the worker first. Then all dense values of one dtype cross to the other workers as one tensor."""

    def __init__(self, cluster: Any, options: CommunicationOptions) -> None:
        self._cluster, self._options = cluster, options

    def _group(self, options: Any) -> dict[str, Any]:
        limit = getattr(options, "timeout_seconds", None) or self._options.timeout_seconds or 0
        return {"group_size": self._cluster.size, "group_key": 0, "instance_key": 0, "timeout_seconds": limit}

    def _joined(self, x: Tensor, options: Any) -> Tensor:
        return raw.CollectiveGatherV2(x, ordering_token=[], **self._group(options))

    def _sum(self, tensors: list[Tensor], options: Any) -> list[Tensor]:
        packed = raw.ConcatV2([raw.Reshape(x, (-1,)) for x in tensors], 0) if tensors[1:] else tensors[0]
        total = raw.CollectiveReduceV2(packed, ordering_token=[], merge_op="Add", final_op="Id", **self._group(options))
        if len(tensors) == 1:
            return [total]
        pieces = raw.SplitV(total, raw.Pack([raw.Size(x, out_type=dtypes.int64) for x in tensors]), 0, len(tensors))
        return [raw.Reshape(piece, raw.Shape(x)) for piece, x in zip(pieces, tensors)]

    def reduce_implementation(self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any) -> Any:
        return self.batch_reduce_implementation(reduce_op, [(per_replica_value, destinations)], options)[0]

    def batch_reduce_implementation(self, reduce_op: Any, value_destination_pairs: Any, options: Any) -> list[Any]:
        totals = [_add(_parts(value)) for value, _ in value_destination_pairs]
        packs: dict[Any, list[int]] = {}
        for place, x in enumerate(totals):
            if type(x) is IndexedSlices:
                totals[place] = IndexedSlices(
                    self._joined(x.values, options), self._joined(x.indices, options), x.dense_shape
                )
            else:
                packs.setdefault(_dense(x).dtype, []).append(place)
        for places in packs.values():
            for place, total in zip(places, self._sum([totals[place] for place in places], options)):
                totals[place] = total
        return [
            self.broadcast(_finish(reduce_op, total, len(value.values) * self._cluster.size), destinations)
            for total, (value, destinations) in zip(totals, value_destination_pairs)
        ]

    def _gather(self, value: Any, axis: int, options: Any) -> Any:
        own = _dense(super()._gather(value, axis, options))
        if not axis:
            return self._joined(own, options)
        if own.ndim is None or not -own.ndim <= axis < own.ndim:
            raise ValueError(f"Cannot gather along axis {axis} of a tensor of shape {own.shape}.")
        order = list(range(own.ndim))
        order[0], order[axis] = order[axis], order[0]
        return raw.Transpose(self._joined(raw.Transpose(own, order), options), order)

    def _first(self, value: Any) -> Any:
        def chiefs(x: Tensor) -> Tensor:
            if self._cluster.index:
                received = raw.CollectiveBcastRecvV2(shape=raw.Shape(x), T=x.dtype, **self._group(None))
                received.set_shape(x.shape)
                return received
            return raw.CollectiveBcastSendV2(x, **self._group(None))

        return nest.map_structure(chiefs, super()._first(value), expand_composites=True)


def _dense(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise NotImplementedError(f"Workers cannot combine a {type(value).__name__}: make it a dense tensor first.")
    return value
