"""Compiles a model ahead of time, into an object file and a C header."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from headrace._src.backends.cpu.target import Target
from headrace._src.standalone import emission, header, weights
from headrace._src.standalone.freezing import Frozen, freeze
from headrace._src.standalone.sources import Model

_SPARE_BYTES = 200_000  # What packing and folding may add to the weights,
_ADDED_BYTES = 460_000  # unless that and the code would come to more than this.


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

    def attempt(spare: float) -> tuple[Library, int]:
        frozen = freeze(model, winograd=speed)
        overwrites = dict(enumerate(frozen.block.params[len(frozen.inputs) :], len(frozen.outputs)))
        prepared = weights.Prepared(frozen.block, overwrites, target, spare)
        built = emission.emit(frozen, prepared, target, check_name(name))
        return Library(frozen, built, header.write(frozen, target, name, built.workspace_bytes)), prepared.growth

    library, growth = attempt(math.inf if speed else _SPARE_BYTES)
    room = max(_ADDED_BYTES - (len(library.built.code) - library.built.stored_bytes), 0)
    return library if speed or growth <= room else attempt(room)[0]
