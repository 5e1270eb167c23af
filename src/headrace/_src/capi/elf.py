"""Reads what a 64-bit shared library needs and defines, without loading it."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

_SYMBOLS, _DYNAMIC, _DYNAMIC_SYMBOLS = 2, 6, 11  # Kinds of section.
_NEEDED, _SEARCH_PATHS = 1, (15, 29)  # Tags in the dynamic section.


class SharedLibrary:
    """Raises ValueError if the file is not one. With `symbols` false, only its dependencies are read."""

    def __init__(self, path: Path, symbols: bool = True) -> None:
        self.needed: list[str] = []
        self.folders: list[Path] = []  # Where it says to look for them.
        self.defined: set[str] = set()
        self.undefined: set[str] = set()
        try:
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if data[:6] != b"\x7fELF\x02\x01":
                    raise ValueError
                self._read(data, path.parent, symbols)
        except (ValueError, IndexError, OverflowError, struct.error):
            raise ValueError(f"{path} is not a 64-bit shared library, or is cut short.") from None

    def _read(self, data: mmap.mmap, origin: Path, symbols: bool) -> None:
        start, size, count = struct.unpack_from("<Q10xHH", data, 40)
        sections = [struct.unpack_from("<4xI16xQQI", data, start + place * size) for place in range(count)]

        def text(table: int, offset: int) -> str:
            first = sections[table][1] + offset
            return data[first : data.find(b"\0", first)].decode(errors="surrogateescape")

        for kind, offset, length, strings in sections:
            if kind == _DYNAMIC:
                for tag, value in struct.iter_unpack("<qQ", data[offset : offset + length]):
                    if tag == _NEEDED:
                        self.needed.append(text(strings, value))
                    elif tag in _SEARCH_PATHS:
                        listed = text(strings, value).replace("${ORIGIN}", "$ORIGIN").split(":")
                        self.folders += [Path(each.replace("$ORIGIN", str(origin))) for each in listed]
            elif symbols and kind in (_SYMBOLS, _DYNAMIC_SYMBOLS):
                for name, home in struct.iter_unpack("<I2xH16x", data[offset : offset + length]):
                    (self.defined if home else self.undefined).add(text(strings, name))
