"""The fused LSTM, RNN and SVDF operators, whose state is in variable tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.core.registry import raw
from headrace._src.lite import fixed_point, quantized
from headrace._src.lite.calls import Call, constant, translates
from headrace._src.lite.quantized import F32, I32, Grid, activate, dequantize, quantize, real_product
from headrace._src.prims import Array
from headrace._src.tracing.loops import while_loop

Step = Callable[..., list[Any]]  # From one time's inputs and the state to the next state, the output first.
Gate = Callable[[int, Array], Array]  # From 0 to 3 (input, forget, cell, output) and the cell, to a gate's input.
_GATE_SCALE = F32.type(2**-12)  # An integer LSTM holds a gate's input in 16 bits, of which 12 are the fraction.


def _scan(step: Step, inputs: Any, state: list[Any], time_major: bool, backward: bool) -> tuple[Any, list[Any]]:
    """Runs `step` along the time axis of `inputs`, if it has one. Returns all the outputs, and the last state."""
    axis = 0 if time_major else 1
    if inputs.shape.rank == 2:
        state = step(inputs, *state)
        return state[0], state
    if inputs.shape.rank == 3 and inputs.shape[axis] == 1:
        state = step(raw.Squeeze(inputs, [axis]), *state)
        return raw.ExpandDims(state[0], axis), state
    sizes = raw.Shape(inputs)
    count = sizes[axis]

    def body(done: Any, outputs: Any, *state: Any) -> list[Any]:
        time = count - 1 - done if backward else done
        new = step(raw.GatherV2(inputs, time, axis), *state)
        corner = raw.Pack([time, 0, 0] if time_major else [0, time, 0])
        return [done + 1, raw.XlaDynamicUpdateSlice(outputs, raw.ExpandDims(new[0], axis), corner), *new]

    empty = raw.Fill(raw.Pack([sizes[0], sizes[1], raw.Shape(state[0])[-1]]), constant(0, state[0].dtype.numpy))
    _, outputs, *state = while_loop(lambda done, *_: done < count, body, [constant(0, np.int32), empty, *state])
    return outputs, state


def _stacked(call: Call, tensors: Sequence[Any], places: Sequence[int]) -> tuple[Any, Grid | None]:
    """The gates' weights as one matrix, with a scale for each row."""
    present = [at for at in places if tensors[at] is not None]
    joined, grids = raw.ConcatV2([tensors[at] for at in present], 0), [call.grid(at) for at in present]
    if grids[0] is None:
        return joined, None
    scales = [np.broadcast_to(grid.scales, tensors[at].shape[0]) for at, grid in zip(present, grids)]
    return joined, grids[0]._replace(scales=np.concatenate(scales), axis=0)


