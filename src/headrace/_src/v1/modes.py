"""The switches between TensorFlow 1's behaviour and TensorFlow 2's. Each is for the whole process."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from headrace._src.base.tensor_shape import Dimension, TensorShape
from headrace._src.core.graph import Graph, outermost, set_graph_mode
from headrace._src.core.operators import Operators
from headrace._src.core.state import state

_EQUALITY = {name: vars(Operators)[name] for name in ("__eq__", "__ne__", "__hash__")}
_SIZES = {name: vars(TensorShape)[name] for name in ("__getitem__", "__iter__")}
_asked = {"resource_variables": True, "control_flow_v2": True}


def disable_eager_execution() -> None:
    """From now on ops are added to the default graph, for a session to run."""
    set_graph_mode(True)


def enable_eager_execution(config: Any = None, device_policy: Any = None, execution_mode: Any = None) -> None:
    """From now on ops run as they are called. It is too late once the default graph has any."""
    if type(state).graph is not None and Graph.process_default.version:
        raise ValueError("tf.enable_eager_execution must be called at program startup.")
    set_graph_mode(False)


def executing_eagerly_outside_functions() -> bool:
    """Whether ops would run as they are called, on stepping out of every function being traced."""
    return outermost(state.graph) is None


def _for_users(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """A method in its old form, except to our own code, which is written for the new one."""

    def method(*arguments: Any) -> Any:
        inside = sys._getframe(1).f_globals.get("__name__", "").startswith("headrace._src.")
        return (ours if inside else theirs)(*arguments)

    return method


def _install(kind: type, methods: dict[str, Any], old_forms: tuple[Any, ...] = ()) -> None:
    for place, (name, method) in enumerate(methods.items()):
        setattr(kind, name, _for_users(method, old_forms[place]) if old_forms else method)


def disable_tensor_equality() -> None:
    """Makes `==` on tensors and variables ask for identity, and lets them be hashed."""
    _install(Operators, _EQUALITY, (lambda x, y: x is y, lambda x, y: x is not y, id))


def enable_tensor_equality() -> None:
    """Makes `==` on tensors and variables compare their elements."""
    _install(Operators, _EQUALITY)


def disable_v2_tensorshape() -> None:
    """Makes the items of a TensorShape `Dimension`s."""

    def item(shape: TensorShape, key: Any) -> Any:
        return shape[key] if isinstance(key, slice) else Dimension(shape[key])

    _install(TensorShape, _SIZES, (item, lambda shape: map(Dimension, iter(shape))))


def enable_v2_tensorshape() -> None:
    """Makes the items of a TensorShape integers or None."""
    _install(TensorShape, _SIZES)


def _switch(feature: str) -> tuple[Callable[[], None], Callable[[], None], Callable[[], bool]]:
    """Variables and control flow have one form here, so these only remember what was asked for."""
    return lambda: _asked.update({feature: True}), lambda: _asked.update({feature: False}), lambda: _asked[feature]


enable_resource_variables, disable_resource_variables, resource_variables_enabled = _switch("resource_variables")
enable_control_flow_v2, disable_control_flow_v2, control_flow_v2_enabled = _switch("control_flow_v2")


def output_all_intermediates(state: bool | None) -> None:
    """A loop or a branch may be differentiated after it has run, so it never needs to output more in advance."""


def disable_v2_behavior() -> None:
    """Makes every choice here TensorFlow 1's."""
    disable_eager_execution()
    disable_tensor_equality()
    disable_v2_tensorshape()
    _asked.update(dict.fromkeys(_asked, False))


def enable_v2_behavior() -> None:
    """Makes every choice here TensorFlow 2's."""
    enable_eager_execution()
    enable_tensor_equality()
    enable_v2_tensorshape()
    _asked.update(dict.fromkeys(_asked, True))
