"""Tensor bundles, which hold a checkpoint's values: `PREFIX.index` and `PREFIX.data-00000-of-00001`.

write_bundle(prefix, [Item("w", array, dtypes.float32)])
reader = open_checkpoint(prefix)
reader.dtypes["w"], reader.shapes["w"], reader.read("w")
"""

from __future__ import annotations

import contextlib
import glob
import math
import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import extend

from headrace._src.base import dtypes, errors, files
from headrace._src.base.dtypes import DType
from headrace._src.base.memory import aligned_empty
from headrace._src.protos import checkpoint as messages
from headrace._src.protos.tensor import array_from_proto, array_to_proto, shape_to_proto
from headrace._src.storage import slices
from headrace._src.storage.replacing import discard, replace_file, temporary_name
from headrace._src.storage.sorted_table import encode_table, read_table, read_varint, varint
from headrace._src.storage.tfrecord import masked

_PIECE = 1 << 19  # Small enough to stay in the cache between its checksum and its copy.
_VERSION = 1


class Item(NamedTuple):
    """A tensor to save. With `spec`, like "10 4 0,5:-", it is one part of the tensor called `name`."""

    name: str
    array: np.ndarray
    dtype: DType
    spec: str = ""


def data_path(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{count:05d}"


def _key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _lengths_checksum(lengths: Sequence[int]) -> int:
    return extend(0, b"".join(size.to_bytes(8 if size >> 32 else 4, "little") for size in lengths))


def _write_array(file: Any, array: np.ndarray) -> int:
    """Returns the checksum. Strings are all their lengths, a checksum of those, and then their bytes."""
    pieces: Iterable[Any]
    if array.dtype.hasobject:
        strings = array.ravel().tolist()
        lengths = list(map(len, strings))
        file.write(b"".join(map(varint, lengths)))
        crc = _lengths_checksum(lengths)
        pieces = [struct.pack("<I", masked(crc)), *strings]
    else:
        crc, data = 0, _bytes_of(array)
        pieces = (data[start : start + _PIECE] for start in range(0, data.size, _PIECE))
    for piece in pieces:
        crc = extend(crc, piece)
        file.write(piece)
    return crc


def bundle_files(prefix: str) -> list[str]:
    """The data files beside an index, with any that an interrupted save left."""
    own = re.compile(re.escape(os.path.basename(prefix)) + r"\.(data-\d+-of-\d+|(data|index)\.tempstate\w+)")
    return [path for path in files.glob(glob.escape(prefix) + ".*") if own.fullmatch(os.path.basename(path))]


def _publish(prefix: str, shards: Sequence[str], entries: dict[bytes, Any]) -> None:
    """Moves finished data files into place. The index goes last, since it is what makes them a checkpoint."""
    table = {key: entry.SerializeToString() for key, entry in entries.items()}

    def write_index(count: int) -> None:
        header = messages.BundleHeaderProto(num_shards=count, version={"producer": _VERSION})
        replace_file(f"{prefix}.index", encode_table({b"": header.SerializeToString(), **table}))

    count = len(shards)
    try:
        in_use = BundleReader(prefix).shard_count == count
    except errors.OpError:
        in_use = False
    if in_use:
        # The old index needs the names that the new data will take, and two files cannot be replaced at
        # once. So first switch to an index that finds the new data under the names for one more shard.
        for number, shard in enumerate(shards):
            interim = data_path(prefix, number, count + 1)
            discard(interim)
            try:
                os.link(shard, interim)
            except OSError:
                files.copy(shard, interim)
        write_index(count + 1)
    for number, shard in enumerate(shards):
        files.rename(shard, data_path(prefix, number, count), overwrite=True)
    write_index(count)
    for path in bundle_files(prefix):
        if re.search(r"-of-\d+$", path) and not path.endswith(f"-of-{count:05d}"):
            discard(path)


def _add_entry(entries: dict[bytes, Any], key: bytes, entry: Any) -> None:
    known = entries.setdefault(key, entry)
    if known is entry:
        return
    if not (known.slices and entry.slices):
        raise errors.InvalidArgumentError.of(f"Adding duplicate key: {key.decode(errors='replace')}")
    if (known.dtype, known.shape) != (entry.dtype, entry.shape):
        raise errors.InvalidArgumentError.of(f"The slices of {key.decode(errors='replace')} differ in dtype or shape.")
    known.slices.extend(entry.slices)


def write_bundle(prefix: Any, items: Iterable[Item]) -> None:
    """Saves the items. Until it has finished, whatever was saved at `prefix` before still opens."""
    prefix = os.fsdecode(prefix)
    files.makedirs(os.path.dirname(prefix))
    entries: dict[bytes, Any] = {}
    with temporary_name(f"{prefix}.data") as temporary:
        with files.translated(prefix), files.open_binary(temporary, "wb") as file:
            for name, array, dtype, spec in items:
                if not name or not dtype.is_numpy_compatible:
                    raise errors.InvalidArgumentError.of(f"Cannot save a {dtype.name} tensor named {name!r}.")
                key, kind = _key(name), dtype.as_datatype_enum
                shape, extents = slices.parse(spec) if spec else (array.shape, ())
                if spec and slices.shape_of(extents, shape) != array.shape:
                    raise errors.InvalidArgumentError.of(f"The slice {spec!r} does not fit {name}: {array.shape}.")
                if any(length != -1 for _, length in extents):
                    whole = {"dtype": kind, "shape": shape_to_proto(shape), "slices": [slices.to_fields(extents)]}
                    _add_entry(entries, key, messages.BundleEntryProto(**whole))
                    key = slices.key(key, extents)
                entry = messages.BundleEntryProto(dtype=kind, shape=shape_to_proto(array.shape), offset=file.tell())
                _add_entry(entries, key, entry)
                entry.crc32c = masked(_write_array(file, array))
                entry.size = file.tell() - entry.offset
        _publish(prefix, [temporary], entries)


def merge_bundles(prefixes: Sequence[str], destination: str) -> None:
    """Makes one bundle of several, whose data files become its shards."""
    entries: dict[bytes, Any] = {}
    shards: list[str] = []
    for reader in map(BundleReader, prefixes):
        for key, entry in reader.entries.items():
            entry.shard_id += 0 if entry.slices else len(shards)
            _add_entry(entries, key, entry)
        shards += [data_path(reader.prefix, number, reader.shard_count) for number in range(reader.shard_count)]
    if list(prefixes) != [destination]:
        files.makedirs(os.path.dirname(destination))
        _publish(destination, shards, entries)
        for prefix in set(prefixes) - {destination}:
            discard(f"{prefix}.index")


def write_single_file(path: str, items: Iterable[Item]) -> None:
    """Saves the items in the format before bundles, which old graphs ask for."""
    listing, listed, table = messages.SavedTensorSlices(meta={"versions": {"producer": _VERSION}}), {}, {}
    for name, array, dtype, spec in items:
        shape, extents = slices.parse(spec) if spec else (array.shape, ((0, -1),) * array.ndim)
        if slices.shape_of(extents, shape) != array.shape:
            raise errors.InvalidArgumentError.of(f"The slice {spec!r} does not fit {name}: {array.shape}.")
        if name not in listed:
            listed[name] = listing.meta.tensor.add(name=name, shape=shape_to_proto(shape), type=int(dtype))
        part = listed[name].slice.add(**slices.to_fields(extents))
        values = {"name": name, "slice": part, "data": array_to_proto(array, dtype, listed=True)}
        table[slices.key(_key(name), extents)] = messages.SavedTensorSlices(data=values).SerializeToString()
    replace_file(path, encode_table({b"": listing.SerializeToString(), **table}))


class Reader:
    """The tensors of a checkpoint. `dtypes` and `shapes` list them by name; a dtype we lack is None."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.dtypes: dict[str, Any] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._parts: dict[str, list[slices.Extents]] = {}

    def _damaged(self, problem: str) -> errors.OpError:
        return errors.DataLossError.of(f"The checkpoint {self.prefix} is damaged: {problem}.")

    def _parse(self, kind: Any, data: bytes) -> Any:
        try:
            return kind.FromString(data)
        except DecodeError:
            raise self._damaged(f"a {kind.__name__} cannot be parsed") from None

    def _list(self, name: str, dtype: int, shape: Any, parts: Iterable[Any]) -> None:
        self.shapes[name] = sizes = tuple(dim.size for dim in shape.dim)
        if min(sizes, default=0) < 0 or len(sizes) > 64 or math.prod(filter(None, sizes)) >> 58:
            raise self._damaged(f"{name} has the shape {list(sizes)}")
        try:
            self.dtypes[name] = dtypes.as_dtype(dtype)
        except TypeError:
            self.dtypes[name] = None
        self._parts.setdefault(name, []).extend(map(slices.from_proto, parts))

    def read(self, name: str, spec: str = "") -> np.ndarray:
        """Returns a new array: the tensor, or with `spec` a part of it."""
        if name not in self.shapes:
            raise errors.NotFoundError.of(f"Key {name} not found in checkpoint {self.prefix}")
        dtype, shape, label = self.dtypes[name], self.shapes[name], f"{name} in {self.prefix}"
        if dtype is None or not dtype.is_numpy_compatible:
            raise errors.UnimplementedError.of(f"Cannot read {label}: its dtype ({dtype!r}) is not supported.")
        whole = ((0, -1),) * len(shape)
        asked, wanted = slices.parse(spec) if spec else (shape, whole)
        if asked != shape:
            raise errors.InvalidArgumentError.of(f"The slice {spec!r} is not of the shape {list(shape)} of {label}.")
        if not self._parts[name] and not spec:
            return self._read_part(name, whole)
        self._check_size(name)
        stored = self._parts[name] or [whole]
        return slices.assemble(label, shape, dtype.numpy, wanted, stored, lambda part: self._read_part(name, part))

    def _check_size(self, name: str) -> None:
        """Raises unless the files are large enough for the parts that the tensor is said to have."""
        raise NotImplementedError

    def _read_part(self, name: str, part: slices.Extents) -> np.ndarray:
        raise NotImplementedError


class BundleReader(Reader):
    """Reads the index at once, and each tensor when it is asked for."""

    def __init__(self, prefix: Any) -> None:
        super().__init__(os.fsdecode(prefix))
        table = dict(read_table(f"{self.prefix}.index"))
        if b"" not in table:
            raise self._damaged("its index has no header")
        header = self._parse(messages.BundleHeaderProto, table.pop(b""))
        if header.endianness or header.version.min_consumer > _VERSION:
            raise errors.UnimplementedError.of(f"The checkpoint {self.prefix} is big-endian, or of a later version.")
        self.shard_count: int = header.num_shards
        self.entries = {key: self._parse(messages.BundleEntryProto, value) for key, value in table.items()}
        for key, entry in self.entries.items():
            if key[0]:  # The keys of slices start with a zero.
                self._list(key.decode(errors="surrogateescape"), entry.dtype, entry.shape, entry.slices)

    def _entry(self, name: str, part: slices.Extents) -> Any:
        entry = self.entries.get(slices.key(_key(name), part) if self._parts[name] else _key(name))
        dtype, shape = self.dtypes[name], slices.shape_of(part, self.shapes[name])
        if entry is None or (entry.dtype, tuple(dim.size for dim in entry.shape.dim)) != (int(dtype), shape):
            raise self._damaged(f"a slice of {name} is missing or is not what the index lists")
        count = math.prod(shape)
        if entry.size < count + 4 if dtype is dtypes.string else entry.size != count * dtype.size:
            raise self._damaged(f"{name} has {entry.size} bytes, which does not fit its shape {list(shape)}")
        return entry

    @contextlib.contextmanager
    def _open(self, name: str, entry: Any) -> Iterator[Any]:
        path = data_path(self.prefix, entry.shard_id, self.shard_count)
        with files.translated(path), files.open_binary(path) as file:
            length = file.seek(0, 2)
            if entry.offset < 0 or entry.offset + entry.size > length:
                end = entry.offset + entry.size
                raise errors.OutOfRangeError.of(f"{path} is cut short: it has {length} bytes, and {name} needs {end}.")
            file.seek(entry.offset)
            yield file

    def _check_size(self, name: str) -> None:
        for part in self._parts[name] or [((0, -1),) * len(self.shapes[name])]:
            with self._open(name, self._entry(name, part)):
                pass

    def _verify(self, name: str, entry: Any, crc: int) -> None:
        if masked(crc) != entry.crc32c:
            path = data_path(self.prefix, entry.shard_id, self.shard_count)
            raise errors.DataLossError.of(f"{path} is damaged: the checksum does not match for {name}.")

    def _read_part(self, name: str, part: slices.Extents) -> np.ndarray:
        entry, dtype, shape = self._entry(name, part), self.dtypes[name], slices.shape_of(part, self.shapes[name])
        with self._open(name, entry) as file:
            if dtype is dtypes.string:
                return self._strings(name, entry, file.read(entry.size), math.prod(shape)).reshape(shape)
            array = aligned_empty(shape, dtype.numpy, entry.size)
            data, crc = _bytes_of(array), 0
            for start in range(0, entry.size, _PIECE):
                piece = data[start : start + _PIECE]
                file.readinto(piece)
                crc = extend(crc, piece)
        self._verify(name, entry, crc)
        return array

    def _strings(self, name: str, entry: Any, data: bytes, count: int) -> np.ndarray:
        lengths, position = [], 0
        with contextlib.suppress(IndexError):
            for _ in range(count):
                length, position = read_varint(data, position)
                lengths.append(length)
        if len(lengths) < count or position + 4 + sum(lengths) != len(data):
            raise self._damaged(f"the strings of {name} do not match their lengths")
        self._verify(name, entry, extend(_lengths_checksum(lengths), data[position:]))
        ends = np.cumsum([position + 4, *lengths]).tolist()
        return np.array([data[start:end] for start, end in zip(ends, ends[1:])], object)

    def _scan(self, name: str, entry: Any, file: Any) -> None:
        buffer, crc = np.empty(_PIECE, np.uint8), 0
        for start in range(0, entry.size, _PIECE):
            piece = buffer[: entry.size - start]
            file.readinto(piece)
            crc = extend(crc, piece)
        self._verify(name, entry, crc)

    def verify(self, name: str) -> None:
        """Checks a numeric tensor without holding it."""
        for part in self._parts[name] or [((0, -1),) * len(self.shapes[name])]:
            entry = self._entry(name, part)
            with self._open(name, entry) as file:
                self._scan(name, entry, file)

    def is_sliced(self, name: str) -> bool:
        return bool(self._parts[name])

    def read_over(self, name: str, memory: Callable[[], np.ndarray]) -> None:
        """Checks a whole numeric tensor, and only then asks for a contiguous array and fills it."""
        entry = self._entry(name, ((0, -1),) * len(self.shapes[name]))
        with self._open(name, entry) as file:
            self._scan(name, entry, file)
            file.seek(entry.offset)
            file.readinto(_bytes_of(memory()))


class SingleFileReader(Reader):
    """The format before bundles: tables that hold the values themselves, as messages."""

    def __init__(self, pattern: str, paths: Sequence[str]) -> None:
        super().__init__(pattern)
        self._values: dict[bytes, bytes] = {}
        for path in paths:
            table = dict(read_table(path))
            try:
                listing = messages.SavedTensorSlices.FromString(table.pop(b""))
            except (KeyError, DecodeError):
                listing = None
            if listing is None or not listing.HasField("meta"):
                hint = f" Pass the prefix {path[:-6]!r}." * path.endswith(".index")
                raise errors.DataLossError.of(f"{path} is not a whole checkpoint.{hint}")
            for tensor in listing.meta.tensor:
                self._list(tensor.name, tensor.type, tensor.shape, tensor.slice)
            self._values.update(table)

    def _stored(self, name: str, part: slices.Extents) -> bytes:
        data = self._values.get(slices.key(_key(name), part), b"")
        if not data or len(data) < math.prod(slices.shape_of(part, self.shapes[name])):
            raise self._damaged(f"values of {name} are missing")
        return data

    def _check_size(self, name: str) -> None:
        for part in self._parts[name] or [((0, -1),) * len(self.shapes[name])]:
            self._stored(name, part)

    def _read_part(self, name: str, part: slices.Extents) -> np.ndarray:
        proto = self._parse(messages.SavedTensorSlices, self._stored(name, part)).data.data
        proto.dtype = int(self.dtypes[name])
        proto.tensor_shape.CopyFrom(shape_to_proto(slices.shape_of(part, self.shapes[name])))
        try:
            return array_from_proto(proto)
        except (ValueError, IndexError):
            raise self._damaged(f"the values of {name} do not fit its shape") from None


def open_checkpoint(prefix: Any) -> Reader:
    """Opens a bundle by its prefix, or an older checkpoint by its file's name or a pattern."""
    prefix = os.fsdecode(prefix)
    if files.exists(f"{prefix}.index"):
        return BundleReader(prefix)
    paths = [prefix] if files.exists(prefix) else files.glob(prefix)
    if not paths or files.isdir(prefix):
        raise errors.NotFoundError.of(f"Failed to find any matching files for the checkpoint {prefix}")
    return SingleFileReader(prefix, paths)
