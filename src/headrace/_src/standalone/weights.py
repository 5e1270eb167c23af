"""Does a model's work on constants at build time, as far as the results may be stored, and stores each once."""

from __future__ import annotations

import collections
import ctypes
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.backends.cpu import assembler, jit, products
from headrace._src.backends.cpu.position import Code
from headrace._src.backends.cpu.target import Target, host
from headrace._src.base.memory import ALIGNMENT, address, aligned_bytes
from headrace._src.compiler.inline import fuse
from headrace._src.compiler.kernels import Body, Kernel, Whole
from headrace._src.compiler.memory import Action, Buffer, Plan, plan
from headrace._src.prims.ir import Block, Value

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


def _steps(body: Body) -> Iterator[Kernel | Whole]:
    for step in body.steps:
        yield step
        for inner in getattr(step, "bodies", ()):
            yield from _steps(inner)


def _run_here(jobs: Sequence[tuple[Code, dict[Any, Buffer]]]) -> None:
    """Runs kernels in order, on this machine, whichever processor's layout they were written for."""
    with jit.batch(host()) as load:
        libraries = [load(code.text, lambda code=code: (code.text, None)) for code, _ in jobs]  # type: ignore[misc]
    scratch = aligned_bytes(products.SCRATCH_BYTES)
    for library, (code, buffers) in zip(libraries, jobs):
        scratch[:] = 0  # Packing copies some of it as padding, and a build should always give the same bytes.
        arrays = [np.require(buffers[x].home, requirements=["C", "A"]) for x in code.arguments]
        pointers = np.array(list(map(address, arrays)), np.uintp)
        _KERNEL(library.address("kernel"))(address(pointers), 0, code.units, address(scratch))


class Prepared:
    """A plan whose prologue has been run. `packed` has the panels for each product whose weights were packed.

    `growth` is how many bytes that added to the weights, and is at most `spare`.
    """

    def __init__(self, block: Block, overwrites: dict[int, Value], target: Target, spare: float) -> None:
        body = fuse(block, overwrites)
        self.growth, self._spare, self._target = 0, spare, target
        self._readers = collections.Counter(x for step in _steps(body) for x in step.reads)
        self.plan: Plan = plan(body, overwrites, keeps=self._may_store)
        self.packed: dict[Action, Buffer] = {}
        jobs = [(assembler.generate(action.subject, host()), action.buffers) for action in self.plan.prologue]
        _run_here(jobs + self._pack())

    def _afford(self, growth: int) -> bool:
        if self.growth + growth > self._spare:
            return False
        self.growth += growth
        return True

    def _may_store(self, kernel: Kernel) -> bool:
        """What a kernel makes replaces the constants that it is the last to read."""
        dropped = sum(x.nbytes for x in kernel.reads if self._readers[x] == 1)
        made, read = sum(x.nbytes for x in kernel.writes), sum(x.nbytes for x in kernel.reads)
        if made > 4 * read or not self._afford(made - dropped):
            return False
        self._readers.subtract(kernel.reads)
        return True

    def _pack(self) -> list[tuple[Code, dict[Any, Buffer]]]:
        """Packs first the weights that grow least. The others are packed by their kernels, at each run."""
        layouts: dict[Value, dict[Any, list[Action]]] = collections.defaultdict(dict)
        others: set[int] = set()
        for action in self.plan.actions:
            kernel, weights = action.subject, None
            if action.kind == "run" and isinstance(kernel, Kernel) and kernel.product:
                weights, layout = kernel.product.b.data, products.packing(kernel, self._target)
                alone = sum(load.data is weights for load in kernel.loads) == 1
                if layout[1] and alone and isinstance(action.buffers[weights].home, np.ndarray):
                    layouts[weights].setdefault(layout, []).append(action)
                else:
                    weights = None
            others.update(id(buffer.home) for x, buffer in action.buffers.items() if x is not weights)

        def growth(weights: Value) -> int:
            home = next(iter(layouts[weights].values()))[0].buffers[weights].home
            return sum(nbytes for _, nbytes in layouts[weights]) - weights.nbytes * (id(home) not in others)

        jobs = []
        for weights in sorted(layouts, key=lambda x: growth(x) / x.nbytes):
            for (_, nbytes), actions in layouts[weights].items() if self._afford(growth(weights)) else ():
                panels = Buffer(nbytes, aligned_bytes(nbytes))
                panels.home[:] = 0
                self.packed.update(dict.fromkeys(actions, panels))
                code = products.generate_packing(actions[0].subject, self._target)
                jobs.append((code, {**actions[0].buffers, products.PACKED: panels}))
        return jobs


class Store:
    """The read-only bytes of a model. Equal arrays share a place."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, np.ndarray]] = []
        self.size = 0
        self._by_identity: dict[int, tuple[np.ndarray, int]] = {}
        self._by_content: dict[bytes, int] = {}

    def place(self, array: np.ndarray) -> int:
        if id(array) not in self._by_identity:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            digest = hashlib.sha256(data.data).digest()
            if digest not in self._by_content:
                self.size += -self.size % (ALIGNMENT if data.size >= ALIGNMENT else 8)
                self._by_content[digest] = self.size
                self.pieces.append((self.size, data))
                self.size += data.size
            self._by_identity[id(array)] = array, self._by_content[digest]
        return self._by_identity[id(array)][1]
