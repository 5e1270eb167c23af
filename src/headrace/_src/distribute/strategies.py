"""The public strategies. They differ only in where their replicas and variables are."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace._src.api.devices import DeviceSpec, list_logical_devices
from headrace._src.api.distribute import get_strategy, has_strategy, mode
from headrace._src.core import placement
from headrace._src.distribute import tpu
from headrace._src.distribute.clusters import TFConfigClusterResolver
from headrace._src.distribute.reduction import (
    AcrossWorkers,
    CommunicationImplementation,
    CommunicationOptions,
    CrossDeviceOps,
    ReductionToOneDevice,
)
from headrace._src.distribute.replicated import Replicated

DEFAULT_TIMEOUT = 60.0


class RunOptions(NamedTuple):
    """Options for TensorFlow's padding of shapes on a TPU. Here each shape is compiled as it is."""

    experimental_enable_dynamic_batch_size: bool = True
    experimental_bucketizing_dynamic_shape: bool = False
    experimental_xla_options: Any = None


def _full_name(name: Any) -> str:
    spec = name if isinstance(name, DeviceSpec) else DeviceSpec.from_string(getattr(name, "name", name))
    if spec.job not in (None, "localhost") or spec.task:
        raise ValueError(f"{name} is a device of another process. Use MultiWorkerMirroredStrategy for those.")
    return f"{placement.TASK}/device:{spec.device_type or 'CPU'}:{spec.device_index or 0}"


def _full_names(devices: Sequence[Any] | None) -> list[str]:
    if isinstance(devices, str):
        raise ValueError(f"`devices` must be a list of names, but is {devices!r}.")
    return list(map(_full_name, devices or list_logical_devices("GPU") or list_logical_devices("CPU")))


class OneDeviceStrategy(Replicated):
    """Puts variables and work on one device."""

    def __init__(self, device: Any) -> None:
        super().__init__([_full_name(device)], ReductionToOneDevice())
        self.extended._mirrors, self.extended._default_device = False, _full_name(device)


class MirroredStrategy(Replicated):
    """A replica and a copy of each variable on each of `devices`: by default every GPU, or else every logical CPU."""

    def __init__(self, devices: Sequence[Any] | None = None, cross_device_ops: CrossDeviceOps | None = None) -> None:
        if not isinstance(cross_device_ops, (CrossDeviceOps, type(None))):
            raise TypeError(f"`cross_device_ops` must be a tf.distribute.CrossDeviceOps, but is {cross_device_ops!r}.")
        super().__init__(_full_names(devices), cross_device_ops or ReductionToOneDevice())


class CentralStorageStrategy(Replicated):
    """A replica on each of `compute_devices`, and the one copy of each variable on `parameter_device`."""

    def __init__(self, compute_devices: Sequence[Any] | None = None, parameter_device: Any = None) -> None:
        devices = _full_names(compute_devices)
        super().__init__(devices, ReductionToOneDevice())
        home = _full_name(parameter_device or (devices[0] if len(devices) == 1 else "CPU:0"))
        self.extended.parameter_devices = self.extended._variable_devices = (home,)


class TPUStrategy(Replicated):
    """A replica on each TPU core of this machine."""

    def __init__(
        self, tpu_cluster_resolver: Any = None, experimental_device_assignment: Any = None,
        experimental_spmd_xla_partitioning: bool = False,
    ) -> None:  # fmt: skip
        if experimental_device_assignment is not None or experimental_spmd_xla_partitioning:
            raise NotImplementedError("headrace's TPUStrategy has no device assignment and no SPMD partitioning.")
        super().__init__(_full_names(tpu.cores()), ReductionToOneDevice())
        self.cluster_resolver = tpu_cluster_resolver or tpu.TPUClusterResolver("local")
        vars(self.extended).update(num_hosts=1, num_replicas_per_host=self.num_replicas_in_sync)


class OlderTPUStrategy(TPUStrategy):
    """TPUStrategy with its earlier parameters."""

    def __init__(self, tpu_cluster_resolver: Any = None, device_assignment: Any = None) -> None:
        super().__init__(tpu_cluster_resolver, device_assignment)


