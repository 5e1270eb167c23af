"""A .tflite model as plain records, with `read` and `write`.

The file's tables of buffers and operator codes do not appear: a tensor holds its bytes, and an operator its name.
"""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from headrace._src.lite import flatbuffer, schema
from headrace._src.lite.flatbuffer import Table

IDENTIFIER = b"TFL3"
MAX_RANK = 32
MAX_ELEMENTS = 2**31 - 1  # The format's runtimes count a tensor's elements in 32 bits.
_INSIDE_LIMIT = 2**31 - 2**26  # A flatbuffer ends at 2 GB; the weights of a larger model follow it.
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
_PLAIN = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64 complex128"

# How each tensor type is held in NumPy. Types narrower than a byte are widened to one.
DTYPES: dict[str, np.dtype[Any]] = {name.upper(): np.dtype(name) for name in _PLAIN.split()} | {
    "BFLOAT16": np.dtype(ml_dtypes.bfloat16),
    "FLOAT8_E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "FLOAT8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "INT4": np.dtype(np.int8),
    "INT2": np.dtype(np.int8),
    "UINT4": np.dtype(np.uint8),
    "STRING": np.dtype(object),
}


@dataclass
class Quantization:
    """A stored q stands for scale * (q - zero_point): one pair, or one for each index along `dimension`."""

    scale: list[float] = field(default_factory=list)
    zero_point: list[int] = field(default_factory=list)
    dimension: int = 0
    min: list[float] = field(default_factory=list)
    max: list[float] = field(default_factory=list)
    details: tuple[str, Table] | None = None


