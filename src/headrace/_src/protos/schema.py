"""Builds real protobuf classes from a compact schema, when the module that holds it is imported.

A schema maps each type's name to its members, separated by spaces. `Outer.Inner` is a nested type,
and comes after `Outer`. An enum is `Enum("A=0 B=1")`. A message's fields are written:

    size=1:int64              one value of a scalar, message or enum type
    dim=2:Dim*                repeated, and packed if it is numeric
    attr=5:string>AttrValue   a map
    kind.bytes_list=1:Bytes   a member of the oneof `kind`

A type's name is looked for in the message itself, then in those around it, then at the top.
"""

from __future__ import annotations

import copyreg
import importlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

_PACKAGE = "tensorflow"
_FIELD = re.compile(r"(?:(\w+)\.)?(\w+)=(\d+):(?:(\w+)>)?([\w.]+)(\*?)")
_Field = descriptor_pb2.FieldDescriptorProto
_POOL = descriptor_pool.DescriptorPool()  # Private, so that another package may define the same names.
_HOMES: dict[str, tuple[str, bool]] = {}  # For each type, its module and whether it is an enum.
_STANDARD = {"Any": any_pb2.DESCRIPTOR, "BoolValue": wrappers_pb2.DESCRIPTOR}  # Protobuf's own types.
for _file in _STANDARD.values():
    _POOL.AddSerializedFile(_file.serialized_pb)


class Enum(str):
    """Marks a schema's entry as an enum."""


def define(module: str, schema: Mapping[str, str]) -> dict[str, Any]:
    """Returns the top-level classes and enums by name. Modules whose types are used must be imported first."""
    _HOMES.update({name: (module, isinstance(members, Enum)) for name, members in schema.items()})
    file = descriptor_pb2.FileDescriptorProto(name=module, package=_PACKAGE, syntax="proto3")
    messages: dict[str, Any] = {}
    for name, members in schema.items():
        outer, _, own = name.rpartition(".")
        if isinstance(members, Enum):
            enum = (messages[outer] if outer else file).enum_type.add(name=own)
            for label, number in (member.split("=") for member in members.split()):
                enum.value.add(name=label, number=int(number))
            continue
        messages[name] = (messages[outer].nested_type if outer else file.message_type).add(name=own)
        for member in members.split():
            _add_field(file, messages[name], name, member)
    _POOL.AddSerializedFile(file.SerializeToString())
    built: dict[str, Any] = {}
    for name in messages:
        built[name] = kind = _message_class(name)
        kind.__module__, kind.__qualname__ = module, name
        kind.__doc__ = f"A protocol buffer message. Its fields are: {', '.join(x.name for x in messages[name].field)}."
        copyreg.pickle(kind, _reduce)
        outer, _, own = name.rpartition(".")
        if outer:
            setattr(built[outer], own, kind)
    for name in schema.keys() - messages.keys():
        built[name] = EnumTypeWrapper(_POOL.FindEnumTypeByName(f"{_PACKAGE}.{name}"))
    return {name: value for name, value in built.items() if "." not in name}


def lookup(module: str, types: Mapping[str, Any]) -> Callable[[str], Any]:
    """Returns a module's `__getattr__`, which gives its types and, as generated modules do, its enums' values."""
    names = dict(types)
    for kind in types.values():
        if isinstance(kind, EnumTypeWrapper):
            names.update(kind.items())

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return names[name]

    return find


def _add_field(file: Any, message: Any, scope: str, member: str) -> None:
    parsed = _FIELD.fullmatch(member)
    if parsed is None:
        raise ValueError(f"Cannot read the field {member!r} of {scope}.")
    oneof, name, number, key, kind, repeated = parsed.groups()
    label = _Field.LABEL_REPEATED if repeated or key else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if oneof:
        if oneof not in [declared.name for declared in message.oneof_decl]:
            message.oneof_decl.add(name=oneof)
        field.oneof_index = [declared.name for declared in message.oneof_decl].index(oneof)
    if key:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(file, entry, scope, f"key=1:{key}")
        _add_field(file, entry, scope, f"value=2:{kind}")
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{_PACKAGE}.{scope}.{entry.name}"
    elif kind[0].islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    elif kind in _STANDARD:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".google.protobuf.{kind}"
        if _STANDARD[kind].name not in file.dependency:
            file.dependency.append(_STANDARD[kind].name)
    else:
        while scope and f"{scope}.{kind}" not in _HOMES:
            scope = scope.rpartition(".")[0]
        full = f"{scope}.{kind}" if scope else kind
        home, is_enum = _HOMES[full]
        field.type, field.type_name = _Field.TYPE_ENUM if is_enum else _Field.TYPE_MESSAGE, f".{_PACKAGE}.{full}"
        if home != file.name and home not in file.dependency:
            file.dependency.append(home)


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{_PACKAGE}.{name}"))


def _reduce(message: Any) -> tuple[Any, ...]:
    kind = type(message)
    return _restore, (kind.__module__, kind.__qualname__, message.SerializeToString())


def _restore(module: str, name: str, serialized: bytes) -> Any:
    importlib.import_module(module)
    return _message_class(name).FromString(serialized)
