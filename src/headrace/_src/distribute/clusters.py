"""Descriptions of a cluster, and of this process's task in it. Nothing here uses the network."""

from __future__ import annotations

import abc
import collections
import json
import os
from collections.abc import Mapping
from typing import Any

from headrace._src.api.devices import list_logical_devices


class ClusterSpec:
    """The addresses of each job's tasks. It takes a dict of lists or of dicts, a ClusterDef or a ClusterSpec."""

    def __init__(self, cluster: Any) -> None:
        if isinstance(cluster, ClusterSpec):
            cluster = cluster._jobs
        elif type(cluster).__name__ == "ClusterDef":
            cluster = {job.name: dict(job.tasks) for job in cluster.job}
        if not isinstance(cluster, Mapping):
            raise TypeError(f"`cluster` must be a dict from jobs to their tasks' addresses, but is {cluster!r}.")
        self._jobs: dict[str, dict[int, str]] = {}
        for job, tasks in cluster.items():
            if not isinstance(tasks, (list, tuple, Mapping)):
                raise TypeError(f"The tasks of the job {job!r} must be a list, or a dict by index, but are {tasks!r}.")
            self._jobs[job] = dict(sorted((int(at), x) for at, x in _indexed(tasks)))
            if not all(isinstance(x, str) for x in (job, *self._jobs[job].values())):
                raise TypeError(f"A job's name and its addresses must be strings, unlike {job!r}: {tasks!r}.")

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    def _tasks(self, job_name: str) -> dict[int, str]:
        if job_name not in self._jobs:
            raise ValueError(f"No such job in cluster: {job_name!r}")
        return self._jobs[job_name]

    def num_tasks(self, job_name: str) -> int:
        return len(self._tasks(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        return list(self._tasks(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        if task_index not in self._tasks(job_name):
            raise ValueError(f"No task with index {task_index!r} in job {job_name!r}")
        return self._jobs[job_name][task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        """Returns the addresses by index, with None in any gap."""
        tasks = self._tasks(job_name)
        return [tasks.get(at) for at in range(max(tasks, default=-1) + 1)]

    def as_dict(self) -> dict[str, Any]:
        """Returns a list for each job, or a dict if its indices have gaps."""
        is_dense = lambda tasks: tasks and list(tasks) == list(range(len(tasks)))
        return {job: list(tasks.values()) if is_dense(tasks) else dict(tasks) for job, tasks in self._jobs.items()}

    def as_cluster_def(self) -> Any:
        from headrace._src.protos import config

        return config.ClusterDef(job=[{"name": job, "tasks": tasks} for job, tasks in sorted(self._jobs.items())])

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return self._jobs == (other._jobs if isinstance(other, ClusterSpec) else other)

    def __repr__(self) -> str:
        return f"ClusterSpec({dict(sorted(self.as_dict().items()))})"


def _indexed(tasks: Any) -> Any:
    return tasks.items() if isinstance(tasks, Mapping) else enumerate(tasks)


class ClusterResolver(abc.ABC):
    """Tells a strategy what the cluster is, and which of its tasks this process is."""

    task_type: Any = None
    task_id: Any = None
    environment: Any = ""

    @abc.abstractmethod
    def cluster_spec(self) -> ClusterSpec:
        """Returns the cluster."""

    @abc.abstractmethod
    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        """Returns a task's address, after `rpc_layer://` if there is one."""

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> dict[str, int]:
        """Returns how many accelerators of each type this machine has."""
        return dict(collections.Counter(x.device_type for x in list_logical_devices() if x.device_type != "CPU"))


def _url(rpc_layer: str | None, address: str) -> str:
    return f"{rpc_layer}://{address}" if rpc_layer else address


class SimpleClusterResolver(ClusterResolver):
    """Answers with what it was given."""

    def __init__(
        self, cluster_spec: ClusterSpec, master: str = "", task_type: Any = None, task_id: Any = None,
        environment: str = "", num_accelerators: Any = None, rpc_layer: Any = None,
    ) -> None:  # fmt: skip
        if not isinstance(cluster_spec, ClusterSpec):
            raise TypeError(f"`cluster_spec` must be a tf.train.ClusterSpec, but is {cluster_spec!r}.")
        if not isinstance(master, str):
            raise TypeError(f"`master` must be a string, but is {master!r}.")
        self._spec, self._master, self._accelerators = cluster_spec, master, num_accelerators or {}
        self.task_type, self.task_id, self.environment, self.rpc_layer = task_type, task_id, environment, rpc_layer

    def cluster_spec(self) -> ClusterSpec:
        return self._spec

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        named = task_type is not None and task_id is not None
        return _url(rpc_layer or self.rpc_layer, self._spec.task_address(task_type, task_id) if named else self._master)

    def num_accelerators(self, task_type: Any = None, task_id: Any = None, config_proto: Any = None) -> dict[str, int]:
        return self._accelerators


def _tf_config() -> dict[str, Any]:
    text = os.environ.get("TF_CONFIG") or "{}"
    try:
        config = json.loads(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise ValueError(f"TF_CONFIG is not JSON ({error}): {text:.200}") from None
    if not isinstance(config, dict) or not all(isinstance(config.get(key, {}), dict) for key in ("cluster", "task")):
        raise ValueError(f"TF_CONFIG must be a JSON object whose `cluster` and `task` are objects: {text:.200}")
    return config


class TFConfigClusterResolver(ClusterResolver):
    """Reads the TF_CONFIG environment variable, each time that it is asked. Its arguments override that."""

    def __init__(
        self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None, environment: Any = None
    ) -> None:
        self._task_type, self._task_id, self._rpc_layer, self.environment = task_type, task_id, rpc_layer, environment

    @property
    def task_type(self) -> Any:
        return _tf_config().get("task", {}).get("type") if self._task_type is None else self._task_type

    @task_type.setter
    def task_type(self, value: Any) -> None:
        self._task_type = value

    @property
    def task_id(self) -> Any:
        index = _tf_config().get("task", {}).get("index") if self._task_id is None else self._task_id
        return None if index is None else int(index)

    @task_id.setter
    def task_id(self, value: Any) -> None:
        self._task_id = value

    @property
    def rpc_layer(self) -> str | None:
        return self._rpc_layer or _tf_config().get("rpc_layer")

    @rpc_layer.setter
    def rpc_layer(self, value: Any) -> None:
        self._rpc_layer = value

    def cluster_spec(self) -> ClusterSpec:
        return ClusterSpec(_tf_config().get("cluster", {}))

    def master(self, task_type: Any = None, task_id: Any = None, rpc_layer: Any = None) -> str:
        spec = self.cluster_spec()
        if "session_master" in _tf_config() or sum(map(spec.num_tasks, spec.jobs)) < 2:
            return _tf_config().get("session_master", "")
        address = spec.task_address(task_type or self.task_type, self.task_id if task_id is None else task_id)
        return _url(rpc_layer or self.rpc_layer, address)


def experimental_connect_to_cluster(
    cluster_spec_or_resolver: Any, job_name: str = "localhost", task_index: int = 0, protocol: Any = None,
    make_master_device_default: bool = True, cluster_device_filters: Any = None,
) -> None:  # fmt: skip
    """Accepts a cluster that is only this process, as that of local TPUs is. Remote devices cannot be used."""
    given = cluster_spec_or_resolver
    if not isinstance(given, (ClusterSpec, ClusterResolver)):
        raise ValueError(f"`cluster_spec_or_resolver` must be a ClusterSpec or a ClusterResolver, but is {given!r}.")
    if given if isinstance(given, ClusterSpec) else given.cluster_spec():
        raise NotImplementedError(
            "headrace cannot place ops on another process's devices. Run the program on every worker, with "
            "tf.distribute.MultiWorkerMirroredStrategy."
        )
