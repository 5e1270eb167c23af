"""The workers of a cluster, and the exchanges between them, on XLA's distributed runtime.

XLA's coordination service ends the process when it loses a worker. So it only introduces the workers to each
other and is then shut down. From there on they talk through Gloo or NCCL, and watch each other by exchanging
their status a few times a second.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.base.traceme import TraceMe

_PULSE_SECONDS = 0.1
_GRACE_SECONDS = 5.0  # The longest that a worker waits for others that may have no reason to come.
_FOR_EVER = 10**6
# Every exchange begins with one row from each worker: three counts, a label, and the data itself if it is small.
_COUNTS, _LABEL, _ROW = 24, 128, 512
_UFUNCS: dict[str, Any] = {"Add": np.add, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}


def _nap(waited: float) -> None:
    time.sleep(min(waited / 16, 0.01))


def _bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype.hasobject:
        raise NotImplementedError("Workers can exchange only numbers and booleans.")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _padded(data: np.ndarray, size: int) -> np.ndarray:
    """Each length needs a program of its own, so lengths are rounded up to one of few."""
    step = 1 << max(size.bit_length() - 2, 10)
    words = np.zeros(-(-size // step) * step, np.uint8)
    words[: data.size] = data
    return words.view(np.uint32)


class _Lane:
    """One device of each worker. Exchanges on different lanes do not wait for each other."""

    def __init__(self, devices: Sequence[Any], index: int) -> None:
        import jax
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        mesh, rows = Mesh(np.array(devices), ("workers",)), PartitionSpec("workers")
        self._device, self._count, self._sharding = devices[index], len(devices), NamedSharding(mesh, rows)

        def program(collective: Callable[..., Any]) -> Any:
            # XLA runs a program with next to no arithmetic on the caller's thread, which could then not give up.
            body = lambda x, ballast: (collective(x, "workers"), ballast * ballast)
            return jax.jit(jax.shard_map(body, mesh=mesh, in_specs=rows, out_specs=rows))

        collectives = {"Add": jax.lax.psum, "Min": jax.lax.pmin, "Max": jax.lax.pmax, "Gather": jax.lax.all_gather}
        self._programs = {name: program(collective) for name, collective in collectives.items()}
        self._ballast = self._spread(np.zeros(4096, np.float32))

    def _spread(self, vector: np.ndarray) -> Any:
        import jax

        own = jax.device_put(vector, self._device)
        return jax.make_array_from_single_device_arrays((self._count * vector.size,), self._sharding, [own])

    def run(self, name: str, vector: np.ndarray, check: Callable[[float], None]) -> np.ndarray:
        """`check` gets the seconds waited so far, and raises to give up. A lost connection is a ConnectionError."""
        import jax

        began = time.monotonic()
        try:
            with jax.enable_x64(True):
                result = self._programs[name](self._spread(vector), self._ballast)[0].addressable_data(0)
            while not result.is_ready():
                check(waited := time.monotonic() - began)
                _nap(waited)
            return np.asarray(result)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise ConnectionError(str(error)) from None


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit() or not 0 < int(port) < 65536:
        raise ValueError(f"A worker's address must be host:port, but is {address!r}.")
    return "127.0.0.1" if host == "localhost" else host, int(port)


def _is_loopback(host: str) -> bool:
    return host == "[::1]" or host.startswith("127.") and host.replace(".", "").isdigit()


def _can_listen(host: str, port: int) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _without_output() -> Iterator[None]:
    """Gloo announces each connection on the standard output, which is the program's."""
    sys.stdout.flush()
    with open(os.devnull, "w") as nowhere, open(os.dup(1), "w") as output:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(output.fileno(), 1)


def _interruptibly(function: Callable[[], Any]) -> Any:
    """Calls native code that would not notice Ctrl-C."""
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, name="joining the cluster", daemon=True).start()
    return outcome.result()


