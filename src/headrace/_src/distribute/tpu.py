"""Finding the TPUs of this machine. No cloud service is ever asked."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace._src.api.devices import list_logical_devices
from headrace._src.base import errors
from headrace._src.distribute.clusters import ClusterResolver, ClusterSpec

_MISSING = "No TPU was found on this machine. TPUs need the hardware and the extra: pip install 'headrace[tpu]'"


def cores() -> list[Any]:
    """The TPU devices, of which there must be some."""
    found = list_logical_devices("TPU")
    if not found:
        raise errors.NotFoundError.of(_MISSING)
    return found


class TPUSystemMetadata(NamedTuple):
    """How many TPU cores and hosts there are."""

    num_cores: int
    num_hosts: int
    num_of_cores_per_host: int
    topology: Any
    devices: Any


class Topology(NamedTuple):
    """What `initialize_tpu_system` found."""

    num_tasks: int
    num_tpus_per_task: int


class TPUClusterResolver(ClusterResolver):
    """Stands for this machine's TPUs. With no name it raises ValueError if there are none, which programs rely on."""

    def __init__(
        self, tpu: Any = None, zone: Any = None, project: Any = None, job_name: str = "worker",
        coordinator_name: Any = None, coordinator_address: Any = None, credentials: Any = "default",
        service: Any = None, discovery_url: Any = None,
    ) -> None:  # fmt: skip
        if tpu not in (None, "", "local"):
            raise ValueError(
                f"headrace uses only the TPUs of the machine that it runs on, and cannot look up {tpu!r}. Run the "
                "program on the TPU's host, with `tpu='local'`."
            )
        if not tpu and not list_logical_devices("TPU"):
            raise ValueError(_MISSING)
        self.task_type, self.task_id, self._job_name = job_name, 0, job_name

    @staticmethod
    def connect(tpu: Any = None, zone: Any = None, project: Any = None) -> TPUClusterResolver:
        """Returns a resolver, once sure that there are TPUs."""
        resolver = TPUClusterResolver(tpu, zone, project)
        initialize_tpu_system(resolver)
        return resolver

    def cluster_spec(self) -> ClusterSpec:
        return ClusterSpec({})

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        return ""

    def get_master(self) -> str:
        return self.master()

    def get_job_name(self) -> str:
        return self._job_name

    def get_tpu_system_metadata(self) -> TPUSystemMetadata:
        return TPUSystemMetadata(len(cores()), 1, len(cores()), None, cores())


def initialize_tpu_system(cluster_resolver: Any = None) -> Topology:
    """Starts XLA's client for the TPUs, or raises NotFoundError."""
    return Topology(1, len(cores()))


def shutdown_tpu_system(cluster_resolver: Any = None) -> None:
    """Checks that there are TPUs. They stay in use until the process ends."""
    cores()
