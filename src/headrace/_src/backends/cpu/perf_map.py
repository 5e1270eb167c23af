"""Names compiled code for Linux perf, which looks for such names in /tmp/perf-PID.map."""

from __future__ import annotations

import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from headrace._src.base import forks
from headrace._src.base.source import user_frame

_MOST_OPS = 6
_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_SYMBOL_TABLE, _FUNCTION = 2, 2
_entries: list[str] = []


def label(origins: Sequence[Any]) -> str:
    """The ops in a kernel and the user's lines that made them, as in `MatMul+add+Relu model.py:12,13`."""
    ops = list(dict.fromkeys(origin[0] for origin in origins))
    names = [op.name or op.type for op in ops]
    lines: dict[str, set[int]] = {}
    for frame in filter(None, (user_frame(op.stack or ()) for op in ops)):
        lines.setdefault(os.path.basename(frame.file), set()).add(frame.line)
    places = [f"{file}:{','.join(map(str, sorted(numbers)))}" for file, numbers in lines.items()]
    shown = "+".join(names[:_MOST_OPS] + [f"{len(names) - _MOST_OPS} more"] * (len(names) > _MOST_OPS)) or "fill"
    return " ".join(" ".join([shown, *(places or ["(eager)"] * bool(ops))]).split())


def _functions(code: bytes) -> Iterator[tuple[str, int, int]]:
    """The name, offset and size of each function in a 64-bit ELF object."""
    (table,), (count,) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<H", code, 60)
    sections = list(_SECTION.iter_unpack(code[table : table + count * _SECTION.size]))
    _, _, _, _, start, size, link, *_ = next(section for section in sections if section[1] == _SYMBOL_TABLE)
    for name, kind, _, _, offset, length in _SYMBOL.iter_unpack(code[start : start + size]):
        if kind & 15 == _FUNCTION:
            at = sections[link][4] + name
            yield code[at : code.index(0, at)].decode(), offset, length


def announce(code: bytes, symbol: str, address: int, name: str) -> None:
    """`code` is an object file that was loaded with `symbol` at `address`. With no `name`, its own are used."""
    if code.startswith(b"\x7fELF"):
        functions = list(_functions(code))
        base = address - next(offset for own, offset, _ in functions if own == symbol)
        new = [f"{base + offset:x} {size:x} {name or f'headrace {own}'}\n" for own, offset, size in functions]
        _entries.extend(new)
        _append(new)


def _append(entries: list[str]) -> None:
    path = f"/tmp/perf-{os.getpid()}.map"  # Python may be adding its own functions to it.
    try:
        with open(path, "ab", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW, 0o600)) as file:
            file.write(os.fsencode("".join(entries)))
    except OSError as error:
        warnings.warn(f"perf will not know the names of kernels: {error}", stacklevel=1)


forks.register(in_child=lambda: _append(_entries) if _entries else None)
