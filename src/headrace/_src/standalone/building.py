"""Compiles a model ahead of time, into an object file and a C header."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from headrace._src.backends.cpu.target import Target
from headrace._src.standalone import emission, header, weights
from headrace._src.standalone.freezing import Frozen, freeze
from headrace._src.standalone.sources import Model


class Library(NamedTuple):
    frozen: Frozen
    built: emission.Built
    header: str


def check_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"The name {name!r} must be a letter and then letters, digits and underscores.")
    return name


def build(model: Model, target: Target, name: str, speed: bool = False) -> Library:
    """With `speed`, weights are stored in whatever form runs fastest, however much larger that is."""
    frozen = freeze(model, winograd=speed)
    block = frozen.block
    overwrites = dict(enumerate(block.params[len(frozen.inputs) :], len(frozen.outputs)))
    prepared = weights.Prepared(block, overwrites, target, math.inf if speed else weights.SPARE_BYTES)
    built = emission.emit(frozen, prepared, target, check_name(name))
    return Library(frozen, built, header.write(frozen, target, name, built.workspace_bytes))