class _Lstm:
    """One direction of an LSTM in floats. Its weights start at input `first`, and its state is at `state`."""

    def __init__(self, call: Call, tensors: Sequence[Any], x: int, first: int, state: int) -> None:
        self.call, self.x, self.first, self.state, self.tensors = call, x, first, state, tensors
        self.weights, self.weights_grid = _stacked(call, tensors, range(first, first + 4))
        self.recurrent, self.recurrent_grid = _stacked(call, tensors, range(first + 4, first + 8))
        self.biases, self.bias_grid = _stacked(call, tensors, range(first + 11, first + 15))
        self.coupled = tensors[first] is None  # The input gate is then what the forget gate leaves.
        self.norms = list(tensors[20:24]) if len(tensors) == 24 else [None] * 4
        self.normalized = self.norms[1] is not None

    def run(self, backward: bool = False) -> Any:
        call, tensors, first = self.call, self.tensors, self.first
        fixed = [
            self.recurrent,
            self.biases,
            *tensors[first + 8 : first + 11],
            *tensors[first + 15 : first + 17],
            *self.norms,
        ]

        def step(given: Any, *state: Any) -> list[Any]:
            return call.compute(self._step, [given, *state, *fixed], [x.dtype for x in state])

        (given,) = call.compute(self.from_inputs, [tensors[self.x], self.weights, self.biases], [self.biases.dtype])
        state = list(tensors[self.state : self.state + 2])
        outputs, state = _scan(step, given, state, call.options.get("time_major", True), backward)
        for at, value in enumerate(state, self.state):
            call.builder.assign(call, at, value)
        return outputs

    def _step(
        self, given: Array, hidden: Array, cell: Array, recurrent: Array, biases: Array, *rest: Array
    ) -> list[Array]:
        fed, units = self.from_state(hidden, recurrent), cell.shape[-1]
        if fed.shape != given.shape or given.shape != (*cell.shape[:-1], units * (4 - self.coupled)):
            raise ValueError(f"a state of shape {list(cell.shape)} does not fit gates of shape {list(given.shape)}")

        def gate(which: int, cell: Array) -> Array:
            part = (..., slice((which - self.coupled) * units, (which - self.coupled + 1) * units))
            value, peephole = p.index(given, part) + p.index(fed, part), min(which, 2)
            if which != 2 and rest[peephole] is not None:
                value = self.peep(which, value, cell, rest[peephole], self.call.grid(self.first + 8 + peephole))
            return self.normalize(which, value, rest[5 + which], biases, part) if self.normalized else value

        results = self.advance(gate, cell, *rest[3:5])
        if [x.shape for x in results] != [hidden.shape, cell.shape]:
            raise ValueError(
                f"a state of shape {list(hidden.shape)} does not fit an output of {list(results[0].shape)}"
            )
        return results

    def from_inputs(self, x: Array, weights: Array, biases: Array) -> Array:
        product = real_product(x, None, weights, self.weights_grid)
        return product if self.normalized else product + biases

    def from_state(self, hidden: Array, recurrent: Array) -> Array:
        if recurrent.ndim == 1:  # Each unit feeds only itself.
            return p.concat([hidden] * (4 - self.coupled), -1) * dequantize(recurrent, self.recurrent_grid)
        return real_product(hidden, None, recurrent, self.recurrent_grid)

    def peep(self, which: int, value: Array, cell: Array, weights: Array, grid: Any) -> Array:
        return value + dequantize(weights, grid) * cell

    def normalize(self, which: int, value: Array, factors: Array, biases: Array, part: Any) -> Array:
        units = F32.type(value.shape[-1])
        value = value - p.reduce_sum(value, -1, keepdims=True) / units
        value = value / p.sqrt(p.reduce_sum(value * value, -1, keepdims=True) / units + F32.type(1e-8))
        return value * dequantize(factors, self.call.grid(20 + which)) + p.index(
            dequantize(biases, self.bias_grid), part
        )

    def advance(self, gate: Gate, cell: Array, projection: Array | None, bias: Array | None) -> list[Array]:
        options, activation = self.call.options, self.call.activation
        forget = p.logistic(gate(1, cell))
        admit = F32.type(1) - forget if self.coupled else p.logistic(gate(0, cell))
        cell = _clip(forget * cell + admit * activate(gate(2, cell), activation), options["cell_clip"])
        output = p.logistic(gate(3, cell)) * activate(cell, activation)
        if projection is not None:
            output = real_product(output, None, projection, self.call.grid(self.first + 15))
            output = _clip(output if bias is None else output + bias, options["proj_clip"])
        return [output, cell]


