"""Runs one program as several workers on this machine, which talk to each other over loopback."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import IO, Any

from headrace._src.backends.cpu.target import usable_cores

_FAILURE_SECONDS = 10.0  # For the others to report that a worker has failed, and to end by themselves.
_SIGNAL_SECONDS = 5.0
_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_printing = threading.Lock()


def _addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


def _relay(source: IO[bytes], prefix: bytes, target: Any) -> None:
    for line in source:
        with _printing, contextlib.suppress(OSError):  # If nobody reads on, the worker must still not block.
            target.buffer.write(prefix + line + b"\n" * (not line.endswith(b"\n")))
            target.buffer.flush()


def _die_with_the_launcher() -> None:
    import ctypes

    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: holds even if the launcher itself is killed.


def _signal(worker: subprocess.Popen[bytes], number: int | None) -> None:
    """Signals a worker and whatever it started. None kills them."""
    with contextlib.suppress(OSError):
        os.killpg(worker.pid, number or signal.SIGKILL) if os.name == "posix" else worker.kill()


def _ending(status: int) -> str:
    if status > 0:
        return f"exited with code {status}"
    names = {number.value: number.name for number in signal.Signals}  # Most real-time signals have none.
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _wait(workers: Sequence[subprocess.Popen[bytes]], received: list[int]) -> int:
    """Returns once all have ended, or have had their time after a failure or a signal."""
    code, deadline, passed_on, running = 0, float("inf"), 0, dict(enumerate(workers))
    while running and time.monotonic() < deadline and len(received) < 2:
        time.sleep(0.02)
        if len(received) > passed_on:
            passed_on, code, deadline = 1, code or 128 + received[0], time.monotonic() + _SIGNAL_SECONDS
            for worker in running.values():
                _signal(worker, received[0])
        ended = {index: running.pop(index).returncode for index in list(running) if running[index].poll() is not None}
        for index, status in sorted(ended.items(), key=lambda item: item[1]):  # One that was killed is the cause.
            if status and not code:
                with _printing:
                    print(f"headrace: worker {index} {_ending(status)}", file=sys.stderr, flush=True)
                code, deadline = status if status > 0 else 128 - status, time.monotonic() + _FAILURE_SECONDS
    return 128 + received[0] if received and not code else code


def launch(command: Sequence[str], count: int) -> int:
    """Returns the exit code of the first worker to fail, or 0. No process of theirs is left running."""
    cluster, received = {"worker": _addresses(count)}, list[int]()
    shared = {"PYTHONUNBUFFERED": "1", "HEADRACE_THREADS": str(max(usable_cores() // count, 1)), **os.environ}
    for number in _STOPPING:
        signal.signal(number, lambda number, _: received.append(number))
    workers: list[subprocess.Popen[bytes]] = []
    relays = []
    try:
        for index in range(count):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            worker = subprocess.Popen(
                command, env={**shared, "TF_CONFIG": config}, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                stderr=subprocess.PIPE, start_new_session=True,
                preexec_fn=_die_with_the_launcher if sys.platform == "linux" else None,
            )  # fmt: skip
            workers.append(worker)
        for index, worker in enumerate(workers):
            for source, target in ((worker.stdout, sys.stdout), (worker.stderr, sys.stderr)):
                relays.append(
                    threading.Thread(target=_relay, args=(source, b"[worker %d] " % index, target), daemon=True)
                )
                relays[-1].start()
        return _wait(workers, received)
    finally:
        for worker in workers:
            _signal(worker, None)
            worker.wait()
        for relay in relays:
            relay.join(_SIGNAL_SECONDS)
