"""Flatbuffer tables of the schema as dicts, and back.

An enumeration is its member's name, a vector a list, a union a pair of a table's name and its dict, and
`bytes` a view of the file. A vector, string, table or union that is absent is None.
"""

from __future__ import annotations

import functools
import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._src.lite.schema import ENUMS, TABLES, UNIONS, Field

if TYPE_CHECKING:
    import flatbuffers

Table = dict[str, Any]

_CODES = dict(i8="b", u8="B", u16="H", i32="i", u32="I", i64="q", u64="Q", f32="f", bool="?")
_SCALARS = {name: struct.Struct("<" + code) for name, code in _CODES.items()}
_BUILDER_NAMES = dict(
    i8="Int8", u8="Uint8", i32="Int32", u32="Uint32", i64="Int64", u64="Uint64", f32="Float32", bool="Bool"
)
_ALIGNMENT = 16  # Runtimes use a buffer's numbers where they lie.


def _default(field: Field) -> Any:
    if field.type in ENUMS:
        return field.default or ENUMS[field.type][0]
    if field.type in _SCALARS:
        return {"f32": float, "bool": bool}.get(field.type, int)(int(field.default or 0))
    return None


@functools.cache
def defaults(name: str) -> Table:
    """What each field of a table is when the file leaves it out. Do not change the result."""
    return {field.name: _default(field) for field in TABLES.get(name, ())}


class Reader:
    """Decodes tables, and raises ValueError for anything that points outside the file."""

    def __init__(self, data: bytes) -> None:
        self.data = memoryview(data)
        # Offsets may share a target, so a small file can describe an enormous tree. An honest one
        # spends at least a byte on each value.
        self.budget = 2 * len(data) + 4096

    def root(self, name: str) -> Table:
        """The table that the file starts by pointing to."""
        return self._table(name, self._follow(0))

    def span(self, start: int, size: int) -> memoryview:
        """A range of the file's bytes."""
        if start < 0 or start + size > len(self.data):
            raise ValueError(f"it refers to bytes {start} to {start + size} but has only {len(self.data)}")
        return self.data[start : start + size]

    def copy(self, view: bytes | memoryview) -> bytes:
        """Bytes of the file, counted against what it may describe."""
        self._spend(len(view))
        return bytes(view)

    def _spend(self, amount: int) -> None:
        self.budget -= amount
        if self.budget < 0:
            raise ValueError("it describes far more values than it has bytes")

    def _scalar(self, kind: str, at: int) -> Any:
        layout = _SCALARS[kind]
        return layout.unpack(self.span(at, layout.size))[0]

    def _follow(self, at: int) -> int:
        return at + int(self._scalar("u32", at))

    def _table(self, name: str, at: int) -> Table:
        layout = at - self._scalar("i32", at)
        fields = TABLES.get(name, ())
        count = min(max(self._scalar("u16", layout) - 4, 0) // 2, 32)
        offsets = struct.unpack(f"<{count}H", self.span(layout + 4, 2 * count))
        self._spend(8)
        table = dict(defaults(name))
        for field in fields:
            if field.slot >= count:
                break
            if not offsets[field.slot]:
                continue
            place = at + offsets[field.slot]
            if field.type not in UNIONS:
                table[field.name] = self._value(field.type, place)
            elif (tag := self._scalar("u8", place)) and field.slot + 1 < count and offsets[field.slot + 1]:
                members = UNIONS[field.type]
                member = members[tag] if tag < len(members) else f"{field.type} {tag}"
                table[field.name] = member, self._table(member, self._follow(at + offsets[field.slot + 1]))
        return table

    def _value(self, kind: str, at: int) -> Any:
        if kind in _SCALARS:
            return self._scalar(kind, at)
        if kind in ENUMS:
            number = self._scalar("u8", at)
            if number >= len(ENUMS[kind]):
                raise ValueError(f"{number} is not a known {kind}")
            return ENUMS[kind][number]
        at = self._follow(at)
        if kind not in ("str", "bytes") and kind[0] != "[":
            return self._table(kind, at)
        count, item = self._scalar("u32", at), kind[1:-1]
        if kind == "bytes":
            return self.span(at + 4, count)
        self._spend(count)
        if kind == "str":
            return str(self.span(at + 4, count), "utf-8", "replace")
        if item in _SCALARS:
            return list(struct.unpack(f"<{count}{_CODES[item]}", self.span(at + 4, count * _SCALARS[item].size)))
        self.span(at + 4, 4 * count)
        return [self._table(item, self._follow(at + 4 + 4 * index)) for index in range(count)]


def encode(name: str, table: Table, identifier: bytes) -> bytes:
    """A whole flatbuffer whose root is `table`."""
    import flatbuffers

    builder = flatbuffers.Builder(1024)
    builder.Finish(_write_table(builder, name, table), identifier)
    return bytes(builder.Output())


def _write_table(builder: flatbuffers.Builder, name: str, table: Table) -> int:
    fields = TABLES.get(name, [])
    if unknown := table.keys() - defaults(name).keys():
        raise ValueError(f"{name} has no field {sorted(unknown)}; its fields are {list(defaults(name))}.")
    present = [(field, table[field.name]) for field in fields if table.get(field.name) is not None]
    children = {
        field.name: _write_child(builder, field.type, value)
        for field, value in present
        if field.type not in _SCALARS and field.type not in ENUMS
    }
    builder.StartObject(fields[-1].slot + 2 if fields else 0)
    for field, value in present:
        if field.type in UNIONS:
            builder.PrependUint8Slot(field.slot, UNIONS[field.type].index(value[0]), 0)
            builder.PrependUOffsetTRelativeSlot(field.slot + 1, children[field.name], 0)
        elif field.type in ENUMS:
            members = ENUMS[field.type]
            builder.PrependInt8Slot(field.slot, members.index(value), members.index(_default(field)))
        elif field.type in _SCALARS:
            default = _default(field)
            getattr(builder, f"Prepend{_BUILDER_NAMES[field.type]}Slot")(field.slot, type(default)(value), default)
        else:
            builder.PrependUOffsetTRelativeSlot(field.slot, children[field.name], 0)
    return int(builder.EndObject())


def _write_child(builder: flatbuffers.Builder, kind: str, value: Any) -> int:
    item = kind[1:-1]
    if kind in UNIONS:
        return _write_table(builder, *value)
    if kind == "str":
        return int(builder.CreateString(value))
    if kind == "bytes":
        builder.Prep(_ALIGNMENT, len(value))
        return int(builder.CreateByteVector(bytes(value)))
    if kind[0] != "[":
        return _write_table(builder, kind, value)
    if item in _SCALARS:
        return int(builder.CreateNumpyVector(np.asarray(value, "<" + _CODES[item]).reshape(-1)))
    tables = [_write_table(builder, item, one) for one in value]
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return int(builder.EndVector())
