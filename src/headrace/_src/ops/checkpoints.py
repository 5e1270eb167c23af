"""Ops that save and restore tensors."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors, files
from headrace._src.base.dtypes import DType, from_numpy
from headrace._src.core.registry import DTypes, op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.prims import Array
from headrace._src.storage import bundle, slices


def _texts(array: Array) -> list[str]:
    return [os.fsdecode(text) for text in array.ravel().tolist()]


def _path(array: Array) -> str:
    if array.size != 1:
        raise ValueError(f"A checkpoint's path must be one string, but got {array.size}.")
    return _texts(array)[0]


def _requests(names: Array, specs: Array, count: int) -> list[tuple[str, str]]:
    if not names.size == specs.size == count:
        raise ValueError(f"Got {names.size} names and {specs.size} slices for {count} tensors.")
    return [(name.decode(errors="surrogateescape"), spec.decode()) for name, spec in zip(names.flat, specs.flat)]


def _restore(prefix: Array, names: Array, specs: Array, kinds: Sequence[DType]) -> list[Array]:
    reader, requests = bundle.open_checkpoint(_path(prefix)), _requests(names, specs, len(kinds))
    for (name, _), wanted in zip(requests, kinds):
        if (stored := reader.dtypes.get(name)) not in (None, wanted):
            raise errors.InvalidArgumentError.of(
                f"tensor_name = {name}; expected dtype {wanted.name} does not equal original dtype {stored.name} "
                f"in {reader.prefix}"
            )
    return [reader.read(name, spec) for name, spec in requests]


def _restored_shapes(prefix: Operand, names: Operand, specs: Operand, *, dtypes: DTypes) -> Any:
    known = np.array(specs.value, object).ravel().tolist()
    if len(known) != len(dtypes):
        return [None] * len(dtypes)
    return [slices.shape_of(*slices.parse(spec.decode())[::-1]) if spec else None for spec in known]


def _scalar_names(*inputs: Operand) -> Any:
    for each in inputs:
        shapes.with_rank(each, 0, "each input")
    return ()


@op(
    "SaveV2(prefix: string, tensor_names: string, shape_and_slices: string, tensors: *dtypes)",
    shape=shapes.nothing,
    host=True,
    stateful=True,
)
def save(prefix: Array, tensor_names: Array, shape_and_slices: Array, tensors: list[Array]) -> None:
    requests = _requests(tensor_names, shape_and_slices, len(tensors))
    if not all(isinstance(tensor, np.ndarray) for tensor in tensors):
        raise errors.UnimplementedError.of("Resource and variant tensors cannot be saved.")
    items = [bundle.Item(name, x, from_numpy(x.dtype), spec) for (name, spec), x in zip(requests, tensors)]
    bundle.write_bundle(_path(prefix), items)


@op(
    "RestoreV2(prefix: string, tensor_names: string, shape_and_slices: string) -> tensors: *dtypes",
    shape=_restored_shapes,
    host=True,
    stateful=True,
    gradient=False,
)
def restore(prefix: Array, tensor_names: Array, shape_and_slices: Array, *, dtypes: DTypes) -> list[Array]:
    return _restore(prefix, tensor_names, shape_and_slices, dtypes)


@op(
    "Restore(file_pattern: string, tensor_name: string) -> tensor: dt",
    shape=shapes.unknown,
    host=True,
    stateful=True,
    gradient=False,
)
def restore_one(file_pattern: Array, tensor_name: Array, *, dt: DType, preferred_shard: int = -1) -> Array:
    return _restore(file_pattern, tensor_name, np.array(b"", object), [dt])[0]


@op(
    "RestoreSlice(file_pattern: string, tensor_name: string, shape_and_slice: string) -> tensor: dt",
    shape=lambda *inputs, dt, **_: _restored_shapes(*inputs, dtypes=(dt,))[0],
    host=True,
    stateful=True,
    gradient=False,
)
def restore_slice(
    file_pattern: Array, tensor_name: Array, shape_and_slice: Array, *, dt: DType, preferred_shard: int = -1
) -> Array:
    return _restore(file_pattern, tensor_name, shape_and_slice, [dt])[0]


@op(
    "SaveSlices(filename: string, tensor_names: string, shapes_and_slices: string, data: *T)",
    shape=shapes.nothing,
    host=True,
    stateful=True,
)
def save_slices(filename: Array, tensor_names: Array, shapes_and_slices: Array, data: list[Array]) -> None:
    requests = _requests(tensor_names, shapes_and_slices, len(data))
    items = [bundle.Item(name, x, from_numpy(x.dtype), spec) for (name, spec), x in zip(requests, data)]
    bundle.write_single_file(_path(filename), items)


@op("Save(filename: string, tensor_names: string, data: *T)", shape=shapes.nothing, host=True, stateful=True)
def save_whole(filename: Array, tensor_names: Array, data: list[Array]) -> None:
    save_slices.body(filename, tensor_names, np.full(tensor_names.shape, b"", object), data)


@op(
    "MergeV2Checkpoints(checkpoint_prefixes: string, destination_prefix: string)",
    shape=shapes.nothing,
    host=True,
    stateful=True,
)
def merge(
    checkpoint_prefixes: Array, destination_prefix: Array, *, delete_old_dirs: bool = True,
    allow_missing_files: bool = False,
) -> None:  # fmt: skip
    prefixes, destination = _texts(checkpoint_prefixes), _path(destination_prefix)
    present = [prefix for prefix in prefixes if not allow_missing_files or files.exists(f"{prefix}.index")]
    if not present:
        raise ValueError(f"At least one of the checkpoints to merge must exist: {prefixes}")
    bundle.merge_bundles(present, destination)
    for folder in set(map(os.path.dirname, prefixes)) - {os.path.dirname(destination)} if delete_old_dirs else ():
        with contextlib.suppress(errors.OpError):
            if not files.listdir(folder):
                files.rmtree(folder)


@op(
    "ShardedFilename(basename: string, shard: int32, num_shards: int32) -> filename: string",
    shape=_scalar_names,
    host=True,
    gradient=False,
)
def sharded_filename(basename: Array, shard: Array, num_shards: Array) -> Any:
    return b"%s-%05d-of-%05d" % (basename.item(), shard.item(), num_shards.item())


@op(
    "ShardedFilespec(basename: string, num_shards: int32) -> filename: string",
    shape=_scalar_names,
    host=True,
    gradient=False,
)
def sharded_filespec(basename: Array, num_shards: Array) -> Any:
    return b"%s-?????-of-%05d" % (basename.item(), num_shards.item())
