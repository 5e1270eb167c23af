"""A traced program compiled for the CPU. One native call runs all of it."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from headrace._src.backends.cpu import driver
from headrace._src.backends.cpu.assembler import ARENA, Table
from headrace._src.backends.cpu.target import host
from headrace._src.base import deadlines
from headrace._src.base.config import this_thread
from headrace._src.base.memory import address, aligned_bytes
from headrace._src.compiler.inline import fuse
from headrace._src.compiler.memory import Action, plan
from headrace._src.prims.ir import NUMPY_FORMS, Block, Value


class CheckFailed(Exception):
    """`error` is what the interpreter would have raised, and `origin` the op that the check belongs to."""

    def __init__(self, error: Exception, origin: Any) -> None:
        self.error, self.origin = error, origin


class _Memory(threading.local):
    """A thread runs one program at a time, so all its programs share an arena. Scratch comes first."""

    arena = np.empty(0, np.uint8)


_memory = _Memory()
_builtin_arena = functools.cache(aligned_bytes)  # Built-ins hold the GIL, so all threads can share these.


class Program:
    """Called with contiguous arrays: the params, then room for each result that overwrites none.

    Work on constants and `steady` params alone, such as packing weights, is done only by a call that
    says that one of `table.remembered` has changed. The first call must say so.
    """

    def __init__(self, block: Block, overwrites: dict[int, Value], steady: Collection[Value] = ()) -> None:
        self.plan = plan(fuse(block, overwrites), overwrites, steady)
        self.table = Table(self.plan, steady, host())
        self._pool = driver.pool(self.table.target.threads if self.table.is_parallel else 1)
        self._alone, self._run = driver.pool(1), driver.entry()

    def __call__(self, arrays: Sequence[np.ndarray], changed: bool = False) -> None:
        table, arena = self.table, _memory.arena
        if len(arena) < table.arena_bytes:
            arena = _memory.arena = aligned_bytes(table.arena_bytes)
        slots = (table.words, self._alone if table.is_parallel and this_thread.alone else self._pool, arena, *arrays)
        status = self._run(slots, 0 if changed else table.start)
        if status:
            self._carry_on(slots, status)

    def as_builtin(self, result: Value, general: Callable[..., Any]) -> Callable[..., np.ndarray]:
        """For a small program with one result and no check or loop. `general` is called for strided inputs."""
        slots = self.table.words, self._pool, _builtin_arena(1 << self.table.arena_bytes.bit_length())
        return driver.builtin_maker()((*slots, np.empty, result.shape, result.dtype, general, self))

    def _carry_on(self, slots: tuple[np.ndarray, ...], status: int) -> None:
        # Python runs signal handlers between the calls, and one might run another program.
        _memory.arena = _Memory.arena
        try:
            while status > 0:
                deadlines.check()
                status = self._run(slots, status - 1)
            if status:
                raise self._failure(self.table.checks[-1 - status], slots)
        finally:
            _memory.arena = slots[ARENA]

    def _failure(self, action: Action, slots: tuple[np.ndarray, ...]) -> CheckFailed:
        node, arrays = action.subject.node, []
        for operand in node.operands:
            slot, offset = self.table.place(action.buffers[operand])
            data = ctypes.string_at(offset + (address(slots[slot]) if slot >= 0 else 0), operand.nbytes)
            arrays.append(np.frombuffer(data, operand.dtype).reshape(operand.shape))
        try:
            NUMPY_FORMS["check"](*arrays, **node.params)
        except Exception as error:
            return CheckFailed(error, node.origin)
        raise AssertionError("A check failed in native code but not in NumPy.")
