"""Turns a plan into the table that the driver walks, and loads the kernels that it calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._src.backends.cpu import driver, jit, loops, perf_map, products, sequences
from headrace._src.backends.cpu.builder import Builder
from headrace._src.backends.cpu.position import Code
from headrace._src.backends.cpu.target import Target
from headrace._src.base.config import settings
from headrace._src.base.memory import address, aligned_bytes
from headrace._src.compiler.kernels import Kernel, Whole
from headrace._src.compiler.memory import Action, Buffer, Plan
from headrace._src.prims.ir import Value

ARENA, FIRST_ARGUMENT = 2, 3  # Slots. The table and the pool come first; -1 means an absolute address.
_TASK_CYCLES = 3000  # Less work than this is not worth handing to another core.
_TASKS_PER_THREAD = 8  # Spare tasks let the others make up for a thread that is held up.
_STEP_CYCLES = 20
_STRETCH_CYCLES = 300_000_000  # After so much work comes a jump, where the driver lets Ctrl-C in.


def generate(step: Kernel | Whole, target: Target) -> Code:
    if isinstance(step, Whole):
        return getattr(sequences, step.node.prim)(step, target, Builder())
    return (products if step.product else loops).generate(step, target)


def count_tasks(units: int, cycles: float, threads: int) -> int:
    """Into how many parts to split a kernel. Which thread does which part never changes a result."""
    tasks = min(units, int(cycles) // _TASK_CYCLES) if threads > 1 else 1
    if tasks <= threads:
        return tasks
    each = min(int(cycles) // (8 * _TASK_CYCLES * threads), _TASKS_PER_THREAD)
    return threads if each < 2 else units if units <= threads * _TASKS_PER_THREAD else threads * each


class Launch(NamedTuple):
    """The first word of an instruction that calls a kernel, and what the call is for."""

    code: int
    action: Action
    packs: bool


class Table:
    """`words` start with the plan's prologue, and the rest begins at `start`.

    Weights that are constant or `steady` are packed for their products in the prologue. `remembered`
    are the params that it reads. Any other param that a loop multiplies by is packed once in each run.
    """

    def __init__(self, plan: Plan, steady: Collection[Value], target: Target) -> None:
        self.target, self.arena_bytes = target, products.SCRATCH_BYTES + plan.arena_bytes
        self.remembered = {x for action in plan.prologue for x in action.buffers if x in steady}
        self.is_parallel = False
        self._steady = {*steady, *(x for action in plan.prologue for x in action.subject.writes)}
        self._kept: dict[Any, Any] = {}  # The code and arrays that the words point to.
        self._packings: dict[Any, Buffer] = {}
        self._copy = driver.library().address("copy")
        words: list[Any] = []
        places: dict[Action, int] = {}
        with jit.batch(target) as self._load:
            self._rarely = [word for action in plan.prologue for word in self._launch(action, generate)]
            self._always: list[Any] = []
            stretch = 0
            for action in plan.actions:
                if stretch > _STRETCH_CYCLES:
                    words += [driver.JUMP, action, 0, 0, _STEP_CYCLES, 0]
                    stretch = 0
                places[action] = len(words)
                words += (instruction := self._instruction(action))
                stretch += instruction[4] if instruction else 0
        self.start, shift = len(self._rarely), len(self._rarely) + len(self._always)
        self.checks = {at + shift: action for action, at in places.items() if _is_check(action)}

        def resolve(word: Any) -> int:
            if isinstance(word, jit.Library):
                return word.address("kernel")
            if type(word) is Launch:
                return word.code
            return places[word] + shift if isinstance(word, Action) else word

        everything = [*self._rarely, *self._always, *words, driver.END, 0, 0, 0, 0, 0]
        self.launches = {at: word for at, word in enumerate(everything) if type(word) is Launch}
        self.words = np.array(list(map(resolve, everything)), np.int64)

    def place(self, buffer: Buffer) -> tuple[int, int]:
        """A buffer's slot and offset."""
        if buffer.home is None:
            return ARENA, products.SCRATCH_BYTES + buffer.offset
        if isinstance(buffer.home, int):
            return FIRST_ARGUMENT + buffer.home, buffer.offset
        if id(buffer.home) not in self._kept:
            self._kept[id(buffer.home)] = buffer.home, np.require(buffer.home, requirements=["C", "A"])
        return -1, address(self._kept[id(buffer.home)][1]) + buffer.offset

    def _instruction(self, action: Action) -> list[Any]:
        subject, buffers = action.subject, list(action.buffers.values())
        if action.kind == "label":
            return []
        if action.kind == "jump":
            code = driver.JUMP_UNLESS if buffers else driver.JUMP
            return [code, subject, action.unless, 0, _STEP_CYCLES, *self._operands(buffers)]
        if action.kind == "copy":
            return self._call(self._copy, buffers[0].nbytes, buffers[0].nbytes / 16, buffers, action)
        if _is_check(action):
            return [driver.CHECK, 0, subject.operands[0].size, 0, _STEP_CYCLES, *self._operands(buffers[:1])]
        if subject.isolated:
            return self._launch_isolated(action)
        packed = self._prepack(action) if isinstance(subject, Kernel) and subject.product else None
        return self._launch(action, products.generate_prepacked if packed else generate, packed)

    def _operands(self, buffers: Sequence[Buffer]) -> list[int]:
        assert len(buffers) <= driver.MAX_ARGUMENTS
        return [len(buffers), *(word for buffer in buffers for word in self.place(buffer))]

    def _call(
        self, kernel: Any, units: int, cycles: float, buffers: Sequence[Buffer], action: Action, packs: bool = False
    ) -> list[Any]:
        alone = action.kind == "run" and action.subject.isolated  # A breakpoint is then hit once, under Python's stack.
        tasks = count_tasks(units, cycles, 1 if alone else self.target.threads)
        self.is_parallel |= tasks > 1
        code = driver.PARALLEL if tasks > 1 else driver.SERIAL
        return [Launch(code, action, packs), kernel, units, tasks, int(cycles) + _STEP_CYCLES, *self._operands(buffers)]

    def _launch(self, action: Action, write: Callable[[Any, Target], Code], packed: Buffer | None = None) -> list[Any]:
        """The instruction that runs `write`'s code for the action's kernel."""
        step, shifts = action.subject.rebased() if isinstance(action.subject, Kernel) else (action.subject, {})
        description, values = step.describe()

        def text() -> tuple[str, Any]:
            code = write(step, self.target)
            return code.text, (code.units, code.cycles, list(map([*values, products.PACKED].index, code.arguments)))

        packs = write is products.generate_packing
        library = self._library(f"{write.__name__} {description}", text, action, packs)
        units, cycles, order = library.facts
        buffers: list[Any] = [*(_shifted(action.buffers[x], shifts.get(x, 0)) for x in values), packed]
        return self._call(library, units, cycles, [buffers[at] for at in order], action, packs)

    def _launch_isolated(self, action: Action) -> list[Any]:
        from headrace._src.backends.cpu import debug_kernels

        code = debug_kernels.generate(action.subject, self.target)
        library = self._library(code.text, lambda: (code.text, None), action)  # Its text names the op and the line.
        return self._call(library, code.units, code.cycles, [action.buffers[x] for x in code.arguments], action)

    def _library(self, description: str, text: Any, action: Action, packs: bool = False) -> jit.Library:
        """For perf, ops that would share a kernel each get their own, so that its name is theirs alone."""
        named = "perf" in settings.configurations
        name = "packing for " * packs + perf_map.label(action.subject.all_origins) if named else ""
        library = self._load(description, text, name)
        self._kept[library] = library
        return library

    def _prepack(self, action: Action) -> Buffer | None:
        """Arranges for a product's weights to be packed ahead of time, if they can be, and says where."""
        kernel = action.subject
        weights = kernel.product.b.data
        steady = weights.prim == "const" or weights in self._steady
        in_loop = kernel.stores[0].target.block.is_loop
        if not steady and not (in_loop and weights.prim == "param" and weights.block.parent is None):
            return None
        layout, nbytes = products.packing(kernel, self.target)
        if nbytes and (weights, layout) not in self._packings:
            if steady:
                buffer = Buffer(nbytes, aligned_bytes(nbytes))
                self.remembered |= {weights} if weights.prim == "param" else set()
            else:
                buffer = Buffer(nbytes, offset=self.arena_bytes - products.SCRATCH_BYTES)
                self.arena_bytes += nbytes
            (self._rarely if steady else self._always).extend(self._launch(action, products.generate_packing, buffer))
            self._packings[weights, layout] = buffer
        return self._packings.get((weights, layout))


def _shifted(buffer: Buffer, nbytes: int) -> Buffer:
    return Buffer(buffer.nbytes, buffer.home, buffer.offset + nbytes)


def _is_check(action: Action) -> bool:
    return isinstance(action.subject, Whole) and action.subject.node.prim == "check"