class _IntegerLstm(_Lstm):
    """Inputs and outputs have 8 bits, and the gates and the cell 16."""

    def _gate_scale(self, which: int) -> Any:
        return self._intermediate(which).scale if self.normalized else _GATE_SCALE

    def _intermediate(self, which: int) -> Any:
        if len(self.call.operator.intermediates) != 5:
            raise NotImplementedError("an integer LSTM must have 16-bit gates, and so five intermediate tensors")
        return quantized.grid_of(self.call.tensors[self.call.operator.intermediates[which]])

    def _product(
        self, x: Array, grid: Any, weights: Array, weights_grid: Any, bias: Array | None, scales: Any
    ) -> Array:
        sums = quantized.product_sums(x, grid, weights, weights_grid, bias)
        return fixed_point.rescale(sums, weights_grid.scales * grid.scale / scales)

    def _gate_scales(self, weights: Array) -> np.ndarray:
        return np.repeat(
            [self._gate_scale(which) for which in range(self.coupled, 4)], weights.shape[0] // (4 - self.coupled)
        )

    def from_inputs(self, x: Array, weights: Array, biases: Array) -> Array:
        bias, grid = None if self.normalized else biases, self.call.grid(self.x)
        return fixed_point.saturate(
            self._product(x, grid, weights, self.weights_grid, bias, self._gate_scales(weights))
        )

    def from_state(self, hidden: Array, recurrent: Array) -> Array:
        grid = self.call.grid(self.state)
        return self._product(hidden, grid, recurrent, self.recurrent_grid, None, self._gate_scales(recurrent))

    def peep(self, which: int, value: Array, cell: Array, weights: Array, grid: Any) -> Array:
        scale = self.call.grid(self.state + 1).scale * grid.scale / self._gate_scale(which)
        return fixed_point.saturate(value) + fixed_point.rescale(p.cast(weights, I32) * cell, scale)

    def normalize(self, which: int, value: Array, factors: Array, biases: Array, part: Any) -> Array:
        real = super().normalize(which, p.cast(fixed_point.saturate(value), F32), factors, biases, part)
        return p.cast(p.rint(real / _GATE_SCALE), I32)

    def advance(self, gate: Gate, cell: Array, projection: Array | None, bias: Array | None) -> list[Array]:
        options, cell_grid, inner = self.call.options, self.call.grid(self.state + 1), self._intermediate(4)
        whole_bits, cell = 15 + round(math.log2(cell_grid.scale)), p.cast(cell, I32)
        if not 0 <= whole_bits <= 6:
            raise ValueError(f"the cell's scale is {cell_grid.scale}, not a power of two from 2^-15 to 2^-9")

        def opened(which: int, cell: Array) -> Array:
            return fixed_point.logistic(fixed_point.saturate(gate(which, cell)))

        forget, candidate = opened(1, cell), fixed_point.tanh(fixed_point.saturate(gate(2, cell)), 3)
        admit = np.int32(fixed_point.ONE) - forget if self.coupled else opened(0, cell)
        cell = fixed_point.saturate(
            fixed_point.halve(forget * cell, 15) + fixed_point.halve(admit * candidate, 15 + whole_bits)
        )
        cell = _clip(cell, int(min(options["cell_clip"] / cell_grid.scale, fixed_point.ONE)))
        hidden = fixed_point.rescale(
            opened(3, cell) * fixed_point.tanh(cell, whole_bits), F32.type(2**-30) / inner.scale
        )
        output = quantized.saturate(hidden, inner)
        if projection is not None:
            grid = self.call.grid(self.state)
            steps = self._product(output, inner, projection, self.call.grid(self.first + 15), bias, grid.scale)
            output = _clip(quantized.saturate(steps, grid), int(min(options["proj_clip"] / grid.scale, 127)))
        return [output, p.cast(cell, np.int16)]


def _clip(x: Array, limit: float) -> Array:
    return p.clamp(x, x.dtype.type(-limit), x.dtype.type(limit)) if limit > 0 else x


def _rnn(call: Call, tensors: Sequence[Any], x: int, first: int, backward: bool = False) -> Any:
    """The inputs from `first` on are the weights, the recurrent weights, the bias and the state."""
    weights, recurrent, bias, state = tensors[first : first + 4]

    def advance(given: Array, hidden: Array, recurrent: Array) -> Array:
        if given.shape != hidden.shape:
            raise ValueError(f"a state of shape {list(hidden.shape)} does not fit an output of {list(given.shape)}")
        return activate(given + real_product(hidden, None, recurrent, call.grid(first + 1)), call.activation)

    def step(given: Any, hidden: Any) -> list[Any]:
        return call.compute(advance, [given, hidden, recurrent], [dtypes.float32])

    (given,) = call.compute(
        lambda x, w: real_product(x, None, w, call.grid(first)), [tensors[x], weights], [dtypes.float32]
    )
    outputs, (last,) = _scan(step, given + bias, [state], call.options.get("time_major", True), backward)
    call.builder.assign(call, first + 3, last)
    return outputs


