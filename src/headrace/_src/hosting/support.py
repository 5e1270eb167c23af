"""The few private functions of TensorFlow's that Keras calls and that have no public equal."""

from __future__ import annotations

import contextlib
from typing import Any

import headrace
from headrace._src.api.extension_type import NAMED_SPECS
from headrace._src.core import placement
from headrace._src.core.graph import building
from headrace._src.core.static import static_value
from headrace._src.tracing.branches import cond

_SPECS = ("TensorSpec", "SparseTensorSpec", "RaggedTensorSpec", "IndexedSlicesSpec", "TensorArraySpec", "OptionalSpec")


def tf2_enabled() -> bool:
    return True


def eager_mode() -> contextlib.AbstractContextManager[Any]:
    return building(None)


def smart_cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """tf.cond, but only the chosen function is called if the value of `pred` is known now."""
    known = static_value(pred) if hasattr(type(pred), "__tf_tensor__") else pred
    if known is None:
        return cond(pred, true_fn, false_fn, name)
    return true_fn() if known else false_fn()


class Context:
    """What Keras asks of TensorFlow's eager context."""

    def clear_kernel_cache(self) -> None:
        """Compiled code goes with the function that owns it, so nothing is left to clear."""


def spec_name(cls: type) -> str:
    """The name under which a built-in TypeSpec, or that of a named extension type, is stored."""
    for name, spec in NAMED_SPECS.items():
        if spec is cls:
            return name
    if cls.__name__ not in _SPECS:
        raise ValueError(f"TypeSpec {cls.__module__}.{cls.__name__} has not been registered.")
    return f"tf.{cls.__name__}"


def spec_named(name: str) -> Any:
    if name in NAMED_SPECS:
        return NAMED_SPECS[name]
    if name.removeprefix("tf.") not in _SPECS:
        raise ValueError(f"No TypeSpec has been registered with name {name!r}")
    return getattr(headrace, name.removeprefix("tf."))


def reset_context() -> None:
    """Lets the devices be configured again. Tensors and variables stay as they are."""
    placement.Layout.in_use = False