class Cluster:
    """This process's place among the workers at `addresses`, of which the first is the chief.

    Every worker must make the same exchanges in the same order. `timeout` is how long a worker may be missing or
    silent. A worker that is only slow is waited for, unless an exchange is given a `limit` in seconds.
    """

    joined: Cluster | None = None

    def __init__(self, addresses: Sequence[str], index: int, timeout: float, gpu: Any = None) -> None:
        self.addresses, self.index, self.size, self.timeout = tuple(addresses), index, len(addresses), timeout
        self.restored = 0  # How many mirrored variables have been read from checkpoints. Workers must agree on it.
        self._position, self._finished = (0, 0), 0  # The exchanges begun and the marks made since; those ended.
        self._positions = [self._position] * self.size
        self._left: list[int] = []
        self._failure: tuple[type[errors.OpError], str] | None = None
        self._leaving, self._lock = threading.Event(), threading.RLock()
        self._join(gpu)
        self._watcher = threading.Thread(target=self._watch, name="watching the cluster", daemon=True)
        self._watcher.start()
        atexit.register(self._leave)
        Cluster.joined = self

    def _join(self, gpu: Any) -> None:
        """`gpu` is the Place that NCCL should use, if it is to be used."""
        places = list(map(_split, self.addresses))
        try:
            from jax._src.lib import _jax, xla_client

            from headrace._src.backends.xla import client as _  # noqa: F401 (It sets JAX's options.)
        except ImportError:
            raise ImportError(
                "Training on several workers needs the `xla` extra: pip install 'headrace[xla]'"
            ) from None
        (host, port), own, began = places[0], places[self.index][0], time.monotonic()
        # gRPC would go through a web proxy, if the environment names one.
        exempt = next(filter(None, map(os.environ.get, ("no_grpc_proxy", "no_proxy"))), None)
        os.environ.update(no_grpc_proxy=f"{host},{exempt}" if exempt else host)
        service = None
        if self.index:
            self._await_chief(host, port, began)
        elif not _can_listen(host if _is_loopback(host) else "", port):
            raise errors.UnavailableError.of(f"The chief cannot listen at {self.addresses[0]}: the port is in use.")
        else:
            service = _jax.get_distributed_runtime_service(
                f"{host if _is_loopback(host) else '[::]'}:{port}", self.size, heartbeat_timeout=_FOR_EVER,
                cluster_register_timeout=_FOR_EVER, shutdown_timeout=math.ceil(self.timeout),
            )  # fmt: skip
        # Without a callback a failure to connect ends the process. It is reported 5 seconds after `init_timeout`.
        guide = _jax.get_distributed_runtime_client(
            f"{host}:{port}", self.index, init_timeout=max(int(self.timeout) - 5, 1), heartbeat_timeout=_FOR_EVER,
            shutdown_timeout=math.ceil(self.timeout), missed_heartbeat_callback=lambda *_: None,
            shutdown_on_destruction=False,
        )  # fmt: skip
        kept = [service, guide]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))  # Their destructors would wait for workers that are gone.

        def introduce() -> None:
            guide.connect()
            gloo = _jax.make_gloo_tcp_collectives(guide, hostname=own.strip("[]") if _can_listen(own, 0) else None)
            client: Any = xla_client.make_cpu_client(
                distributed_client=guide, node_id=self.index, num_nodes=self.size, collectives=gloo, num_devices=2,
                get_local_topology_timeout_minutes=1, get_global_topology_timeout_minutes=1,
            )  # fmt: skip
            self._pulse, self._small = (_Lane(client.devices()[lane::2], self.index) for lane in range(2))
            self._large = self._small
            if gpu is not None:
                options: Any = {"node_id": self.index, "num_nodes": self.size, "preallocate": False}
                options["visible_devices"] = [gpu.ordinal]
                gpus: Any = xla_client.make_c_api_client(gpu.platform, options, guide)
                firsts = [next(x for x in gpus.devices() if x.process_index == worker) for worker in range(self.size)]
                self._large = _Lane(firsts, self.index)
            kept.extend((self._pulse, self._small, self._large))
            with _without_output():  # A lane's connections are made at its first use, which needs the service.
                for lane in (self._pulse, self._small, self._large):
                    lane.run("Gather", np.zeros(_ROW, np.uint8), self._check_silence)
            guide.shutdown()
            if service is not None:
                service.shutdown()

        try:
            _interruptibly(introduce)
        except (RuntimeError, OSError) as error:
            raise self._missing("Not every worker joined the cluster") from (None if "cast" in str(error) else error)

    def _await_chief(self, host: str, port: int, began: float) -> None:
        while True:
            try:
                return socket.create_connection((host.strip("[]"), port), min(self.timeout, 2)).close()
            except OSError as error:
                if time.monotonic() - began > self.timeout:
                    raise self._missing(f"The chief did not answer at {self.addresses[0]} ({error})") from None
                time.sleep(0.05)

    def _missing(self, what: str) -> errors.OpError:
        return errors.DeadlineExceededError.of(
            f"{what} within {self.timeout:g} seconds. This is worker {self.index} of {list(self.addresses)}. Start "
            "them all with the same cluster, or allow more time with HEADRACE_WORKER_TIMEOUT."
        )

    def _check_silence(self, waited: float) -> None:
        if waited > self.timeout or self._failure:
            raise ConnectionError(f"there was no answer for {self.timeout:g} seconds")

    def _lose(self, reason: Any) -> None:
        what = f"Worker {self._left[0]} has exited" if self._left else f"A worker has died or is cut off ({reason})"
        self._failure = self._failure or (
            errors.UnavailableError,
            f"{what}, so worker {self.index} of {list(self.addresses)} cannot go on. Restart all the workers, to "
            "resume from the last checkpoint.",
        )

    def _watch(self) -> None:
        """Ends for all workers in one round: the one after a worker asked to leave and all had caught up with it."""
        ending = False
        while True:
            row = np.zeros(_ROW // 8, np.int64)
            row[:4] = *self._position, self._finished, self._leaving.is_set()
            try:
                rows = self._pulse.run("Gather", row.view(np.uint8), self._check_silence).view(np.int64)[:, :4].tolist()
            except ConnectionError as error:
                return self._lose(error)
            self._positions = [(begun, marks) for begun, marks, _, _ in rows]
            self._left = [worker for worker, status in enumerate(rows) if status[3]]
            if ending:
                return self._lose("")
            ending = any(rows[worker][2] <= min(status[2] for status in rows) for worker in self._left)
            if not ending:
                self._leaving.wait(_PULSE_SECONDS)

    def _leave(self) -> None:
        """Stays until the others have what this worker sent them, and know that it has finished."""
        self._leaving.set()
        self._watcher.join(_GRACE_SECONDS)
        self._lose("")
        self._watcher.join(1)

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure[0].of(self._failure[1])

    @contextlib.contextmanager
    def _exchange(self, label: str, data: np.ndarray, rows: int, limit: float) -> Iterator[tuple[Any, Any, Any]]:
        """Gives each worker's (bytes, rows), their data if all of it is small, and a function that runs a program."""

        def check(waited: float) -> None:
            if limit and waited > limit and self._failure is None:
                message = f"The other workers did not join worker {self.index} in {label} within {limit:g} seconds."
                self._failure = errors.DeadlineExceededError, message
            self._raise_failure()

        with self._lock, TraceMe("Collective", kind="wait"):
            self._raise_failure()
            self._position = self._position[0] + 1, 0
            row, text = np.zeros(_ROW, np.uint8), np.frombuffer(label.encode()[: _LABEL - _COUNTS], np.uint8)
            row[:_COUNTS].view(np.int64)[:] = self.restored, data.size, rows
            row[_COUNTS : _COUNTS + text.size] = text
            if data.size <= _ROW - _LABEL:
                row[_LABEL : _LABEL + data.size] = data
            try:
                table = self._small.run("Gather", row, check)
                counts = table[:, :_COUNTS].copy().view(np.int64)
                self._check_agreement([x.tobytes().rstrip(b"\0").decode() for x in table[:, _COUNTS:_LABEL]], counts)
                small = table[:, _LABEL:] if counts[:, 1].max() <= _ROW - _LABEL else None
                yield counts[:, 1:].tolist(), small, lambda name, vector: self._large.run(name, vector, check)
            except ConnectionError as error:
                self._lose(error)
            except KeyboardInterrupt:
                self._failure = errors.CancelledError, "An exchange between the workers was interrupted."
                raise
            else:
                return
            finally:
                self._finished += 1
        self._raise_failure()

    def _check_agreement(self, labels: list[str], counts: np.ndarray) -> None:
        if len(set(labels)) > 1:
            doing = "; ".join(f"worker {worker} is in {label}" for worker, label in enumerate(labels))
            raise errors.InvalidArgumentError.of(
                f"The workers are out of step: {doing}. All must make the same variables, take the same steps and "
                "read the same metrics, in the same order."
            )
        if len(set(counts[:, 0])) > 1:
            raise errors.FailedPreconditionError.of(
                f"The workers have restored different numbers of variables: {counts[:, 0].tolist()}. Only the chief "
                "writes checkpoints, so every worker must restore from the chief's folder."
            )

    def gather(self, array: np.ndarray, label: str = "", limit: float = 0) -> list[np.ndarray]:
        """Returns every worker's array. They may differ in their first dimension."""
        data, label = _bytes(array), label or f"a gather of {array.dtype.name} rows of shape {list(array.shape[1:])}"
        with self._exchange(label, data, len(array), limit) as (counts, table, run):
            if table is None:
                table = run("Gather", _padded(data, max(size for size, _ in counts))).view(np.uint8)
        return [
            row[:size].copy().view(array.dtype).reshape(rows, *array.shape[1:])
            for row, (size, rows) in zip(table, counts)
        ]

    def agree(self, label: str) -> None:
        """Raises InvalidArgumentError unless every worker says the same."""
        self.gather(np.zeros(0, np.uint8), label)

    def reduce(self, array: np.ndarray, merge: str, limit: float = 0) -> np.ndarray:
        """Combines the workers' arrays by Add, Mul, Min or Max. Every worker gets the very same bits."""
        data, label = _bytes(array), f"a reduction by {merge} of {array.dtype.name}{list(array.shape)}"
        if data.size <= _ROW - _LABEL or merge == "Mul" or array.dtype.kind == "c":
            return np.asarray(
                _UFUNCS[merge].reduce([x[0] for x in self.gather(array[None], label, limit)], 0), array.dtype
            )
        wide = np.float32 if array.dtype.kind in "fV" and array.itemsize < 4 else array.dtype
        with self._exchange(label, data, 0, limit) as (_, _, run):
            total = run(merge, array.reshape(-1).astype(wide, copy=False))
        return total.astype(array.dtype, copy=False).reshape(array.shape)

    def broadcast(self, array: np.ndarray, sends: bool, limit: float = 0) -> np.ndarray:
        """Returns the array of the one worker that `sends`. Those of the others give only its shape and dtype."""
        data = _bytes(array) if sends else np.zeros(0, np.uint8)
        label = f"a broadcast of {array.dtype.name}{list(array.shape)}"
        with self._exchange(label, data, sends, limit) as (counts, table, run):
            senders = [worker for worker, (_, sending) in enumerate(counts) if sending]
            if len(senders) != 1:
                raise errors.InvalidArgumentError.of(f"A broadcast needs one sender, but has {len(senders)}.")
            row = run("Add", _padded(data, array.nbytes)).view(np.uint8) if table is None else table[senders[0]]
        return row[: array.nbytes].copy().view(array.dtype).reshape(array.shape)

    @contextlib.contextmanager
    def chiefs_turn(self) -> Iterator[bool]:
        """Gives whether this is the chief. The others leave the block once the chief has, and so find its files.

        Nobody waits for a worker that has gone past the block, so a program may also enter it on the chief alone.
        """
        arrived, began = self._mark(), time.monotonic()
        while not self.index and min(self._positions[1:]) < arrived and self._failure is None:
            if time.monotonic() - began > _GRACE_SECONDS:  # Others may still be reading what the chief will replace.
                break
            time.sleep(0.005)
        try:
            yield not self.index
        finally:
            done = self._mark()
        while self.index and self._positions[0] < done and not self._left:
            self._raise_failure()
            time.sleep(0.005)

    def _mark(self) -> tuple[int, int]:
        with self._lock:
            self._position = self._position[0], self._position[1] + 1
            return self._position