def _basic_lstm(call: Call, x: Any, hidden: Any, weights: Any, bias: Any, cell: Any) -> list[Any]:
    """One step with one matrix for all gates. The state is among the inputs, and the last two results are scratch."""
    x, hidden, weights, bias, cell = (
        call.to_real(y, call.grid(at)) for at, y in enumerate((x, hidden, weights, bias, cell))
    )
    joined = raw.ConcatV2([x, hidden], -1)
    gates = raw.MatMul(joined, weights, transpose_b=True) + bias
    admit, candidate, forget, output = raw.Split(1, gates, 4)
    cell = raw.Sigmoid(admit) * raw.Tanh(candidate) + raw.Sigmoid(forget) * cell
    results = [raw.Sigmoid(output) * raw.Tanh(cell), cell, joined, gates]
    results = [call.from_real(y, quantized.grid_of(tensor)) for y, tensor in zip(results, call.outputs)]
    for position, value in zip((1, 4), results):
        if call.tensors[call.operator.inputs[position]].is_variable:
            call.builder.assign(call, position, value)
    return results


@translates("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(call: Call, *tensors: Any) -> Any:
    if call.options.get("kernel_type") == "BASIC":
        return _basic_lstm(call, *tensors)
    return (_Lstm if call.grid(0) is None else _IntegerLstm)(call, tensors, 0, 1, 18).run()


@translates("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(call: Call, *tensors: Any) -> Any:
    return _rnn(call, tensors, 0, 1)


@translates("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional(call: Call, *tensors: Any) -> Any:
    is_lstm = call.operator.code.endswith("LSTM")
    other = 39 if is_lstm else 9  # An input for the backward direction alone, and then weights to mix it into both.
    if any(x is not None and 0 not in x.shape for x in tensors[other + 1 :]):
        raise NotImplementedError("auxiliary weights are not supported")
    x = other if len(tensors) > other and tensors[other] is not None and 0 not in tensors[other].shape else 0
    if is_lstm:
        both = [_Lstm(call, tensors, 0, 1, 35).run(), _Lstm(call, tensors, x, 18, 37).run(backward=True)]
    else:
        both = [_rnn(call, tensors, 0, 1), _rnn(call, tensors, x, 5, backward=True)]
    return raw.ConcatV2(both, -1) if call.options["merge_outputs"] else both


@translates("SVDF")
def svdf(call: Call, *tensors: Any) -> Any:
    def body(x: Array, features: Array, times: Array, bias: Array | None, state: Array) -> list[Array]:
        newest = quantize(real_product(x, call.grid(0), features, call.grid(1)), call.grid(4))
        history = p.reshape(state, (*newest.shape, times.shape[-1]))
        history = p.concat([p.index(history, (..., slice(1, None))), p.expand_dims(newest, -1)], -1)
        weighted = dequantize(history, call.grid(4)) * dequantize(times, call.grid(2))
        total = p.reduce_sum(p.reshape(weighted, (x.shape[0], -1, call.options["rank"] * times.shape[-1])), -1)
        total = total if bias is None else total + dequantize(bias, call.grid(3))
        # LiteRT's integer kernel leaves the activation to the output's range.
        activation = call.activation if call.output_grid is None else "NONE"
        return [quantize(total, call.output_grid, activation), p.reshape(history, state.shape)]

    output, state = call.compute(body, tensors, [call.output_dtype, tensors[4].dtype])
    call.builder.assign(call, 4, state)
    return output
