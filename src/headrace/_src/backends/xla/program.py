"""A traced program compiled by XLA for one device. A call returns before the device has done the work."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.backends.xla import client, translate
from headrace._src.backends.xla.client import jax
from headrace._src.base.config import settings
from headrace._src.prims.elementwise import ELEMENTWISE
from headrace._src.prims.ir import SMALL, Block, Value, sub_blocks
from headrace._src.prims.straight import to_function

_CHEAP = {*ELEMENTWISE, "const", "param", "reshape", "transpose", "broadcast", "slice", "iota", "concat"}
_MOST_CHECKED_ON_HOST = 1 << 20
_MAX_EXECUTABLES = 2048
_executables: collections.OrderedDict[Any, Any] = collections.OrderedDict()
_lock = threading.Lock()


def _on_host(check: Value, arguments: Sequence[Value]) -> tuple[Callable[..., Any], list[int]] | None:
    """NumPy code for a check on integer arguments alone, such as labels, and the positions of those.

    Making it before the launch spares waiting for the device to say that it passed.
    """
    needed, pending = {check}, [check]
    while pending:
        for x in set(pending.pop().operands) - needed:
            known = x.prim != "param" or x in arguments and x.dtype.kind in "iub"
            if x.prim not in _CHEAP or x.size > _MOST_CHECKED_ON_HOST or not known:
                return None
            needed.add(x)
            pending.append(x)
    places = [at for at, x in enumerate(arguments) if x in needed]
    nodes = sorted((x for x in needed if x.prim != "param"), key=lambda x: x.serial)
    return to_function(Block(params=[arguments[at] for at in places], nodes=nodes), single=False), places


def _structure(block: Block, numbers: dict[Value, int]) -> tuple[Any, ...]:
    """Equal for blocks that compile to the same code. Large constants are arguments, so only their shapes count."""
    rows = []
    for node in (*block.params, *block.nodes):
        if node.prim == "const":
            details: Any = node.params["array"].tobytes() if node.size <= SMALL else None
        elif node.prim in ("while", "cond"):
            details = node.params.get("trips"), *(_structure(inner, numbers) for inner in sub_blocks(node))
        else:
            details = None if node.prim == "check" else tuple(node.params.values())
        rows.append((node.prim, node.shape, node.dtype, details, *map(numbers.__getitem__, node.operands)))
        numbers[node] = len(numbers)
    return *rows, tuple(map(numbers.__getitem__, block.results))


class Program:
    """Called with a buffer or host array for each param, and then for each of `constants`.

    The result at each position in `overwrites` takes over that param's buffer. The first `arity` params are
    arguments. The caller makes `early_checks`, and is given a fault after the results if there are `late_checks`.
    """

    def __init__(self, block: Block, overwrites: dict[int, Value], arity: int, device: Any) -> None:
        checks, self.early_checks = list(translate.checks_in(block)), []
        for check in checks:  # The first failure is the one to report, so none may overtake a late one.
            if check.block is not block or not (found := _on_host(check, block.params[:arity])):
                break
            self.early_checks.append((check, *found))
        self.late_checks = checks[len(self.early_checks) :]
        constants = [x for x in block.nodes if x.prim == "const" and x.size > SMALL]
        self.constants = [x.params["array"] for x in constants]
        self._params, self._device = [*block.params, *constants], device
        self._translation = translate.Translation(block, self._params, self.late_checks, overwrites)
        self._donated = tuple(map(block.params.index, overwrites.values()))
        numbers: dict[Value, int] = {}
        self._key = _structure(block, numbers), self._donated, tuple(map(numbers.get, self.late_checks)), device
        self._wide = any(x.dtype.itemsize >= 8 and x.dtype != np.complex64 for x in self._params)
        self._switches: Any = None

    def lower(self) -> Any:
        """JAX's `Lowered`, which holds the StableHLO."""
        sharding = jax.sharding.SingleDeviceSharding(self._device)
        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in self._params]
        precision = "default" if settings.tensor_float_32 else "highest"

        @functools.partial(jax.jit, donate_argnums=self._donated, out_shardings=sharding)
        def program(*arrays: Any) -> list[Any]:
            return self._translation(*arrays)

        with client.using_xla(), jax.default_matmul_precision(precision):
            return program.lower(*specs)

    def compile(self) -> None:
        switches = settings.tensor_float_32, settings.deterministic
        key = self._key, switches
        with _lock:
            executable = _executables.pop(key, None)
        if executable is None:
            repeatable = settings.deterministic and self._device.platform == "gpu"
            with client.using_xla():
                executable = self.lower().compile({"xla_gpu_deterministic_ops": True} if repeatable else None)
        with _lock:
            self._executable = _executables[key] = executable
            if len(_executables) > _MAX_EXECUTABLES:
                _executables.popitem(last=False)
        self._switches = switches

    def __call__(self, buffers: Sequence[Any]) -> list[Any]:
        if self._switches != (settings.tensor_float_32, settings.deterministic):
            self.compile()
        try:
            if not self._wide:
                return self._executable(*buffers)
            with jax.enable_x64(True):
                return self._executable(*buffers)
        except (client.Failure, ValueError) as failure:  # JAX's quick path raises the second for a lack of memory.
            raise client.as_op_error(failure) from None
