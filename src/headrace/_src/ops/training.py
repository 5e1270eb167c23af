"""The optimizers' update ops. Each rule maps the old values of a variable and its slots to the new ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base.dtypes import INDEX, INEXACT
from headrace._src.core.cell import Cell
from headrace._src.core.registry import Attr, op
from headrace._src.core.turns import RUNNING, UPDATING, wait_for_writers
from headrace._src.ops import shapes
from headrace._src.prims import Array

Rule = Callable[..., Sequence[Array]]


def _check(cells: Sequence[Cell], inputs: dict[str, Array], gradient: str, leading: Sequence[int] = ()) -> None:
    shape, given = cells[0].read().shape, inputs[gradient]
    if any(cell.read().shape != shape or cell.element.numpy != given.dtype for cell in cells):
        raise ValueError(f"The variable and its slots must have one shape, and the gradient's type {given.dtype}")
    if given.shape != (*leading, *shape[len(leading) :]) or len(leading) > len(shape):
        raise ValueError(f"var and {gradient} do not have the same shape: {list(shape)} and {list(given.shape)}")
    for name, value in inputs.items():
        if name != gradient and value.ndim:
            raise ValueError(f"{name} is not a scalar: {list(value.shape)}")


def _updated(rule: Rule, values: Sequence[Array], inputs: dict[str, Array], attrs: dict[str, Any]) -> list[Array]:
    wide = {name: p.widen(x) for name, x in inputs.items()}
    return [p.cast(y, values[0].dtype) for y in rule(*map(p.widen, values), **wide, **attrs)]


def _define(name: str, rule: Rule, slots: str, others: str, **options: bool) -> None:
    """Registers the dense op, or the one for rows if `others` names `indices`."""
    names, count = others.split(), len(slots.split())

    def body(*arrays: Any, use_locking: bool, **attrs: Any) -> None:
        cells, inputs = arrays[:count], dict(zip(names, arrays[count:]))
        indices = inputs.pop("indices", None)
        with UPDATING:
            if RUNNING:
                wait_for_writers(cells)
            if indices is None:
                _check(cells, inputs, "grad" if "grad" in inputs else "delta")
                for cell, value in zip(cells, _updated(rule, [cell.read() for cell in cells], inputs, attrs)):
                    cell.write(value)
                return
            if indices.ndim != 1:
                raise ValueError("indices must be one-dimensional")
            _check(cells, inputs, "grad", indices.shape)
            p.check_range(indices, cells[0].read().shape[0])
            while indices.size:  # A row that is listed again is updated again.
                rows, first = np.unique(indices, return_index=True)
                part = {**inputs, "grad": inputs["grad"][first]}
                for cell, value in zip(cells, _updated(rule, [cell.read()[rows] for cell in cells], part, attrs)):
                    cell.scatter([rows], value, "set")
                indices, inputs["grad"] = np.delete(indices, first), np.delete(inputs["grad"], first, 0)

    listed = [f"{slot}: resource" for slot in slots.split()]
    listed += [f"{x}: {'Tindices' if x == 'indices' else 'T'}" for x in names]
    # Rows come from Unique, whose size changes at every step, so compiling their update would gain nothing.
    kinds: dict[str, Any] = {"host": True, "Tindices": INDEX} if "indices" in names else {}
    definition = op(f"{name}({', '.join(listed)})", shape=shapes.nothing, stateful=True, T=INEXACT, **kinds)(body)
    vars(definition)["attrs"] = tuple(Attr(x, "bool", value) for x, value in {"use_locking": False, **options}.items())


def _momentum(var: Array, accum: Array, lr: Array, grad: Array, momentum: Array, use_nesterov: bool) -> Any:
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum


def _keras_momentum(var: Array, accum: Array, lr: Array, grad: Array, momentum: Array, use_nesterov: bool) -> Any:
    accum = accum * momentum - grad * lr
    return var + (accum * momentum - grad * lr if use_nesterov else accum), accum


def _adam(
    var: Array, m: Array, v: Array, beta1_power: Array, beta2_power: Array, lr: Array, beta1: Array, beta2: Array,
    epsilon: Array, grad: Array, use_nesterov: bool,
) -> Any:  # fmt: skip
    rate = lr * p.sqrt(1 - beta2_power) / (1 - beta1_power)
    m, v = m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return var - direction * rate / (p.sqrt(v) + epsilon), m, v


def _adagrad(var: Array, accum: Array, lr: Array, grad: Array, update_slots: bool, epsilon: Array = 0) -> Any:
    accum = accum + grad * grad if update_slots else accum
    return var - grad * lr / (p.sqrt(accum) + epsilon), accum


def _adadelta(var: Array, accum: Array, steps: Array, lr: Array, rho: Array, epsilon: Array, grad: Array) -> Any:
    accum = accum * rho + grad * grad * (1 - rho)
    step = p.sqrt(steps + epsilon) / p.sqrt(accum + epsilon) * grad
    return var - step * lr, accum, steps * rho + step * step * (1 - rho)


def _rms_prop(var: Array, *slots: Array, lr: Array, rho: Array, momentum: Array, epsilon: Array, grad: Array) -> Any:
    *means, squares, step = slots  # Only the centered form keeps the gradient's mean.
    means, squares = [x + (grad - x) * (1 - rho) for x in means], squares + (grad * grad - squares) * (1 - rho)
    step = step * momentum + grad * lr / p.sqrt((squares - means[0] * means[0] if means else squares) + epsilon)
    return var - step, *means, squares, step


def _ftrl(
    var: Array, accum: Array, linear: Array, grad: Array, lr: Array, l1: Array, l2: Array, lr_power: Array,
    multiply_linear_by_lr: bool, l2_shrinkage: Array = 0,
) -> Any:  # fmt: skip
    grown = accum + grad * grad
    old, new = p.power(accum, -lr_power), p.power(grown, -lr_power)
    shrunk = grad + 2 * l2_shrinkage * var
    if multiply_linear_by_lr:
        linear, limit, curvature = linear + shrunk * lr - (new - old) * var, l1 * lr, new + 2 * l2 * lr
    else:
        linear, limit, curvature = linear + shrunk - (new - old) / lr * var, l1, new / lr + 2 * l2
    moved = (p.clamp(linear, -limit, limit) - linear) / curvature
    return p.select(p.abs(linear) > limit, moved, p.zeros((), var.dtype)), grown, linear


_define("ResourceApplyGradientDescent", lambda var, alpha, delta: [var - delta * alpha], "var", "alpha delta")
_define("ResourceApplyMomentum", _momentum, "var accum", "lr grad momentum", use_nesterov=False)
_define("ResourceSparseApplyMomentum", _momentum, "var accum", "lr grad indices momentum", use_nesterov=False)
_define("ResourceApplyKerasMomentum", _keras_momentum, "var accum", "lr grad momentum", use_nesterov=False)
_define(
    "ResourceSparseApplyKerasMomentum", _keras_momentum, "var accum", "lr grad indices momentum", use_nesterov=False
)
_define(
    "ResourceApplyAdam", _adam, "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad", use_nesterov=False
)
_define("ResourceApplyAdagrad", _adagrad, "var accum", "lr grad", update_slots=True)
_define("ResourceSparseApplyAdagrad", _adagrad, "var accum", "lr grad indices", update_slots=True)
_define("ResourceApplyAdagradV2", _adagrad, "var accum", "lr epsilon grad", update_slots=True)
_define("ResourceSparseApplyAdagradV2", _adagrad, "var accum", "lr epsilon grad indices", update_slots=True)
_define("ResourceApplyAdadelta", _adadelta, "var accum accum_update", "lr rho epsilon grad")
_define("ResourceSparseApplyAdadelta", _adadelta, "var accum accum_update", "lr rho epsilon grad indices")
_define("ResourceApplyRMSProp", _rms_prop, "var ms mom", "lr rho momentum epsilon grad")
_define("ResourceSparseApplyRMSProp", _rms_prop, "var ms mom", "lr rho momentum epsilon grad indices")
_define("ResourceApplyCenteredRMSProp", _rms_prop, "var mg ms mom", "lr rho momentum epsilon grad")
_define("ResourceSparseApplyCenteredRMSProp", _rms_prop, "var mg ms mom", "lr rho momentum epsilon grad indices")
for _name, _inputs in {
    "ResourceApplyFtrl": "grad lr l1 l2 lr_power",
    "ResourceApplyFtrlV2": "grad lr l1 l2 l2_shrinkage lr_power",
    "ResourceSparseApplyFtrl": "grad indices lr l1 l2 lr_power",
    "ResourceSparseApplyFtrlV2": "grad indices lr l1 l2 l2_shrinkage lr_power",
}.items():
    _define(_name, _ftrl, "var accum linear", _inputs, multiply_linear_by_lr=False)
