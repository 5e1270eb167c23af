"""JAX's clients: finding devices, moving arrays to and from them, and wording their errors as TensorFlow would."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._src.base import errors

# JAX would take three quarters of a GPU's memory at the start. Here it is taken as it is needed.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

try:
    import jax
except ImportError as error:
    raise ImportError("This needs JAX, from the `xla` extra: pip install 'headrace[xla]'") from error

Failure = jax.errors.JaxRuntimeError
_ERRORS = {
    "RESOURCE_EXHAUSTED": errors.ResourceExhaustedError,
    "Out of memory": errors.ResourceExhaustedError,
    "INVALID_ARGUMENT": errors.InvalidArgumentError,
    "UNIMPLEMENTED": errors.UnimplementedError,
}


def as_op_error(failure: Exception) -> errors.OpError:
    return next((kind for sign, kind in _ERRORS.items() if sign in str(failure)), errors.InternalError).of(
        f"XLA failed: {failure}"
    )


@contextlib.contextmanager
def using_xla() -> Iterator[None]:
    """Keeps 64-bit types, without changing that setting for the program's own use of JAX."""
    try:
        with jax.enable_x64(True):
            yield
    except Failure as failure:
        raise as_op_error(failure) from None


def devices(platform: str, count: int = 1) -> list[Any]:
    """This process's devices. `count` is how many to make of the CPU, which holds only if JAX has not started yet.

    Raises RuntimeError if the platform cannot start.
    """
    if platform == "cpu" and count > 1:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)
    return jax.local_devices(backend=platform)


def restart() -> None:
    """Drops the clients, which must hold no arrays, so that the next ones start with new options."""
    import jax.extend.backend

    jax.extend.backend.clear_backends()


def limit_memory(gpu: Any, nbytes: int) -> None:
    """XLA takes the limit as a share of the memory, and only when it starts."""
    names = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
    share = float(os.environ.get(names[0]) or os.environ.pop(names[1], 0.75))
    os.environ[names[0]] = str(min(1.0, share * nbytes / gpu.memory_stats()["bytes_limit"]))
    restart()


def fetch(buffer: Any) -> np.ndarray:
    try:
        return np.asarray(buffer)
    except Failure as failure:
        raise as_op_error(failure) from None


def fetch_from_cpu(buffer: Any) -> np.ndarray:
    """XLA aborts the process if asked for a view of a CPU buffer that it could not allocate. Waiting raises instead."""
    try:
        return np.asarray(buffer.block_until_ready())
    except Failure as failure:
        raise as_op_error(failure) from None


def copy_to_host(buffer: Any) -> np.ndarray:
    """An accelerator's buffer as an array that the caller owns. JAX keeps what it fetches, so this asks an alias."""
    array = fetch(jax.make_array_from_single_device_arrays(buffer.shape, buffer.sharding, [buffer]))
    array = np.require(array, requirements=["C_CONTIGUOUS", "OWNDATA"])
    array.flags.writeable = True
    return array


def put(array: Any, device: Any) -> Any:
    """A new buffer, which shares memory with nothing and so may be donated."""
    if type(array) is np.ndarray and device.platform == "cpu":  # There, JAX keeps an aligned array whatever it is told.
        array = array.copy()
    with using_xla():
        return jax.device_put(array, device, may_alias=False)


def wait(platform: str) -> None:
    with using_xla():
        for buffer in jax.live_arrays(platform):
            buffer.block_until_ready()


class Uploads:
    """A device's copies of host arrays, each kept for as long as its original lives."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._known: dict[int, list[Any]] = {}

    def __call__(self, array: np.ndarray) -> Any:
        """An array seen for the first time is returned as it is: a launch copies that quicker than `put` does."""
        entry = self._known.get(id(array))
        if entry is None:
            key, known = id(array), self._known
            known[key] = [weakref.ref(array, lambda _: known.pop(key, None)), None]
            return array
        if entry[1] is None:
            entry[1] = put(array, self._device)
        return entry[1]
