"""Derivatives built from several reverse passes: Jacobians, Hessians and forward mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import is_known
from headrace._src.core.backprop import backprop, differentiable
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.operation import Record
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.ops.basic import shape_of
from headrace._src.ops.zeros import gradient_type, zero_gradient
from headrace._src.tracing.loops import stack_results
from headrace._src.tracing.recorder import Recorder, new_recorder, recording
from headrace._src.tracing.tape import (
    UnconnectedGradients,
    as_list,
    differentiate,
    gradients,
    graph_records,
    tensors_of,
)


def _reshaped(x: Any, first: Any, rest: Any, static: Any) -> Any:
    """`x` with the shape `first + rest`, of which `static` is what is known now."""
    if is_known(static._dims):
        return raw.Reshape(x, static._dims)
    result = raw.Reshape(x, raw.ConcatV2([convert_to_tensor(part, dtypes.int32) for part in (first, rest)], 0))
    result.set_shape(static)
    return result


def _unit(index: Any, size: Any, dtype: Any) -> Any:
    return raw.Cast(raw.Equal(raw.Range(0, size, 1), index), dtype)


def _dense(gradients: Any) -> Any:
    return nest.map_structure(lambda dx: None if dx is None else convert_to_tensor(dx), gradients)


def jacobian(records: Sequence[Record], target: Any, sources: Any, unconnected: Any) -> Any:
    target = convert_to_tensor(target)
    size, shape = raw.Size(target), shape_of(target)

    def row(index: Any) -> Any:
        seed = raw.Reshape(_unit(index, size, target.dtype), shape)
        return _dense(differentiate(records, target, sources, seed, unconnected))

    def arrange(rows: Any, source: Any) -> Any:
        if rows is None:
            return None
        return _reshaped(rows, shape, raw.Shape(rows)[1:], target.shape + source.shape)

    return nest.map_structure(arrange, stack_results(size, row), sources)


def batch_jacobian(records: Sequence[Record], target: Any, source: Any, unconnected: Any) -> Any:
    target = convert_to_tensor(target)
    too_flat = any(x.shape.rank is not None and x.shape.rank < 2 for x in (target, source))
    if too_flat or not target.shape[:1].is_compatible_with(source.shape[:1]):
        raise ValueError(
            f"The target {target.shape} and the source {source.shape} must have rank at least 2 and the same first "
            "dimension."
        )
    shape = raw.Shape(target)
    size = raw.Prod(shape[1:], 0)

    def row(index: Any) -> Any:
        seed = raw.BroadcastTo(raw.Reshape(_unit(index, size, target.dtype), shape[1:]), shape_of(target))
        dx = _dense(differentiate(records, target, source, seed, unconnected))
        return zero_gradient(tensors_of(source)[0]) if dx is None else dx

    rows = stack_results(size, row)
    order = raw.ConcatV2([[1, 0], raw.Range(2, raw.Rank(rows), 1)], 0)
    return _reshaped(raw.Transpose(rows, order), shape, raw.Shape(rows)[2:], target.shape + source.shape[1:])


def hessians(
    ys: Any, xs: Any, gate_gradients: bool = False, aggregation_method: Any = None, name: str = "hessians"
) -> list[Any]:
    """In a graph, returns the second derivatives of the sum of `ys` for each of `xs`."""
    graph_records("hessians")
    zero = UnconnectedGradients.ZERO
    firsts = _dense(gradients(ys, xs, unconnected_gradients=zero))
    return [jacobian(graph_records("hessians"), dx, x, zero) for x, dx in zip(as_list(xs), firsts)]


class ForwardAccumulator:
    """Gives the change in what its `with` block computes as `primals` move along `tangents`.

    A gradient is linear in its seed, so differentiating it again with respect to the seed gives this.
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        nest.assert_same_structure(primals, tangents)
        self._primals = [x for leaf in nest.flatten(primals) for x in tensors_of(leaf)]
        if len({x._key for x in self._primals}) < len(self._primals):
            raise ValueError("A tensor was specified as a primal multiple times. This may indicate an error.")
        given = nest.flatten(tangents, expand_composites=len(self._primals) != len(nest.flatten(primals)))
        self._tangents = [convert_to_tensor(dx, gradient_type(x)[0]) for x, dx in zip(self._primals, given)]
        self._recorder: Recorder = new_recorder(True, False)
        self._outer: tuple[Any, ...] = ()
        for x in self._primals:
            self._recorder.watch(x)

    def __enter__(self) -> ForwardAccumulator:
        if self._recorder in state.tapes:
            raise ValueError("Accumulator is already recording.")
        self._outer = state.tapes
        state.tapes += (self._recorder,)
        return self

    def __exit__(self, *error: Any) -> None:
        state.tapes = tuple(tape for tape in state.tapes if tape is not self._recorder)

    def jvp(self, primals: Any, unconnected_gradients: Any = UnconnectedGradients.NONE) -> Any:
        """Returns the Jacobian-vector product for each of a nest of tensors computed in the block."""
        zero = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO

        def product(leaf: Any) -> Any:
            (y,) = tensors_of(leaf)
            # Those that enclosed the block see this as part of it, even if it is asked for afterwards.
            others = [tape for tape in dict.fromkeys(self._outer + state.tapes) if tape is not self._recorder]
            with recording(*others):
                found = self._product(y) if differentiable(y) else None
                return zero_gradient(y) if found is None and zero else found

        return nest.map_structure(product, primals)

    def _product(self, y: Any) -> Any:
        seed, inner = raw.Identity(zero_gradient(y)), new_recorder(True, False)
        inner.watch(seed)
        with recording(*state.tapes, inner):
            found = _dense(backprop(list(self._recorder.records), [y], [seed], self._primals))
        pairs = [(dx, tangent) for dx, tangent in zip(found, self._tangents) if dx is not None]
        return _dense(backprop(inner.records, [dx for dx, _ in pairs], [tangent for _, tangent in pairs], [seed])[0])
