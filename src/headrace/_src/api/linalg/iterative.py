"""Solving a linear system by iteration, for an operator too large to factor."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace._src.api.elementwise import conj
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.tracing.loops import while_loop


class CGState(NamedTuple):
    i: Any
    x: Any
    r: Any
    p: Any
    gamma: Any


def conjugate_gradient(
    operator: Any, rhs: Any, preconditioner: Any = None, x: Any = None, tol: float = 1e-5, max_iter: int = 20,
    name: str = "conjugate_gradient",
) -> CGState:  # fmt: skip
    """Solves `operator @ x = rhs` until the residual `r` has shrunk by the factor `tol`, in `i` steps."""
    if not (operator.is_self_adjoint and operator.is_positive_definite):
        raise ValueError("Expected a self-adjoint, positive definite operator.")

    def dot(a: Any, b: Any) -> Any:
        return raw.Sum(conj(a) * b, -1)

    def step(state: CGState) -> tuple[CGState]:
        image = operator.matvec(state.p)
        length = raw.DivNoNan(state.gamma, dot(state.p, image))[..., None]
        residual = state.r - length * image
        eased = ease(residual)
        gamma = dot(residual, eased)
        direction = eased + raw.DivNoNan(gamma, state.gamma)[..., None] * state.p
        return (CGState(state.i + 1, state.x + length * state.p, residual, direction, gamma),)

    def unfinished(state: CGState) -> Any:
        return (state.i < max_iter) & raw.Any(raw.Reshape(abs(dot(state.r, state.r)) > goal, [-1]), 0)

    ease = preconditioner.matvec if preconditioner is not None else lambda vector: vector
    rhs = convert_to_tensor(rhs, operator.dtype)
    x = raw.ZerosLike(rhs) if x is None else convert_to_tensor(x, operator.dtype)
    residual = rhs - operator.matvec(x)
    direction, goal = ease(residual), tol * tol * abs(dot(residual, residual))
    start = CGState(convert_to_tensor(0), x + raw.ZerosLike(residual), residual, direction, dot(residual, direction))
    return while_loop(unfinished, step, (start,))[0]
