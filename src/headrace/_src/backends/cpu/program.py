"""Compiles a traced program for the CPU, and runs it in one native call."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from headrace._src.backends.cpu import driver, jit, loops, products, sequences
from headrace._src.backends.cpu.position import Code
from headrace._src.backends.cpu.target import Target, host
from headrace._src.base.memory import address, aligned_bytes
from headrace._src.compiler.inline import fuse
from headrace._src.compiler.kernels import Kernel, Whole
from headrace._src.compiler.memory import Action, Buffer, plan
from headrace._src.prims.ir import NUMPY_FORMS, Block, Value

_TASK_CYCLES = 3000  # Less work than this is not worth handing to another core.
_TASKS_PER_THREAD = 8  # Spare tasks let the others make up for a thread that is held up.
_ARENA, _FIRST_ARGUMENT = 2, 3


class CheckFailed(Exception):
    """`error` is what the interpreter would have raised, and `origin` the op that the check belongs to."""

    def __init__(self, error: Exception, origin: Any) -> None:
        self.error, self.origin = error, origin


class _Memory(threading.local):
    """A thread runs one program at a time, so all its programs share an arena. Scratch comes first."""

    arena = np.empty(0, np.uint8)


_memory = _Memory()
_builtin_arena = functools.cache(aligned_bytes)  # Built-ins hold the GIL, so all threads can share these.


def generate(step: Kernel | Whole, target: Target) -> Code:
    if isinstance(step, Whole):
        return getattr(sequences, step.node.prim)(step, target)
    return (products if step.product else loops).generate(step, target)


class Program:
    """Called with contiguous arrays: the params, then room for each result that overwrites none.

    Work on constants and `steady` params alone, such as packing weights, is done only by a call that
    says that one of `remembered` has changed. Any other param that a loop multiplies by is packed once
    in each call.
    """

    def __init__(self, block: Block, overwrites: dict[int, Value], steady: Collection[Value] = ()) -> None:
        self.target = host()
        self.prologue, self.actions, arena_bytes = plan(fuse(block, overwrites), overwrites, steady)
        self._steady = {*steady, *(x for action in self.prologue for x in action.subject.writes)}
        self.arena_bytes = products.SCRATCH_BYTES + arena_bytes
        self.remembered = {x for action in self.prologue for x in action.buffers if x in steady}
        self._kept: dict[Any, Any] = {}  # The code and arrays that the table points to.
        self._packings: dict[Any, Buffer] = {}
        self._parallel = False
        self._assemble()
        self._pool = driver.pool(self.target.threads if self._parallel else 1)
        self._run = driver.entry()

    def __call__(self, arrays: Sequence[np.ndarray], changed: bool = False) -> None:
        arena = _memory.arena
        if len(arena) < self.arena_bytes:
            arena = _memory.arena = aligned_bytes(self.arena_bytes)
        slots = (self._table, self._pool, arena, *arrays)
        status = self._run(slots, 0 if changed else self._start)
        if status:
            self._carry_on(slots, status)

    def as_builtin(self, result: Value, general: Callable[..., Any]) -> Callable[..., np.ndarray]:
        """For a small program with one result and no check or loop. `general` is called for strided inputs."""
        arena = _builtin_arena(1 << self.arena_bytes.bit_length())
        return driver.builtin_maker()(
            (self._table, self._pool, arena, np.empty, result.shape, result.dtype, general, self)
        )

    def _carry_on(self, slots: tuple[np.ndarray, ...], status: int) -> None:
        # Python runs signal handlers between the calls, and one might run another program.
        _memory.arena = _Memory.arena
        try:
            while status > 0:
                status = self._run(slots, status - 1)
            if status:
                raise self._failure(self._checks[-1 - status], slots)
        finally:
            _memory.arena = slots[_ARENA]

    def _failure(self, action: Action, slots: tuple[np.ndarray, ...]) -> CheckFailed:
        node, arrays = action.subject.node, []
        for operand in node.operands:
            slot, offset = self._place(action.buffers[operand])
            data = ctypes.string_at(offset + (address(slots[slot]) if slot >= 0 else 0), operand.nbytes)
            arrays.append(np.frombuffer(data, operand.dtype).reshape(operand.shape))
        try:
            NUMPY_FORMS["check"](*arrays, **node.params)
        except Exception as error:
            return CheckFailed(error, node.origin)
        raise AssertionError("A check failed in native code but not in NumPy.")

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        if buffer.home is None:
            return _ARENA, products.SCRATCH_BYTES + buffer.offset
        if isinstance(buffer.home, int):
            return _FIRST_ARGUMENT + buffer.home, 0
        if id(buffer.home) not in self._kept:
            self._kept[id(buffer.home)] = np.require(buffer.home, requirements=["C", "A"])
        return -1, address(self._kept[id(buffer.home)])

    def _call(self, kernel: int, units: int, cycles: float) -> list[int]:
        threads = self.target.threads
        tasks = min(units, int(cycles) // _TASK_CYCLES)
        if tasks > threads:
            tasks = threads * max(
                1, min(tasks // threads, int(cycles) // (8 * _TASK_CYCLES * threads), _TASKS_PER_THREAD)
            )
            tasks = units if units <= threads * _TASKS_PER_THREAD and tasks > threads else tasks
        parallel = tasks > 1 and threads > 1
        self._parallel |= parallel
        return [driver.PARALLEL if parallel else driver.SERIAL, kernel, units, tasks, int(cycles) + 20]

    def _operands(self, buffers: Sequence[Buffer]) -> list[int]:
        assert len(buffers) <= driver.MAX_ARGUMENTS
        return [len(buffers), *(word for buffer in buffers for word in self._place(buffer))]

    def _launch(self, action: Action, write: Callable[[Any, Target], Code], packed: Buffer | None = None) -> list[int]:
        """The instruction that runs `write`'s code for the action's kernel."""
        description, values = action.subject.describe()

        def text() -> tuple[str, Any]:
            code = write(action.subject, self.target)
            return code.text, (code.units, code.cycles, list(map([*values, products.PACKED].index, code.arguments)))

        library = jit.load(f"{write.__name__} {description}", text, self.target)
        self._kept[library] = library
        units, cycles, order = library.facts
        buffers: list[Any] = [*(action.buffers[value] for value in values), packed]
        return self._call(library.address("kernel"), units, cycles) + self._operands([buffers[at] for at in order])

    def _prepack(self, action: Action, rarely: list[Any], always: list[Any]) -> Buffer | None:
        """Adds the packing of a product's weights to one of the two prologues, and returns where they go."""
        kernel = action.subject
        weights = kernel.product.b.data
        steady = weights.prim == "const" or weights in self._steady
        in_loop = kernel.stores[0].target.block.is_loop
        if not steady and not (in_loop and weights.prim == "param" and weights.block.parent is None):
            return None
        layout, nbytes = products.packing(kernel, self.target)
        if nbytes and (weights, layout) not in self._packings:
            buffer = Buffer(
                nbytes, aligned_bytes(nbytes) if steady else None, self.arena_bytes - products.SCRATCH_BYTES
            )
            self.arena_bytes += 0 if steady else nbytes
            (rarely if steady else always).extend(self._launch(action, products.generate_packing, buffer))
            self._packings[weights, layout] = buffer
            self.remembered |= {weights} if steady and weights.prim == "param" else set()
        return self._packings.get((weights, layout))

    def _assemble(self) -> None:
        rarely = [word for action in self.prologue for word in self._launch(action, generate)]
        always: list[Any] = []
        words: list[Any] = []
        labels, checks = {}, {}
        for action in self.actions:
            subject, buffers = action.subject, list(action.buffers.values())
            if action.kind == "label":
                labels[action] = len(words)
            elif action.kind == "jump":
                words += [driver.JUMP_UNLESS if buffers else driver.JUMP, subject, action.unless, 0, 20]
                words += self._operands(buffers)
            elif action.kind == "copy":
                words += self._call(driver.library().address("copy"), buffers[0].nbytes, buffers[0].nbytes / 16)
                words += self._operands(buffers)
            elif isinstance(subject, Whole) and subject.node.prim == "check":
                checks[len(words)] = action
                words += [driver.CHECK, 0, subject.operands[0].size, 0, 20, *self._operands(buffers[:1])]
            elif getattr(subject, "product", None) and (packed := self._prepack(action, rarely, always)):
                words += self._launch(action, products.generate_prepacked, packed)
            else:
                words += self._launch(action, generate)
        self._start, shift = len(rarely), len(rarely) + len(always)
        self._checks = {at + shift: action for at, action in checks.items()}
        words = [labels[word] + shift if isinstance(word, Action) else word for word in words]
        self._table = np.array([*rarely, *always, *words, driver.END, 0, 0, 0, 0, 0], np.int64)