@dataclass
class Tensor:
    """A value in a subgraph. `shape_signature` has -1 where a size may change, and `shape` a 1 there."""

    name: str
    type: str  # A member of the schema's TensorType, such as "FLOAT32".
    shape: list[int]
    data: bytes | memoryview | None = None  # Of a constant; see `encode`.
    quantization: Quantization | None = None
    shape_signature: list[int] | None = None
    is_variable: bool = False
    has_rank: bool = True
    sparsity: Table | None = None  # The schema's SparsityParameters.
    variant_tensors: list[Table] | None = None

    def array(self) -> np.ndarray:
        """A constant's value, dense and a whole byte or more for each element."""
        data = self.data or b""
        if self.type not in DTYPES:
            raise ValueError(f"Tensor {self.name!r} has type {self.type}, which cannot be a constant.")
        if self.type == "STRING":
            values = decode_strings(data)
        elif bits := _PACKED_BITS.get(self.type):
            shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            raised = (np.frombuffer(data, np.uint8)[:, None] << shifts).view(DTYPES[self.type])
            values = (raised >> (8 - bits)).reshape(-1)
        else:
            values = np.frombuffer(data, DTYPES[self.type], len(data) // DTYPES[self.type].itemsize)
        if self.sparsity:
            return _densify(self, values)
        if len(values) < (size := math.prod(self.shape)):
            raise ValueError(f"Tensor {self.name!r} has shape {self.shape} but only {len(values)} stored values.")
        return values[:size].reshape(self.shape)


@dataclass
class Operator:
    """One step of a subgraph. Inputs and outputs are indices of tensors; -1 is an input left out."""

    code: str  # One of schema.OPERATORS, such as "CONV_2D". For "CUSTOM", see `custom_code`.
    inputs: list[int]
    outputs: list[int]
    options: Table = field(default_factory=dict)  # Fields of the table schema.OPTIONS[code]; `read` gives all.
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes | None = None
    intermediates: list[int] = field(default_factory=list)
    mutating_variable_inputs: list[bool] = field(default_factory=list)

    @property
    def subgraphs(self) -> list[int]:
        """The indices of the subgraphs that it calls."""
        single = [value for name, value in self.options.items() if name.endswith("subgraph_index")]
        return single + (self.options.get("branch_subgraph_indices") or [])

    @property
    def name(self) -> str:
        """What to call this operator in a message."""
        return (self.custom_code or self.code) if self.code == "CUSTOM" else self.code


@dataclass
class Subgraph:
    """A function. Its operators are in the order that they run."""

    tensors: list[Tensor] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    name: str = ""


@dataclass
class Signature:
    """A named entry point: a subgraph, with names for the indices of its input and output tensors."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass
class Model:
    """A whole file. The first subgraph is the main one."""

    subgraphs: list[Subgraph] = field(default_factory=list)
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = ""
    version: int = 3


def encode(value: Any) -> bytes:
    """The bytes that a constant tensor stores for an array of numbers or strings."""
    array = np.asarray(value)
    if array.dtype.kind not in "OSU":
        return array.tobytes()
    items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.reshape(-1).tolist()]
    ends = np.cumsum([4 * (len(items) + 2), *map(len, items)])
    return struct.pack(f"<{len(items) + 2}i", len(items), *ends) + b"".join(items)


def decode_strings(data: bytes | memoryview) -> np.ndarray:
    """The vector of strings in a tensor's bytes: a count, the offset of each and of the end, and then the text."""
    count = int.from_bytes(data[:4], "little")
    if not count:
        return np.empty(0, object)
    offsets = np.frombuffer(data[4 : 4 * (count + 2)] if len(data) >= 4 * (count + 2) else b"", "<u4").astype(np.int64)
    if not len(offsets) or (np.diff(offsets) < 0).any() or offsets[-1] > len(data):
        raise ValueError("A string tensor's offsets do not fit its data.")
    return np.array([bytes(data[start:stop]) for start, stop in zip(offsets[:-1], offsets[1:], strict=True)], object)


def index_vector(level: Table, name: str) -> list[int]:
    """The "array_segments" or "array_indices" of one level of a sparse tensor."""
    return level.get(name) and level[name][1].get("values") or []


def _densify(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """Expands a tensor stored as nested dense or compressed levels, the last of which may be within blocks."""
    assert tensor.sparsity is not None
    order, blocked = tensor.sparsity["traversal_order"] or [], tensor.sparsity["block_map"] or []
    levels, rank = tensor.sparsity["dim_metadata"] or [], len(tensor.shape)
    try:
        if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
            raise ValueError("its levels do not match its shape")
        positions: list[np.ndarray] = []  # For each level so far, the index of every entry reached.
        count, most = 1, max(len(values), *(len(index_vector(level, "array_segments")) for level in levels))
        for level in levels:
            if level["format"] == "DENSE":
                if not 0 <= count * level["dense_size"] <= most:
                    raise ValueError("a level has more entries than are stored")
                repeats, indices = level["dense_size"], np.tile(np.arange(level["dense_size"]), count)
            else:
                repeats = np.diff(index_vector(level, "array_segments"))
                indices = np.array(index_vector(level, "array_indices"), np.int64)
                if len(repeats) != count or repeats.sum() != len(indices):
                    raise ValueError("its segments do not match its indices")
            positions, count = [*(np.repeat(earlier, repeats) for earlier in positions), indices], len(indices)
        by_axis = dict(zip(order, positions, strict=True))
        for extra, axis in enumerate(blocked, rank):
            by_axis[axis] = by_axis[axis] * levels[order.index(extra)]["dense_size"] + by_axis[extra]
        dense = np.zeros(tensor.shape, values.dtype)
        dense[tuple(by_axis[axis] for axis in range(rank))] = values[:count]
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"Sparse tensor {tensor.name!r} is damaged: {error}.") from None
    return dense


def read(data: bytes) -> Model:
    """Decodes a file. Raises ValueError if it is truncated, damaged or not a model. Constants are views of `data`."""
    if bytes(data[4:8]) != IDENTIFIER:
        raise ValueError(f"Not a .tflite model: its identifier is {bytes(data[4:8])!r} and should be {IDENTIFIER!r}.")
    try:
        return _decode(flatbuffer.Reader(data))
    except ValueError as error:
        raise ValueError(f"The .tflite model is truncated or damaged: {error}.") from None


def _pick(items: list[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index} but has {len(items)}")
    return items[index]


def _decode(reader: flatbuffer.Reader) -> Model:
    root = reader.root("Model")
    if root["version"] != 3:
        raise ValueError(f"its schema has version {root['version']}, and only 3 is known")
    # An offset of 1 is a writer's placeholder.
    buffers = [reader.span(b["offset"], b["size"]) if b["offset"] > 1 else b["data"] for b in root["buffers"] or []]
    subgraphs = [
        Subgraph(
            [_decode_tensor(tensor, buffers or [None]) for tensor in table["tensors"] or []],
            table["inputs"] or [],
            table["outputs"] or [],
            [_decode_operator(operator, root["operator_codes"] or [], reader) for operator in table["operators"] or []],
            table["name"] or "",
        )
        for table in root["subgraphs"] or []
    ]
    if not subgraphs:
        raise ValueError("it has no subgraph")
    for subgraph in subgraphs:
        used = subgraph.inputs + subgraph.outputs
        for operator in subgraph.operators:
            used += [index for index in operator.inputs + operator.outputs + operator.intermediates if index != -1]
            for index in operator.subgraphs:
                _pick(subgraphs, index, "subgraph")
        for index in used:
            _pick(subgraph.tensors, index, "tensor")
    signatures = []
    for table in root["signature_defs"] or []:
        inputs, outputs = (
            {m["name"] or "": m["tensor_index"] for m in table[side] or []} for side in ("inputs", "outputs")
        )
        subgraph = _pick(subgraphs, table["subgraph_index"], "subgraph")
        for index in (*inputs.values(), *outputs.values()):
            _pick(subgraph.tensors, index, "tensor")
        signatures.append(Signature(table["signature_key"] or "", table["subgraph_index"], inputs, outputs))
    metadata = {
        m["name"] or "": reader.copy(_pick(buffers, m["buffer"], "buffer") or b"") for m in root["metadata"] or []
    }
    return Model(subgraphs, signatures, metadata, root["description"] or "")


def _decode_tensor(table: Table, buffers: list[memoryview | None]) -> Tensor:
    name, shape = table["name"] or "", table["shape"] or []
    if table["external_buffer"]:
        raise ValueError(f"tensor {name!r} keeps its data in another file, which is not supported")
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise ValueError(
            f"tensor {name!r} has shape {shape[:MAX_RANK]}; the limits are {MAX_RANK} axes and 2^31 elements"
        )
    quantization = None
    if (q := table["quantization"]) and (q["scale"] or q["min"] or q["max"] or q["details"]):
        scale, zero_point, axis = q["scale"] or [], q["zero_point"] or [], q["quantized_dimension"]
        if len(zero_point) <= 1:
            zero_point = (zero_point or [0]) * len(scale)
        if len(shape) == 1:  # Old converters gave a bias the axis of its weights.
            axis = 0
        if scale and len(scale) != len(zero_point) or len(scale) > 1 and shape[axis : axis + 1] != [len(scale)]:
            raise ValueError(
                f"tensor {name!r} of shape {shape} has {len(scale)} scales and {len(zero_point)} zero points"
            )
        quantization = Quantization(scale, zero_point, axis, q["min"] or [], q["max"] or [], q["details"])
    data = _pick(buffers, table["buffer"], "buffer") or None
    rest = (table[key] for key in ("shape_signature", "is_variable", "has_rank", "sparsity", "variant_tensors"))
    return Tensor(name, table["type"], shape, data, quantization, *rest)


def _decode_operator(table: Table, codes: list[Table], reader: flatbuffer.Reader) -> Operator:
    entry = _pick(codes, table["opcode_index"], "operator code")
    number = max(entry["builtin_code"], entry["deprecated_builtin_code"])
    code = schema.OPERATORS[number] if 0 <= number < len(schema.OPERATORS) else f"BUILTIN_{number}"
    kind, options = table["builtin_options"] or table["builtin_options2"] or (None, {})
    if kind is None or kind != schema.OPTIONS.get(code):
        options = dict(flatbuffer.defaults(schema.OPTIONS.get(code, "")))
    custom = table["custom_options"]
    if table["large_custom_options_offset"] > 1:
        custom = reader.span(table["large_custom_options_offset"], table["large_custom_options_size"])
    return Operator(
        code,
        table["inputs"] or [],
        table["outputs"] or [],
        options,
        entry["version"],
        entry["custom_code"],
        None if custom is None else reader.copy(custom),
        table["intermediates"] or [],
        table["mutating_variable_inputs"] or [],
    )


def write(model: Model, buffers_outside: bool = False) -> bytes:
    """Encodes a model. Equal constants share a buffer. They follow the flatbuffer if asked, or if they near 2 GB."""
    buffers: dict[bytes, int] = {b"": 0}
    codes: dict[tuple[str, str | None, int], int] = {}

    def buffer(data: bytes | memoryview | None) -> int:
        return buffers.setdefault(bytes(data or b""), len(buffers))

    def tensor(one: Tensor) -> Table:
        table = {name: value for name, value in vars(one).items() if name != "data"} | {"buffer": buffer(one.data)}
        if q := one.quantization:
            lists = {name: list(getattr(q, name)) or None for name in ("scale", "zero_point", "min", "max")}
            table["quantization"] = lists | {"quantized_dimension": q.dimension, "details": q.details}
        return table

    def operator(one: Operator) -> Table:
        table = {name: getattr(one, name) for name in ("inputs", "outputs", "custom_options")}
        table |= {name: getattr(one, name) or None for name in ("intermediates", "mutating_variable_inputs")}
        if kind := schema.OPTIONS.get(one.code):
            table["builtin_options" if kind in schema.UNIONS["Options"] else "builtin_options2"] = kind, one.options
        elif one.options:
            raise ValueError(f"{one.name} takes no options, but has {one.options}.")
        return table | {"opcode_index": codes.setdefault((one.code, one.custom_code, one.version), len(codes))}

    def names(indices: dict[str, int]) -> list[Table]:
        return [{"name": name, "tensor_index": index} for name, index in indices.items()]

    root: Table = {"version": model.version, "description": model.description}
    root["subgraphs"] = [
        vars(one) | {"tensors": list(map(tensor, one.tensors)), "operators": list(map(operator, one.operators))}
        for one in model.subgraphs
    ]
    root["signature_defs"] = [
        {"signature_key": s.key, "subgraph_index": s.subgraph, "inputs": names(s.inputs), "outputs": names(s.outputs)}
        for s in model.signatures
    ]
    root["metadata"] = [{"name": name, "buffer": buffer(data)} for name, data in model.metadata.items()]
    root["operator_codes"] = []
    for code, custom_code, version in codes:
        number = schema.OPERATORS.index(code)
        numbers = {"builtin_code": number, "deprecated_builtin_code": min(number, 127)}
        root["operator_codes"].append(numbers | {"custom_code": custom_code, "version": version})
    if not buffers_outside and sum(map(len, buffers)) < _INSIDE_LIMIT:
        return flatbuffer.encode("Model", root | {"buffers": [{"data": data or None} for data in buffers]}, IDENTIFIER)

    def head(start: int) -> bytes:
        places: list[Table] = []
        for data in buffers:
            places.append({"offset": start, "size": len(data)} if data else {})
            start += len(_padded(data))
        return _padded(flatbuffer.encode("Model", root | {"buffers": places}, IDENTIFIER))

    # An offset takes eight bytes whatever it is, so a trial gives the flatbuffer's length.
    return b"".join([head(len(head(1))), *map(_padded, buffers)])


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 16)
