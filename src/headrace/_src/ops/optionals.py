"""The ops on a value that may be absent. Saved branches use them for what only one side computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.core.registry import DTypes, Shapes, op
from headrace._src.core.tensor import Opaque
from headrace._src.ops.shapes import scalar


class Maybe(Opaque):
    """The value of an Optional's variant tensor."""

    def __init__(self, element: Sequence[Any] | None) -> None:
        self.element = element

    def __repr__(self) -> str:
        return "<optional without a value>" if self.element is None else "<optional>"


def declared(*_: Any, output_shapes: Shapes, **__: Any) -> Shapes:
    return output_shapes


@op("OptionalNone() -> optional: variant", shape=scalar, host=True, gradient=False)
def optional_none() -> Maybe:
    return Maybe(None)


@op("OptionalFromValue(components: *Toutput_types) -> optional: variant", shape=scalar, host=True)
def optional_from_value(components: list[Any]) -> Maybe:
    return Maybe(components)


@op("OptionalHasValue(optional: variant) -> has_value: bool", shape=scalar, host=True, gradient=False)
def optional_has_value(optional: Maybe) -> np.ndarray:
    return np.array(optional.element is not None)


@op("OptionalGetValue(optional: variant) -> components: *output_types", shape=declared, host=True)
def optional_get_value(optional: Maybe, *, output_types: DTypes, output_shapes: Shapes) -> Sequence[Any]:
    if optional.element is None:
        raise ValueError("The given optional does not have a value.")
    return optional.element
