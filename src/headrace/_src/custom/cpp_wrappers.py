"""Writes a C++ header with a typed function for each op, over the C API. Its fixed part is in wrappers.h."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace._src.base.dtypes import DType
from headrace._src.core.registry import REQUIRED, Arg, Attr, OpDef
from headrace._src.custom.wrappers import Wrapped, distinct
from headrace._src.standalone.header import c_string

_TENSOR = "::headrace::Tensor"
_TYPES = {"bool": "bool", "int": "int64_t", "float": "float", "DType": "TF_DataType"}
_PLAIN = tuple(_TYPES)
_TYPES |= {"str": "std::string", "bytes": "std::string", "Shape": "::headrace::Shape", "Array": _TENSOR}
_TYPES |= {"Graph": "::headrace::Function"}
_LISTS = {"Bools": "bool", "Ints": "int", "Floats": "float", "Strings": "str", "ByteStrings": "bytes"}
_LISTS |= {"DTypes": "DType", "Shapes": "Shape", "Graphs": "Graph"}
_TYPES |= {plural: f"std::vector<{_TYPES[singular]}>" for plural, singular in _LISTS.items()}
_DTYPES = {"float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF"}
# Keywords, macros of the usual headers, and the names that a wrapper uses itself.
_RESERVED = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const
const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else enum explicit
export extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator
or or_eq private protected public register reinterpret_cast requires return short signed sizeof static static_assert
static_cast struct switch template this thread_local throw true try typedef typeid typename union unsigned using virtual
void volatile wchar_t while xor xor_eq errno linux unix stdin stdout stderr NULL EOF NAN INFINITY I int64_t std
context call""".split()  # noqa: SIM905


def _literal(value: Any, kind: str) -> str:
    if kind in _LISTS:
        return f"{{{', '.join(_literal(x, _LISTS[kind]) for x in value)}}}"
    if kind == "Shape":
        sizes = ", ".join(str(-1 if size is None else size) for size in value or ())
        return "::headrace::Shape::Unknown()" if value is None else f"::headrace::Shape{{{sizes}}}"
    if isinstance(value, DType):
        return f"TF_{_DTYPES.get(value.name, value.name.upper())}"
    if isinstance(value, (str, bytes)):
        data = value.encode() if isinstance(value, str) else value
        return f"std::string({c_string(data)}, {len(data)})" if b"\0" in data else f"std::string({c_string(data)})"
    if kind == "float" and not abs(value) < 3.4028235e38:
        return f"{'-' * (value < 0)}std::numeric_limits<float>::{'quiet_NaN' if math.isnan(value) else 'infinity'}()"
    if kind == "int" and value == -(2**63):
        return "INT64_MIN"
    return {"bool": str(value).lower(), "int": str(value), "float": f"{value!r}f"}.get(kind, "{}")


def _attr(definition: OpDef, name: str, attr: Attr) -> str:
    kind = "Graphs" if attr.kind == "Graph" and attr.name == "branches" else attr.kind
    if kind not in _TYPES:
        raise ValueError(
            f"The C API cannot set the attr {attr.name!r} of {definition.name}. Leave it out with --allow."
        )
    declared = f"{_TYPES[kind]} {name}" if kind in _PLAIN else f"const {_TYPES[kind]}& {name}"
    return declared if attr.default is REQUIRED else f"{declared} = {_literal(attr.default, kind)}"


def _type(x: Arg) -> str:
    return _TENSOR if x.count is None else f"std::vector<{_TENSOR}>"


def _count(definition: OpDef, output: Arg, names: dict[str, str]) -> str:
    """How many tensors an output has, in terms of the function's parameters."""
    if output.count is None:
        return "1"
    if (attr := output.count or output.type) in {x.name for x in definition.attrs}:
        return names[attr] if output.count else f"{names[attr]}.size()"
    source = next(x for x in definition.inputs if x.count is not None and (x.count or x.type) == attr)
    return f"{names[source.name]}.size()"


def _function(wrapped: Wrapped) -> list[str]:
    definition = wrapped.definition
    inputs, outputs = definition.inputs, definition.outputs
    attrs = [x for x in definition.attrs if x.kind in _TYPES or x.default is REQUIRED]  # Others keep their defaults.
    own = [x.name for x in inputs] + [x.name for x in definition.attrs]
    names = dict(zip(own, distinct(wrapped.keywords, _RESERVED)))
    parameters = ["const ::headrace::Context& context", *(f"const {_type(x)}& {names[x.name]}" for x in inputs)]
    parameters += [_attr(definition, names[attr.name], attr) for attr in attrs]
    lines, result = [], _type(outputs[0]) if outputs else "void"
    if len(outputs) > 1:
        result, fields = f"{wrapped.identifier}Outputs", distinct((x.name for x in outputs), _RESERVED)
        lines += [f"struct {result} {{", *(f"  {_type(x)} {field};" for x, field in zip(outputs, fields)), "};"]
    summary = re.sub(r"[^ -~]|\\|\?(?=\?)", " ", wrapped.summary).rstrip()
    lines += [f"// {summary}", f"inline {result} {wrapped.identifier}(", "    " + ",\n    ".join(parameters) + ") {"]
    lines.append(f'  ::headrace::detail::Call call(context, "{definition.name}");')
    lines += [f"  call.Input({names[x.name]});" for x in inputs]
    lines += [f'  call.Attr("{attr.name}", {names[attr.name]});' for attr in attrs]
    counts = [_count(definition, x, names) for x in outputs]
    lines.append(f"  call.Run({' + '.join(counts) or 0});")
    taken = ["call.Next()" if x.count is None else f"call.Next({count})" for x, count in zip(outputs, counts)]
    lines += [f"  return {taken[0] if len(taken) == 1 else '{' + ', '.join(taken) + '}'};"] if taken else []
    lines = ["namespace internal {", *lines, "}", "}  // namespace internal"] if wrapped.hidden else [*lines, "}"]
    # Each op has a guard of its own, so that headers whose lists overlap can be used together.
    guard = f"HEADRACE_OP_{'internal_' * wrapped.hidden}{wrapped.identifier}"
    return [f"#ifndef {guard}", f"#define {guard}", *lines, "#endif", ""]


def write(ops: Sequence[Wrapped]) -> str:
    fixed = Path(__file__).with_name("wrappers.h").read_text(encoding="utf-8")
    lines = [fixed, "namespace headrace {", "namespace ops {", "", *(line for x in ops for line in _function(x))]
    return "\n".join([*lines, "}  // namespace ops", "}  // namespace headrace", ""])
