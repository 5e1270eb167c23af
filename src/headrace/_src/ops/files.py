"""Ops that read, write and list files."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from headrace._src.base import files
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.prims import Array


def _write_shape(filename: Operand, contents: Operand) -> Any:
    shapes.with_rank(filename, 0, "filename")
    shapes.with_rank(contents, 0, "contents")
    return []


@op(
    "ReadFile(filename: string) -> contents: string",
    shape=lambda filename: shapes.with_rank(filename, 0, "filename"),
    host=True,
    gradient=False,
)
def read_file(filename: Array) -> Any:
    return files.read_bytes(filename.item())


@op("WriteFile(filename: string, contents: string)", shape=_write_shape, host=True, stateful=True)
def write_file(filename: Array, contents: Array) -> None:
    path = filename.item()
    files.makedirs(os.path.dirname(path))
    with files.GFile(path, "wb") as file:
        file.write(contents.item())


@op("MatchingFiles(pattern: string) -> filenames: string", shape=lambda _: (None,), host=True, gradient=False)
def matching_files(pattern: Array) -> Array:
    return np.array(sorted(map(os.fsencode, files.glob(pattern.ravel().tolist()))), object)
