"""Keeps NumPy's and SciPy's results the same on any number of cores.

OpenBLAS adds in an order that depends on how many threads it has. So it gets one while it works for us, and a
large product is cut into blocks that depend only on its shape.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import forks
from headrace._src.base.config import allowed_cores, settings, this_thread

_LINKED = ("numpy._core._multiarray_umath", "scipy.linalg._fblas")  # Each may have a copy of its own.
_BLOCK_WORK, _BLOCK_SIDE = 1 << 26, 256  # The fewest multiplications, and rows or columns, worth a thread.
_LONG_WORK = 1 << 31  # A block is cut again if it would keep Ctrl-C waiting.
_lock = forks.lock()
_users: set[object] = set()
_before: dict[str, int] = {}  # By module, the count that its library had.


@functools.cache
def _controls(module: str) -> tuple[Any, ...]:
    """The functions that get and set the count of threads. Other libraries than OpenBLAS are left alone."""
    library = ctypes.PyDLL(str(sys.modules[module].__file__))
    for prefix, suffix in itertools.product(("scipy_", ""), ("64_", "")):
        with contextlib.suppress(AttributeError):
            return tuple(library[f"{prefix}openblas_{verb}_num_threads{suffix}"] for verb in ("get", "set"))
    return lambda: 1, None


def _leave(user: object) -> None:
    with _lock:
        _users.discard(user)
        while _before and not _users:
            module, count = _before.popitem()
            _controls(module)[1](count)


def on_one_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function`, during which the libraries that are loaded use one thread."""
    user = object()
    try:
        with _lock:
            _users.add(user)
            for module in _LINKED:
                if module in sys.modules and (count := _controls(module)[0]()) > 1:
                    _before[module] = count
                    _controls(module)[1](1)
        return function(*args, **kwargs)
    finally:
        _leave(user)


def product_for(batch: int, rows: int, depth: int, columns: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Returns what stands for `np.matmul` on stacks of matrices of these sizes."""
    work = rows * depth * columns
    if batch * work >= 2 * _BLOCK_WORK:
        return functools.partial(on_one_thread, _in_blocks)
    alone = functools.partial(on_one_thread, np.matmul)
    # Below these sizes OpenBLAS uses one thread anyway: the first for any numbers, the others for real ones.
    if work < 4096:
        return np.matmul
    if work < 9216 if 1 in (rows, columns) else work <= 1 << 18:
        return lambda a, b: alone(a, b) if a.dtype.kind == "c" else a @ b
    return alone


def _in_blocks(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    result = np.empty((*a.shape[:-1], b.shape[-1]), np.result_type(a, b))
    room = [*result.shape[:-2], *(size // _BLOCK_SIDE for size in result.shape[-2:])]
    counts, work = [1] * result.ndim, result.size * a.shape[-1]
    for rank, axis in enumerate(sorted(range(result.ndim), key=lambda axis: -room[axis])):
        counts[axis] = max(1, min(room[axis], work // (_LONG_WORK if rank else _BLOCK_WORK)))
        work //= counts[axis]

    def compute(block: tuple[int, ...]) -> None:
        *batch, rows, columns = (
            slice(size * at // count, size * (at + 1) // count) for size, at, count in zip(result.shape, block, counts)
        )
        np.matmul(a[*batch, rows], b[*batch, :, columns], result[*batch, rows, columns])

    _share(compute, list(np.ndindex(*counts)))
    return result


def _share(compute: Callable[[Any], None], jobs: list[Any]) -> None:
    blocks, count = iter(jobs), len(jobs)
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while not failures and (block := next(blocks, None)) is not None:
                compute(block)
        except BaseException as error:  # Ctrl-C too, which stops the other threads.
            failures.append(error)

    cores = allowed_cores()
    helpers = []
    with contextlib.suppress(RuntimeError):  # No more threads can start, so the others do their share.
        for _ in range(0 if this_thread.alone else min(settings.threads or cores, count) - 1):
            helper = threading.Thread(target=contextvars.copy_context().run, args=(work,), name="headrace product")
            helper.start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures.pop()


def _in_child() -> None:
    _users.clear()
    _leave(None)


forks.register(in_child=_in_child)
