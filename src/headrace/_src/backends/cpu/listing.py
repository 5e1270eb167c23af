"""The LLVM text and the assembly of the kernels that a plan runs, with the origin of each line."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from headrace._src.backends.cpu import dwarf, jit, perf_map
from headrace._src.backends.cpu.assembler import Table
from headrace._src.backends.cpu.builder import SPANS
from headrace._src.backends.cpu.target import Target
from headrace._src.compiler.memory import Action, Plan
from headrace._src.compiler.text import Listing, main_origin
from headrace._src.prims.ir import Value

_RESULT = re.compile(r"  %v(\d+) = ")
_BOOKKEEPING = re.compile(r"\s*(\.(loc|file|cfi_\w+|type|size|globl|Ltmp\d+|Lfunc_\w+)\b|$)")


class Kernels(Table):
    """A table that keeps the text of each kernel that it loads."""

    def __init__(self, plan: Plan, steady: Collection[Value], target: Target) -> None:
        self._listed: list[tuple[str, Any, list[tuple[str, Any]]]] = []
        super().__init__(plan, steady, target)

    def _library(self, description: str, text: Any, action: Action, packs: bool = False) -> jit.Library:
        spans: list[tuple[int, int, Any]] = []
        token = SPANS.set(spans)
        try:
            written = text()
        finally:
            SPANS.reset(token)
        origins = {number: origin for first, last, origin in reversed(spans) for number in range(first, last + 1)}
        step, lines = action.subject, []
        for line in written[0].split("\n"):
            found = _RESULT.match(line)
            own = origins.get(int(found[1])) if found else None
            lines.append((line, own or main_origin(step) if line[:1] == " " else None))
        self._listed.append(("packing for " * packs + perf_map.label(step.all_origins), step, lines))
        return super()._library(description, lambda: written, action, packs)

    def llvm(self) -> Listing:
        for name, _, lines in self._listed:
            yield from [(f"; {name}", None), *lines, ("", None)]

    def assembly(self) -> Listing:
        """Each instruction's origin goes through LLVM as its line number."""
        for name, step, lines in self._listed:
            yield f"# {name}", None
            text = "\n".join(line for line, _ in lines) if step.isolated else _numbered(lines)
            code = jit.emit(jit.parse(text, self.target), self.target, assembly=True).decode()
            origin = main = main_origin(step)
            for line in code.split("\n"):
                if line.startswith("\t.section") and (".debug_" in line or "__DWARF" in line):
                    break
                if line.startswith("\t.loc\t") and not step.isolated and (number := int(line.split()[2])):
                    origin = lines[number - 1][1] or main
                if not _BOOKKEEPING.match(line):
                    yield line.expandtabs(), origin if re.match(r"\t\w", line) else None
            yield "", None


def _numbered(lines: list[tuple[str, Any]]) -> str:
    unit = dwarf.Unit("kernel")
    function = unit.function("kernel", 1)
    head, *rest = (
        f"{line}, !dbg {unit.location(function, number)}" if line[:1] == " " else line
        for number, (line, _) in enumerate(lines, 1)
    )
    return "\n".join([f"{head.removesuffix('{')}!dbg {function} {{", *rest, *unit.finish()])
