"""`Dataset.save` and `Dataset.load`, in TensorFlow's layout.

A folder holds the element spec, a metadata record, and the run that the record names. A run's
shards are TFRecord files with one TensorProto for each tensor of each element. The record is
replaced last, so a save that is cut short leaves the previous one readable.
"""

from __future__ import annotations

import collections
import contextlib
import glob
import os
import time
from typing import Any

from google.protobuf.message import DecodeError

from headrace._src.base import dtypes, errors, files, nest
from headrace._src.base.files import open_binary, translated
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import structure
from headrace._src.data.dataset import Dataset, make, scalar_function
from headrace._src.data.functions import runner
from headrace._src.data.plan import usable_cores
from headrace._src.data.readers import TFRecordDataset
from headrace._src.data.stages import ordering
from headrace._src.protos.structure import SnapshotMetadataRecord, StructuredValue
from headrace._src.protos.tensor import array_to_proto, shape_from_proto, shape_to_proto
from headrace._src.storage.replacing import replace_file
from headrace._src.storage.tfrecord import TFRecordWriter

_SPEC, _METADATA, _VERSION = "dataset_spec.pb", "snapshot.metadata", 2


def _encode(spec: Any) -> Any:
    if isinstance(spec, TensorSpec):
        fields = {"name": spec.name, "shape": shape_to_proto(spec._dims), "dtype": spec.dtype.as_datatype_enum}
        return StructuredValue(tensor_spec_value=fields)
    if nest.is_namedtuple(spec):
        pairs = [{"key": key, "value": _encode(value)} for key, value in nest.children_of(spec)]
        return StructuredValue(named_tuple_value={"name": type(spec).__name__, "values": pairs})
    if isinstance(spec, tuple):
        return StructuredValue(tuple_value={"values": list(map(_encode, spec))})
    if nest.is_mapping(spec):
        return StructuredValue(dict_value={"fields": {key: _encode(value) for key, value in spec.items()}})
    raise NotImplementedError(f"headrace's Dataset.save takes only dense tensors, but the dataset holds {spec}.")


def _decode(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    found = kind and getattr(value, kind)
    if kind == "tensor_spec_value":
        return TensorSpec(shape_from_proto(found.shape), found.dtype, found.name or None)
    if kind == "named_tuple_value":
        named: Any = collections.namedtuple
        return named(found.name, [pair.key for pair in found.values])(*[_decode(x.value) for x in found.values])
    if kind == "tuple_value":
        return tuple(map(_decode, found.values))
    if kind == "dict_value":
        return {key: _decode(found.fields[key]) for key in sorted(found.fields)}
    raise NotImplementedError(f"headrace's Dataset.load takes only dense tensors, but the spec holds a {kind}.")


def _compression(name: Any) -> str:
    if name not in (None, "", "NONE", "GZIP"):
        raise NotImplementedError(f"headrace does not have the compression {name!r} for saved datasets; use 'GZIP'.")
    return "GZIP" if name == "GZIP" else ""


def _read(path: str, kind: Any) -> Any:
    with open_binary(path, "rb") as file:
        try:
            return kind.FromString(file.read())
        except DecodeError:
            raise errors.DataLossError.of(f"{path} is damaged, or is not part of a saved dataset.") from None


def save(dataset: Dataset, path: Any, compression: Any, shard_func: Any) -> None:
    if state.graph is not None:
        raise NotImplementedError("headrace does not have Dataset.save inside a tf.function.")
    path, compression, spec = os.fsdecode(path), _compression(compression), dataset.element_spec
    encoded, types = _encode(spec), structure.type_attrs(spec)["output_types"]
    graph = shard_func and scalar_function(shard_func, spec, dtypes.int64, "shard_func")
    choose = graph and runner(graph, [x._array for x in graph.external_captures])
    run, count, writers = str(int.from_bytes(os.urandom(8), "little")), 0, {}
    with translated(path), contextlib.ExitStack() as closing:
        files.makedirs(os.path.join(path, run))
        for element in iter(iter(dataset)._iterator_resource._array.read, None):
            shard = int(choose(element)[0]) if choose else 0
            if shard not in writers:
                folder = os.path.join(path, run, f"{shard:08d}.shard")
                files.makedirs(folder)
                writer = TFRecordWriter(os.path.join(folder, "00000000.snapshot"), compression)
                writers[shard] = closing.enter_context(writer)
            for array, dtype in zip(element, types):
                writers[shard].write(array_to_proto(array, dtype).SerializeToString())
            count += 1
    record = SnapshotMetadataRecord(
        run_id=run, creation_timestamp=time.time_ns() // 1000, version=_VERSION, num_elements=count, finalized=True,
        dtype=[dtype.as_datatype_enum for dtype in types],
    )  # fmt: skip
    replace_file(os.path.join(path, _SPEC), encoded.SerializeToString())
    replace_file(os.path.join(path, _METADATA), record.SerializeToString())


def load(path: Any, spec: Any, compression: Any, reader_func: Any) -> Dataset:
    path, compression = os.fsdecode(path), _compression(compression)
    record = _read(os.path.join(path, _METADATA), SnapshotMetadataRecord)
    if record.version != _VERSION or not record.finalized or not record.run_id.isalnum():
        raise errors.DataLossError.of(f"{path} is not a finished save of a dataset, in version {_VERSION}.")
    spec = _decode(_read(os.path.join(path, _SPEC), StructuredValue)) if spec is None else spec
    flat = structure.flat_specs(spec)
    if [x.dtype.as_datatype_enum for x in flat] != list(record.dtype):
        raise errors.InvalidArgumentError.of(f"The tensors saved in {path} do not have the types of {spec}.")

    def parse(records: Any) -> Any:
        tensors = [raw.ParseTensor(records[index], x.dtype) for index, x in enumerate(flat)]
        return structure.pack(spec, [raw.EnsureShape(tensor, x.shape) for tensor, x in zip(tensors, flat)])

    def read(folder: Any) -> Dataset:
        return TFRecordDataset(raw.MatchingFiles(folder + "/*.snapshot"), compression).batch(len(flat)).map(parse)

    folders = sorted(files.glob(os.path.join(glob.escape(path), record.run_id, "*.shard")))
    names = Dataset.from_tensor_slices(convert_to_tensor(list(map(glob.escape, folders)), dtypes.string))
    if reader_func is not None:
        return reader_func(names.map(read))
    dataset = names.interleave(read, usable_cores())
    return make(ordering.AssertCardinality, "load", None, dataset.element_spec, dataset, record.num_elements)
