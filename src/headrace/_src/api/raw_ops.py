"""The functions of `tf.raw_ops`: each op, taking only keywords, under the names that they have in Python."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace._src.base import errors
from headrace._src.core.registry import OPS, raw

_REDUCTIONS = ("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
_RENAMED = {
    **dict.fromkeys(_REDUCTIONS, {"reduction_indices": "axis"}),
    **dict.fromkeys(("Split", "SplitV"), {"split_dim": "axis"}),
    "ExpandDims": {"dim": "axis"},
    "Select": {"t": "x", "e": "y"},
    "Squeeze": {"squeeze_dims": "axis"},
    "Where": {"input": "condition"},
}
_CUDNN = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")


def _no_kernel(name: str, /, **_: Any) -> None:
    """On a GPU, Keras tries these first, and takes this error as the sign to build its own loop."""
    raise errors.NotFoundError.of(f"headrace has no kernel for the op {name}. Use a loop, which is compiled whole.")


def raw_op(name: str) -> Callable[..., Any]:
    """Returns the public function for an op, or raises AttributeError."""
    if name in _CUDNN:
        return functools.partial(_no_kernel, name)
    entry = getattr(raw, name)
    renamed = _RENAMED.get(name, {})
    parameters = inspect.signature(entry).parameters
    own_names = {renamed.get(own, own): own for own in parameters}

    def function(*args: Any, **kwargs: Any) -> Any:
        if args:
            raise TypeError(f"{name} only takes keyword args (possible keys: {list(own_names)}).")
        if unknown := kwargs.keys() - own_names.keys():
            raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
        return entry(**{own_names[key]: value for key, value in kwargs.items()})

    shown = [parameters[own].replace(name=key, kind=inspect.Parameter.KEYWORD_ONLY) for key, own in own_names.items()]
    summary = f"Runs the op `{OPS[name].signature}`."
    function.__name__ = function.__qualname__ = name
    function.__doc__ = "\n\n".join(filter(None, (summary, entry.__doc__)))
    function.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    return function