def _timeout(options: CommunicationOptions) -> float:
    text = os.environ.get("HEADRACE_WORKER_TIMEOUT") or str(DEFAULT_TIMEOUT)
    if not text.replace(".", "", 1).isdigit() or not float(text):
        raise ValueError(f"HEADRACE_WORKER_TIMEOUT must be a positive number of seconds, but is {text!r}.")
    return options.timeout_seconds or float(text)


def _join(resolver: Any, options: CommunicationOptions) -> Any:
    """Returns this process's cluster, or None if it works alone."""
    spec, kind, number = resolver.cluster_spec(), resolver.task_type, resolver.task_id
    if unknown := set(spec.jobs) - {"chief", "worker", "evaluator"}:
        raise ValueError(f"MultiWorkerMirroredStrategy takes the jobs chief, worker and evaluator, not {min(unknown)}.")
    if not spec or kind == "evaluator":
        return None
    tasks = [(job, at) for job in ("chief", "worker") if job in spec.jobs for at in spec.task_indices(job)]
    if (kind, number) not in tasks:
        raise ValueError(f"The task of type {kind!r} and index {number!r} is not one of those in {spec}.")
    addresses = tuple(spec.task_address(*task) for task in tasks)
    if "chief" in spec.jobs and spec.num_tasks("chief") > 1 or len(set(addresses)) < len(addresses):
        raise ValueError(f"A cluster has at most one chief, and an address for each task, unlike {spec}.")
    if len(tasks) == 1:
        return None
    from headrace._src.backends.xla.collectives import Cluster

    index, joined = tasks.index((kind, number)), Cluster.joined
    if joined is not None and (joined.addresses, joined.index) != (addresses, index):
        raise RuntimeError(f"This process is already worker {joined.index} of {list(joined.addresses)}.")
    # NCCL refuses two workers on one GPU, which is what workers on one machine would usually be.
    apart = len({address.rpartition(":")[0] for address in addresses}) == len(addresses)
    nccl = {"AUTO": apart, "RING": False, "NCCL": True}[options.implementation.name] and list_logical_devices("GPU")
    return joined or Cluster(addresses, index, _timeout(options), placement.default() if nccl else None)


class MultiWorkerMirroredStrategy(Replicated):
    """MirroredStrategy across the processes that TF_CONFIG lists, with a replica on each GPU or else one on the CPU.

    Making it waits until every worker has.
    """

    def __init__(self, cluster_resolver: Any = None, communication_options: CommunicationOptions | None = None) -> None:
        resolver = self.cluster_resolver = cluster_resolver or TFConfigClusterResolver()
        options, devices = communication_options or CommunicationOptions(), self._local_devices()
        cluster = _join(resolver, options)
        super().__init__(
            devices, ReductionToOneDevice() if cluster is None else AcrossWorkers(cluster, options), cluster
        )
        if cluster is not None:
            cluster.agree(f"starting a strategy with {len(devices)} devices")
            task = f"/job:{resolver.task_type}/replica:0/task:{resolver.task_id}"
            names = tuple(name.replace(placement.TASK, task) for name in devices)
            self.extended.worker_devices = self.extended.parameter_devices = names
        self.extended.should_checkpoint = self.extended.should_save_summary = self.extended._worker == 0

    def _local_devices(self) -> list[str]:
        return _full_names(list_logical_devices("GPU") or ["CPU:0"])


class OlderMultiWorkerMirroredStrategy(MultiWorkerMirroredStrategy):
    """MultiWorkerMirroredStrategy with its earlier parameters."""

    def __init__(self, communication: Any = CommunicationImplementation.AUTO, cluster_resolver: Any = None) -> None:
        super().__init__(cluster_resolver, CommunicationOptions(implementation=communication))


def experimental_set_strategy(strategy: Any) -> None:
    """Enters a strategy's scope until the next call. None leaves it."""
    if (entered := vars(mode).get("scope")) is not None:
        entered.__exit__(None, None, None)
        del vars(mode)["scope"]
    if has_strategy():
        raise RuntimeError(f"Must not be called inside the scope of a strategy, as it was in that of {get_strategy()}.")
    if strategy is not None:
        vars(mode)["scope"] = strategy.scope()
        vars(mode)["scope"].__enter__()
