"""Ops that move the fields of any protocol buffer message to and from tensors."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors, files
from headrace._src.core.registry import DTypes, Strings, op

Array = np.ndarray
# The dtypes that hold each of protobuf's C++ types, by its number.
_HOLDERS = {
    1: "int32 int64", 2: "int64", 3: "uint32 uint64", 4: "uint64", 5: "float64", 6: "float32 float64", 7: "bool",
    8: "int32", 9: "string", 10: "string",
}  # fmt: skip


def _pools(source: bytes) -> list[Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message

    if source in (b"", b"local://"):
        for name in ("checkpoint", "config", "example", "graph", "saved_model", "summary"):
            importlib.import_module(f"headrace._src.protos.{name}")
        return [importlib.import_module("headrace._src.protos.schema")._POOL, descriptor_pool.Default()]
    data = source.removeprefix(b"bytes://") if source.startswith(b"bytes://") else files.read_bytes(source.decode())
    pool = descriptor_pool.DescriptorPool()
    try:
        for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
            pool.Add(file)
    except (message.DecodeError, TypeError) as error:
        raise ValueError(f"`descriptor_source` is not a valid FileDescriptorSet: {error}") from None
    return [pool]


def _class_of(descriptor: Any) -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(descriptor)


def _describe(message_type: str, source: bytes, names: Strings, types: Any) -> tuple[Any, list[Any]]:
    """Returns the message's class and the named fields, once their dtypes are checked."""
    for pool in _pools(source):
        try:
            descriptor = pool.FindMessageTypeByName(message_type)
            break
        except KeyError:
            continue
    else:
        raise ValueError(f"No descriptor found for message type {message_type}")
    if len(names) != len(types):
        raise ValueError(f"There are {len(names)} field names but {len(types)} types.")
    for name, dtype in zip(names, types):
        if name not in descriptor.fields_by_name:
            raise ValueError(f"Unknown field: {name} in message type {message_type}")
        if dtype.name not in _HOLDERS[descriptor.fields_by_name[name].cpp_type].split():
            raise ValueError(f"The field {name} of {message_type} cannot be held in {dtype.name}.")
    return _class_of(descriptor), [descriptor.fields_by_name[name] for name in names]


def _is_map(field: Any) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _is_repeated(field: Any) -> bool:
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED


def _values(field: Any, held: Any) -> list[Any]:
    if _is_map(field):
        held = [_class_of(field.message_type)(key=key, value=held[key]) for key in sorted(held)]
    items = held if _is_repeated(field) else [held]
    if field.message_type is not None:
        return [item.SerializeToString() for item in items]
    return [item.encode() if isinstance(item, str) else item for item in items]


def _decoded_shapes(bytes: Any, *, output_types: DTypes, **_: Any) -> list[Any]:
    if bytes.shape is None:
        return [None] * (1 + len(output_types))
    return [(*bytes.shape, len(output_types)), *[(*bytes.shape, None)] * len(output_types)]


@op("DecodeProtoV2(bytes: string) -> sizes: int32, values: *output_types", shape=_decoded_shapes, host=True,
    gradient=False)  # fmt: skip
def decode_proto(
    bytes: Array, *, message_type: str, field_names: Strings, output_types: DTypes,
    descriptor_source: bytes = b"local://", message_format: str = "binary", sanitize: bool = False,
) -> list[Array]:  # fmt: skip
    from google.protobuf import message, text_format

    if message_format not in ("binary", "text"):
        raise ValueError(f"`message_format` must be binary or text, but is {message_format!r}.")
    kind, fields = _describe(message_type, descriptor_source, field_names, output_types)
    try:
        parsed = [kind.FromString(x) if message_format == "binary" else text_format.Parse(x, kind())
                  for x in bytes.flat]  # fmt: skip
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise errors.DataLossError.of(f"Unable to parse a {message_type}: {error}") from None
    present = [dict(each.ListFields()) for each in parsed]
    sizes, outputs = np.zeros((len(parsed), len(fields)), np.int32), []
    for column, (field, dtype) in enumerate(zip(fields, output_types)):
        rows = [_values(field, held[field]) if field in held else [] for held in present]
        sizes[:, column] = list(map(len, rows))
        width = sizes[:, column].max(initial=1)
        plain = not _is_repeated(field) and field.message_type is None
        padding = _values(field, field.default_value) if plain else [b"" if dtype is dtypes.string else 0]
        padded = np.array([row + padding * (width - len(row)) for row in rows], dtype.numpy)
        outputs.append(padded.reshape(*bytes.shape, width))
    return [sizes.reshape(*bytes.shape, len(fields)), *outputs]


def _store(target: Any, field: Any, value: Any) -> None:
    if field.message_type is not None:
        value = _class_of(field.message_type).FromString(value)
    if _is_map(field):
        target.MergeFrom(type(target)(**{field.name: {value.key: value.value}}))
    else:
        target.MergeFrom(type(target)(**{field.name: [value] if _is_repeated(field) else value}))


@op("EncodeProto(sizes: int32, values: *Tinput_types) -> bytes: string", host=True, gradient=False,
    shape=lambda sizes, values, **_: sizes.shape and sizes.shape[:-1])  # fmt: skip
def encode_proto(
    sizes: Array, values: list[Array], *, field_names: Strings, message_type: str,
    descriptor_source: bytes = b"local://",
) -> Array:  # fmt: skip
    from google.protobuf import message

    kind, fields = _describe(message_type, descriptor_source, field_names, [dtypes.from_numpy(x.dtype) for x in values])
    batch = sizes.shape[:-1]
    if sizes.shape != (*batch, len(fields)) or any(x.ndim != sizes.ndim or x.shape[:-1] != batch for x in values):
        raise ValueError("`sizes` must have shape batch + [fields], and each of `values` batch + [repeats].")
    encoded = np.empty(batch, object)
    for index in np.ndindex(batch):
        target = kind()
        for field, count, column in zip(fields, sizes[index], values):
            if not 0 <= count <= column.shape[-1]:
                raise ValueError(f"The size {count} of {field.name} is outside [0, {column.shape[-1]}].")
            try:
                for value in column[index][:count].tolist():
                    _store(target, field, value)
            except message.DecodeError as error:
                raise ValueError(f"A value of {field.name} is not a message of its type: {error}") from None
        encoded[index] = target.SerializePartialToString(deterministic=True)
    return encoded
