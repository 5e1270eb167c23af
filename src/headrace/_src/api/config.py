"""tf.config's switches. Those that name parts of TensorFlow which have no like here are kept to be read back."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from headrace._src.api.devices import sync_devices
from headrace._src.base.config import settings


class _Switches:
    inter_op_threads = 0
    jit = ""
    optimizer: dict[str, Any] = {}
    synchronous = True
    device_policy = "silent"


def _thread_count(num_threads: int) -> int:
    if operator.index(num_threads) < 0:
        raise ValueError(f"The number of threads must not be negative, but is {num_threads}.")
    return int(num_threads)


def get_intra_op_parallelism_threads() -> int:
    """The threads that one op may use. 0 means every usable core."""
    return settings.threads


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sets how many threads compiled code uses; 0 means every usable core."""
    settings.threads = _thread_count(num_threads)


def get_inter_op_parallelism_threads() -> int:
    """Returns what `set_inter_op_parallelism_threads` last set."""
    return _Switches.inter_op_threads


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Has no effect on a run: there is one pool of threads, sized by the intra-op setting."""
    _Switches.inter_op_threads = _thread_count(num_threads)


def get_jit() -> str:
    """Returns the mode that `set_jit` last set."""
    return _Switches.jit


def set_jit(enabled: bool | str) -> None:
    """Has no effect on a run: every graph that runs often is compiled."""
    _Switches.jit = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_experimental_options() -> dict[str, Any]:
    """Returns the graph optimizer's options, with those that have been set."""
    return {"disable_model_pruning": False, "disable_meta_optimizer": False, **_Switches.optimizer}


def set_experimental_options(options: dict[str, Any]) -> None:
    """Has no effect on a run: these name TensorFlow's graph passes."""
    _Switches.optimizer = {**_Switches.optimizer, **options}


def tensor_float_32_execution_enabled() -> bool:
    """Whether a GPU may use TensorFloat-32 for float32 products."""
    return settings.tensor_float_32


def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Chooses whether an accelerator may round the operands of float32 products, as it does by default."""
    settings.tensor_float_32 = bool(enabled)


def get_synchronous_execution() -> bool:
    """Returns what `set_synchronous_execution` last set."""
    return _Switches.synchronous


def set_synchronous_execution(enable: bool | None) -> None:
    """Is kept to be read back. An op's errors are always raised by its own call."""
    _Switches.synchronous = enable is None or bool(enable)


def get_device_policy() -> str:
    """Returns what `set_device_policy` last set."""
    return _Switches.device_policy


def set_device_policy(device_policy: str | None) -> None:
    """Is kept to be read back. Tensors are always copied between devices as needed, and silently."""
    if device_policy not in (None, "explicit", "warn", "silent", "silent_for_int32"):
        raise ValueError(f"Invalid argument `device_policy`: {device_policy!r}.")
    _Switches.device_policy = device_policy or "silent"


def enable_op_determinism() -> None:
    """Asks for the same results from the same inputs on every run. On a CPU they always are the same."""
    settings.deterministic = True


def disable_op_determinism() -> None:
    settings.deterministic = False


def is_op_determinism_enabled() -> bool:
    return settings.deterministic


@contextlib.contextmanager
def async_scope() -> Iterator[None]:
    """Waits, at its end, for the devices to finish their work."""
    yield
    sync_devices()


def async_clear_error() -> None:
    """Does nothing, since no error is ever left pending."""
