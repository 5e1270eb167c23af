"""Debug information for one kernel, as LLVM metadata: its source line, and its arrays with their shapes."""

from __future__ import annotations

import os

import numpy as np

from headrace._src.prims.ir import Dims

_FLOATS = {"float16": "_Float16", "bfloat16": "__bf16", "float32": "float", "float64": "double"}  # As gdb knows them.
_ENCODINGS = {"b": "boolean", "i": "signed", "u": "unsigned"}


def quoted(text: str) -> str:
    """An LLVM string, in which no character of the user's is special."""
    return '"' + "".join(chr(x) if 32 <= x < 127 and x not in b'"\\' else f"\\{x:02X}" for x in os.fsencode(text)) + '"'


class Unit:
    """Numbers the metadata of one module, whose code all comes from one file."""

    def __init__(self, path: str) -> None:
        self._nodes: list[str] = []
        self._file = self._add(f"!DIFile(filename: {quoted(path)}, directory: {quoted(os.path.dirname(path))})")
        self._unit = self._add(
            f'distinct !DICompileUnit(language: DW_LANG_C99, file: {self._file}, producer: "headrace", '
            "emissionKind: FullDebug)"
        )

    def _add(self, node: str) -> str:
        self._nodes.append(node)
        return f"!{len(self._nodes) - 1}"

    def function(self, name: str, line: int) -> str:
        return self._add(
            f"distinct !DISubprogram(name: {quoted(name)}, scope: {self._file}, file: {self._file}, line: {line}, "
            f"scopeLine: {line}, type: !DISubroutineType(types: !{{null}}), flags: DIFlagPrototyped, "
            f"spFlags: DISPFlagDefinition, unit: {self._unit})"
        )

    def location(self, function: str, line: int) -> str:
        return self._add(f"!DILocation(line: {line}, scope: {function})")

    def label(self, function: str, name: str, line: int) -> str:
        return self._add(f"!DILabel(scope: {function}, name: {quoted(name)}, file: {self._file}, line: {line})")

    def variable(self, function: str, name: str, dtype: np.dtype, shape: Dims = (), argument: int = 0) -> str:
        """`argument` counts from 1, and is 0 for a local."""
        bits, encoding = 8 * dtype.itemsize, "float" if dtype.name in _FLOATS else _ENCODINGS[dtype.kind]
        kind = f'!DIBasicType(name: "{_FLOATS.get(dtype.name, dtype.name)}", size: {bits}, encoding: DW_ATE_{encoding})'
        if shape:
            axes = ", ".join(f"!DISubrange(count: {size})" for size in shape)
            kind = f"!DICompositeType(tag: DW_TAG_array_type, baseType: {kind}, elements: !{{{axes}}})"
        return self._add(
            f"!DILocalVariable(name: {quoted(name)}, arg: {argument}, scope: {function}, file: {self._file}, "
            f"type: {kind})"
        )

    def finish(self) -> list[str]:
        flags = [self._add('!{i32 2, !"Debug Info Version", i32 3}'), self._add('!{i32 7, !"Dwarf Version", i32 4}')]
        lists = [f"!llvm.dbg.cu = !{{{self._unit}}}", f"!llvm.module.flags = !{{{', '.join(flags)}}}"]
        return [*lists, *(f"!{number} = {node}" for number, node in enumerate(self._nodes))]
