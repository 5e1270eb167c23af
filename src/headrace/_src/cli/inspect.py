"""Describe one of TensorFlow's files, without running anything in it."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from headrace._src.api.checkpoints import folders
from headrace._src.base import dtypes, errors, files
from headrace._src.cli.terminal import printable
from headrace._src.formats.graphs import control, legacy, raising
from headrace._src.formats.graphs.library import find_op
from headrace._src.formats.graphs.message_files import read_message
from headrace._src.protos import example, graph, saved_model, summary
from headrace._src.protos.tensor import shape_from_proto
from headrace._src.storage import bundle, sorted_table
from headrace._src.storage.tfrecord import masked_checksum, read_records

_USAGE = """usage: headrace inspect PATH

Describes a SavedModel, a GraphDef or MetaGraphDef (binary or text), a .tflite model, a checkpoint
(its folder, its prefix or any of its files), an event file, a folder of those, or a TFRecord file.
Checksums are verified. The exit code is 1 if PATH is damaged or is none of these."""
_SAMPLED_RECORDS = 1000
_SHOWN_ENDS = 20
Lines = Iterator[str]


def _table(title: str, rows: Iterable[Iterable[Any]], indent: str = "") -> Lines:
    cells = [list(map(str, row)) for row in rows]
    widths = [min(max(map(len, column)), 80) for column in zip(*cells)]
    if cells:
        yield f"{indent}{title}:"
    for row in cells:
        yield f"{indent}  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _dtype(number: int) -> str:
    try:
        return dtypes.as_dtype(number % 100).name  # The types from 100 up are references to the others.
    except TypeError:
        return f"dtype {number}"


def _shape(shape: Any) -> str:
    return "unknown shape" if shape is None else str(list(shape))


def _checkpoint(prefix: str, title: str = "Checkpoint") -> Lines:
    reader = bundle.open_checkpoint(prefix)
    for name, dtype in reader.dtypes.items():
        if dtype is not None and dtype.is_numpy_compatible:
            checked_in_place = isinstance(reader, bundle.BundleReader) and dtype is not dtypes.string
            (reader.verify if checked_in_place else reader.read)(name)  # type: ignore[attr-defined]
    keyed = "object-based" if "_CHECKPOINTABLE_OBJECT_GRAPH" in reader.shapes else "name-based"
    shapes = {name: shape for name, shape in reader.shapes.items() if name != "_CHECKPOINTABLE_OBJECT_GRAPH"}
    yield f"{title} {prefix} ({keyed}): {len(shapes)} tensors, {sum(map(math.prod, shapes.values())):,} values"
    kinds = {name: getattr(dtype, "name", "unsupported") for name, dtype in reader.dtypes.items()}
    yield from _table("Tensors", ((name, kinds[name], _shape(shape)) for name, shape in shapes.items()))


def _can_run(op: str) -> bool:
    return op in legacy.HANDLERS or op in control.HANDLERS or op in raising._PRIMITIVES or find_op(op) is not None


def _ops(graph_def: Any) -> Lines:
    functions = {function.signature.name: function for function in graph_def.library.function}
    nodes = [*graph_def.node, *(node for function in functions.values() for node in function.node_def)]
    counts = collections.Counter(node.op for node in nodes if node.op not in functions)
    title = f"Ops ({len(nodes):,} nodes, {len(functions)} functions)"
    yield from _table(title, sorted(counts.items(), key=lambda item: (-item[1], item[0])))
    first = {node.op: node.name for node in reversed(nodes)}
    missing = [(op, counts[op], f"first at {first[op]}") for op in sorted(counts) if not _can_run(op)]
    yield from _table("Ops that headrace cannot run", missing) if missing else ["headrace has every one of these ops."]


def _declared(graph_def: Any, *ops: str) -> list[tuple[str, str, str]]:
    return [
        (node.name, _dtype(node.attr["dtype"].type), _shape(shape))
        for node in graph_def.node
        if node.op in ops
        for shape in [shape_from_proto(node.attr["shape"].shape) if "shape" in node.attr else None]
    ]


def _graph(graph_def: Any, with_ends: bool = True, with_variables: bool = True) -> Lines:
    if with_ends:
        yield from _table("Inputs", _declared(graph_def, "Placeholder", "PlaceholderV2", "PlaceholderWithDefault"))
        used = {name.lstrip("^").partition(":")[0] for node in graph_def.node for name in node.input}
        ends = [(x.name, x.op) for x in graph_def.node if x.name not in used and x.op not in ("Const", "NoOp")]
        more = [(f"and {len(ends) - _SHOWN_ENDS} more", "")] * (len(ends) > _SHOWN_ENDS)
        yield from _table("Nodes that no other uses", ends[:_SHOWN_ENDS] + more)
    if with_variables:
        yield from _table("Variables", _declared(graph_def, *legacy.VARIABLES))
    yield from _ops(graph_def)


def _tensor_infos(infos: Any) -> list[tuple[str, ...]]:
    return [
        (key, _dtype(info.dtype), _shape(shape_from_proto(info.tensor_shape)), info.name or info.WhichOneof("encoding"))
        for key, info in sorted(infos.items())
    ]


def _meta_graph(meta: Any, with_variables: bool = True) -> Lines:
    info = meta.meta_info_def
    yield f"Tags: {', '.join(info.tags) or 'none'}. Written by version {info.tensorflow_version or 'unknown'}."
    signatures = {name: x for name, x in sorted(meta.signature_def.items()) if not name.startswith("__")}
    for name, signature in signatures.items():
        yield f"Signature {name}"
        yield from _table("inputs", _tensor_infos(signature.inputs), "  ")
        yield from _table("outputs", _tensor_infos(signature.outputs), "  ")
    yield from _table("Assets", ([asset.filename] for asset in meta.asset_file_def))
    yield from _graph(meta.graph_def, not signatures, with_variables)


def _saved_model(path: str) -> Lines:
    metas = read_message(path, saved_model.SavedModel).meta_graphs
    if not metas:
        raise errors.DataLossError.of(f"{path} is not a SavedModel: it holds no graph.")
    prefix = files.join(os.path.dirname(path), "variables", "variables")
    stored = files.exists(f"{prefix}.index")
    yield f"SavedModel {os.path.dirname(path) or '.'}"
    if stored:
        yield from _checkpoint(prefix, "Variables in")
    for meta in metas:
        yield from _meta_graph(meta, not stored)


def _message(path: str) -> Lines:
    """Binary messages do not say what they are, so each kind is tried and must make sense."""
    problems = []
    for kind in (saved_model.SavedModel, saved_model.MetaGraphDef, graph.GraphDef):
        try:
            found = read_message(path, kind)
        except OSError as error:
            problems.append(str(error))
            continue
        holders = found.meta_graphs if kind is saved_model.SavedModel else [found]
        graphs = holders if kind is graph.GraphDef else [meta.graph_def for meta in holders]
        if graphs and all(x.node and all(node.name and node.op for node in x.node) for x in graphs):
            if kind is saved_model.SavedModel:
                yield from _saved_model(path)
            else:
                yield f"{kind.__name__} {path}"
                yield from _graph(found) if kind is graph.GraphDef else _meta_graph(found)
            return
    cause = f" As a GraphDef: {problems[-1].partition('GraphDef: ')[2]}" if len(problems) == 3 else ""
    raise errors.DataLossError.of(f"{path} is damaged, or is not a model, graph, checkpoint or record file.{cause}")


def _parsed(kind: Any, data: bytes) -> Any:
    with contextlib.suppress(DecodeError):
        return kind.FromString(data)
    return None


def _events(path: str, records: Iterable[bytes]) -> Lines:
    steps: dict[tuple[str, str], list[int]] = {}
    plugins: dict[str, str] = {}  # A writer may give it only with a tag's first value.
    count = 0
    for count, record in enumerate(records, 1):
        event = _parsed(summary.Event, record)
        if event is None:
            raise errors.DataLossError.of(f"Record {count} of {path} is not an event.")
        for value in event.summary.value:
            plugin = plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name or value.WhichOneof("value"))
            steps.setdefault((value.tag, plugin or ""), []).append(event.step)
        if event.WhichOneof("what") in ("graph_def", "meta_graph_def"):
            steps.setdefault(("(graph)", event.WhichOneof("what")), []).append(event.step)
    yield f"Event file {path}: {count:,} events"
    rows = ((*key, f"{len(at):,} values", f"steps {min(at)} to {max(at)}") for key, at in sorted(steps.items()))
    yield from _table("Summaries", rows)


def _features(record: bytes) -> Iterator[tuple[str, str, int]]:
    """An Example reads as a SequenceExample with no lists."""
    message = _parsed(example.SequenceExample, record) or example.SequenceExample()
    for name, feature in message.context.feature.items():
        if kind := feature.WhichOneof("kind"):
            yield name, kind.removesuffix("_list"), len(getattr(feature, kind).value)
    for name, steps in message.feature_lists.feature_list.items():
        if kind := next(filter(None, (feature.WhichOneof("kind") for feature in steps.feature)), None):
            yield name, f"sequence of {kind.removesuffix('_list')}", len(steps.feature)


def _span(sizes: Any) -> str:
    return f"{min(sizes):,}" + f" to {max(sizes):,}" * (min(sizes) != max(sizes))


def _records(path: str, compression: str) -> Lines:
    with contextlib.closing(read_records(path, compression)) as records:  # type: ignore[type-var]
        first = _parsed(summary.Event, next(records, b""))
    if first is not None and first.file_version.startswith("brain.Event"):
        yield from _events(path, read_records(path, compression))
        return
    lengths: dict[tuple[str, str], list[int]] = {}
    sizes, count = set(), 0
    for count, record in enumerate(read_records(path, compression), 1):
        sizes.add(len(record))
        for name, kind, length in _features(record) if count <= _SAMPLED_RECORDS else ():
            lengths.setdefault((name, kind), []).append(length)
    packing = f" ({compression})" * bool(compression)
    yield f"TFRecord file {path}{packing}: {count:,} records of {_span(sizes or [0])} bytes"
    rows = ((*key, f"length {_span(found)}", f"in {len(found):,}") for key, found in sorted(lengths.items()))
    yield from _table(f"Features in the first {min(count, _SAMPLED_RECORDS):,} records", rows)


def _lite_tensors(body: Any, indices: Iterable[tuple[str, int]]) -> Iterator[tuple[str, ...]]:
    for name, index in indices:
        tensor = body.tensors[index]
        shape, q = [None if size < 0 else size for size in tensor.shape_signature or tensor.shape], tensor.quantization
        grid = f"scale {q.scale[0]:.6g}, zero point {q.zero_point[0]}" if q and len(q.scale) == 1 else ""
        yield name or tensor.name, tensor.type.lower(), _shape(shape), grid


def _lite(path: str) -> Lines:
    from headrace._src.lite import graph as lite_graph, model

    with files.translated(path), files.open_binary(path) as file:
        found = model.read(file.read())
    yield f"TensorFlow Lite model {path}" + f": {found.description}" * bool(found.description)
    for signature in found.signatures:
        yield f"Signature {signature.key}"
        for title, names in (("inputs", signature.inputs), ("outputs", signature.outputs)):
            yield from _table(title, _lite_tensors(found.subgraphs[signature.subgraph], sorted(names.items())), "  ")
    body = found.subgraphs[0]
    for title, indices in () if found.signatures else (("Inputs", body.inputs), ("Outputs", body.outputs)):
        yield from _table(title, _lite_tensors(body, (("", index) for index in indices)))
    stored: collections.Counter[str] = collections.Counter()
    for tensor in (tensor for body in found.subgraphs for tensor in body.tensors if tensor.data):
        stored[tensor.type.lower()] += math.prod(tensor.shape)
    yield from _table("Constants", ((kind, f"{count:,} values") for kind, count in stored.most_common()))
    yield from _table("Metadata", ((name, f"{len(data):,} bytes") for name, data in found.metadata.items()))
    operators = [operator for body in found.subgraphs for operator in body.operators]
    counts = collections.Counter(operator.name for operator in operators)
    title = f"Operators ({len(operators):,} in {len(found.subgraphs)} subgraph{'s' * (len(found.subgraphs) > 1)})"
    yield from _table(title, sorted(counts.items(), key=lambda item: (-item[1], item[0])))
    missing = [(name, counts[name]) for name in sorted({x.name for x in operators if not lite_graph.can_run(x)})]
    yield from (
        _table("Operators that headrace cannot run", missing) if missing else ["headrace has every one of these."]
    )


def _file(path: str) -> Lines:
    with files.translated(path), files.open_binary(path) as file:
        start = file.read(12)
        file.seek(max(file.seek(0, 2) - len(sorted_table.MAGIC), 0))
        end = file.read()
    if not start:
        raise errors.DataLossError.of(f"{path} is empty.")
    if end == sorted_table.MAGIC:
        return _checkpoint(path)
    if start[8:] == masked_checksum(start[:8]).to_bytes(4, "little"):
        return _records(path, "")
    if start.startswith(b"\x1f\x8b"):
        return _records(path, "GZIP")
    if start[0] == 0x78 and int.from_bytes(start[:2], "big") % 31 == 0:
        return _records(path, "ZLIB")
    if start[4:8] == b"TFL3":
        return _lite(path)
    if start.startswith((b"PK\3\4", b"\x89HDF")):
        raise errors.UnimplementedError.of(
            f"{path} is an archive, such as Keras writes, which `headrace inspect` does not read."
        )
    return _message(path)


def _folder(path: str) -> Lines:
    names = sorted(files.listdir(path))
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if name in names:
            yield from _saved_model(files.join(path, name))
            return
    latest = folders.get_checkpoint_state(path)
    prefixes = [files.join(path, name[:-6]) for name in names if name.endswith(".index")]
    if latest is not None and (not prefixes or folders.checkpoint_exists(latest.model_checkpoint_path)):
        prefixes = [latest.model_checkpoint_path]
    logs = [files.join(top, name) for top, _, found in files.walk(path) for name in found if "tfevents" in name]
    if not prefixes and not logs:
        raise errors.NotFoundError.of(f"{path} holds no SavedModel, checkpoint or event file.")
    for prefix in prefixes:
        yield from _checkpoint(prefix)
    for log in sorted(logs):
        yield from _file(log)


def describe(path: str) -> Lines:
    if files.isdir(path):
        return _folder(path)
    prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", path)
    if files.exists(f"{prefix}.index") and (prefix != path or not files.exists(path)):
        return _checkpoint(prefix)
    if os.path.basename(path) == "checkpoint" and files.exists(path):
        return _folder(os.path.dirname(path) or ".")
    return _file(path)


def main(arguments: list[str]) -> int:
    asked = arguments in (["-h"], ["--help"])
    if asked or len(arguments) != 1:
        print(_USAGE, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    try:
        lines = list(describe(arguments[0]))
    except (errors.OpError, OSError, ValueError) as error:
        print("headrace inspect:", printable(str(error)), file=sys.stderr)
        return 1
    with contextlib.suppress(BrokenPipeError):  # As in `headrace inspect PATH | head`.
        sys.stdout.flush()
        sys.stdout.buffer.write("".join(f"{printable(line)}\n" for line in lines).encode())
        sys.stdout.flush()
    return 0
