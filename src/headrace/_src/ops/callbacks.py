"""The ops that call back into Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.core.registry import DTypes, op
from headrace._src.prims import Array


class Token(str):
    """The name of a Python function, which carries the function so that it lives as long as its graph."""

    function: Callable[[list[Array]], list[Array]]


def _call(input: list[Array], *, token: str, Tout: DTypes) -> list[Array]:
    if not isinstance(token, Token):
        raise ValueError(f"The callback {token} is not found: a Python function is not saved with its graph.")
    return token.function(input)


def _unknown(input: Any, *, Tout: DTypes, **_: Any) -> list[None]:
    return [None] * len(Tout)


for _name in ("PyFunc", "PyFuncStateless"):
    _signature = f"{_name}(input: *Tin) -> output: *Tout"
    op(_signature, shape=_unknown, host=True, stateful=_name == "PyFunc", gradient=False)(_call)


@op("EagerPyFunc(input: *Tin) -> output: *Tout", shape=_unknown, host=True, stateful=True)
def eager_callback(input: list[Array], *, token: str, Tout: DTypes, is_async: bool = False) -> list[Array]:
    """tf.py_function gives each use of this op a gradient of its own."""
    return _call(input, token=token, Tout=Tout)
