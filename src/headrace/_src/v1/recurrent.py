"""Runs a recurrent cell over a sequence. A cell maps an input and a state to an output and the next state."""

from __future__ import annotations

from typing import Any

from headrace._src.base import dtypes, nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.v1.mirror import tf
from headrace._src.v1.variable_scopes import variable_scope


def _first_state(cell: Any, given: Any, batch: Any, dtype: Any) -> Any:
    if given is not None:
        return nest.map_structure(convert_to_tensor, given)
    if dtype is None:
        raise ValueError("If there is no initial_state, you must give a dtype.")
    if hasattr(cell, "zero_state"):
        return cell.zero_state(batch, dtype)
    return nest.map_structure(lambda size: tf.zeros([batch, *tf.TensorShape(size)], dtype), cell.state_size)


def _step(cell: Any, inputs: Any, state: Any, time: Any, lengths: Any) -> tuple[Any, Any]:
    """A row whose sequence has ended gives zeros, and keeps its state."""
    output, after = cell(inputs, state)
    after = nest.pack_sequence_as(state, nest.flatten(after))
    if lengths is None:
        return output, after
    running, choose = time < lengths, tf.compat.v1.where
    output = nest.map_structure(lambda y: choose(running, y, tf.zeros_like(y)), output)
    return output, nest.map_structure(lambda new, old: choose(running, new, old) if new.ndim else new, after, state)


def _swapped(x: Any) -> Any:
    x = convert_to_tensor(x)
    if x.ndim is None:
        raise ValueError("The rank of a sequence must be known.")
    return tf.transpose(x, [1, 0, *range(2, x.ndim)])


def dynamic_rnn(
    cell: Any, inputs: Any, sequence_length: Any = None, initial_state: Any = None, dtype: Any = None,
    parallel_iterations: Any = None, swap_memory: bool = False, time_major: bool = False, scope: Any = None,
) -> tuple[Any, Any]:  # fmt: skip
    """Runs `cell` in a loop over `inputs` of shape [batch, time, ...], and returns the outputs and the last state."""
    arrange = convert_to_tensor if time_major else _swapped
    with variable_scope(scope or "rnn"):
        inputs = nest.map_structure(arrange, inputs)
        first = nest.flatten(inputs)[0]
        steps, batch = (tf.shape(first)[axis] if size is None else size for axis, size in enumerate(first._dims[:2]))
        lengths = None if sequence_length is None else tf.cast(sequence_length, dtypes.int32)
        state = _first_state(cell, initial_state, batch, dtype)
        rows = [tf.TensorArray(x.dtype, steps, element_shape=x.shape[1:]).unstack(x) for x in nest.flatten(inputs)]
        stacks = [tf.TensorArray(dtype or nest.flatten(state)[0].dtype, steps) for _ in nest.flatten(cell.output_size)]

        def body(time: Any, stacks: Any, state: Any) -> Any:
            given = nest.pack_sequence_as(inputs, [row.read(time) for row in rows])
            output, state = _step(cell, given, state, time, lengths)
            return time + 1, [stack.write(time, y) for stack, y in zip(stacks, nest.flatten(output))], state

        _, stacks, state = tf.while_loop(lambda time, *_: time < steps, body, (0, stacks, state))
        outputs = [stack.stack() for stack in stacks]
        for y, size in zip(outputs, nest.flatten(cell.output_size)):
            y.set_shape(first.shape[:2].concatenate(size))
        return nest.pack_sequence_as(cell.output_size, list(map(arrange, outputs))), state


def bidirectional_dynamic_rnn(
    cell_fw: Any, cell_bw: Any, inputs: Any, sequence_length: Any = None, initial_state_fw: Any = None,
    initial_state_bw: Any = None, dtype: Any = None, parallel_iterations: Any = None, swap_memory: bool = False,
    time_major: bool = False, scope: Any = None,
) -> tuple[Any, Any]:  # fmt: skip
    """`dynamic_rnn` forward and backward. Returns the pair of outputs and the pair of last states."""
    axis = 0 if time_major else 1

    def reverse(x: Any) -> Any:
        if sequence_length is None:
            return tf.reverse(x, [axis])
        return tf.reverse_sequence(x, sequence_length, axis, 1 - axis)

    def run(cell: Any, sequence: Any, state: Any, name: str) -> tuple[Any, Any]:
        return dynamic_rnn(cell, sequence, sequence_length, state, dtype, time_major=time_major, scope=name)

    with variable_scope(scope or "bidirectional_rnn"):
        forward, forward_state = run(cell_fw, inputs, initial_state_fw, "fw")
        backward, backward_state = run(cell_bw, nest.map_structure(reverse, inputs), initial_state_bw, "bw")
        return (forward, nest.map_structure(reverse, backward)), (forward_state, backward_state)


def static_rnn(
    cell: Any, inputs: Any, initial_state: Any = None, dtype: Any = None, sequence_length: Any = None, scope: Any = None
) -> tuple[list[Any], Any]:
    """Calls `cell` on each of a list of inputs, and returns the list of outputs and the last state."""
    if not nest.is_nested(inputs) or not inputs:
        raise ValueError("`inputs` must be a sequence that is not empty.")
    lengths = None if sequence_length is None else tf.cast(sequence_length, dtypes.int32)
    outputs = []
    with variable_scope(scope or "rnn") as opened:
        state = _first_state(cell, initial_state, tf.shape(nest.flatten(inputs)[0])[0], dtype)
        for time, given in enumerate(inputs):
            output, state = _step(cell, given, state, time, lengths)
            outputs.append(output)
            opened.reuse_variables()
    return outputs, state
