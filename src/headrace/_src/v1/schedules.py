"""The global step, and the learning rates that follow it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import building, default_graph
from headrace._src.core.state import state
from headrace._src.tracing.scopes import name_scope
from headrace._src.v1.graphs import GraphKeys
from headrace._src.v1.mirror import tf
from headrace._src.v1.variable_scopes import get_variable


def get_global_step(graph: Any = None) -> Any:
    """Returns the graph's count of training steps, or None if it has none."""
    graph = graph or default_graph()
    found = graph.get_collection(GraphKeys.GLOBAL_STEP) or graph.get_collection(GraphKeys.VARIABLES, "global_step:0$")
    return found[0] if found else None


def create_global_step(graph: Any = None) -> Any:
    """Makes the graph's count of training steps."""
    if get_global_step(graph) is not None:
        raise ValueError('"global_step" already exists.')
    with building(graph or state.graph):
        step = get_variable(GraphKeys.GLOBAL_STEP, [], dtypes.int64, trainable=False)
        default_graph().add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Any = None) -> Any:
    """Returns the graph's count of training steps, making it if need be."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    """Returns the value of a step count."""
    return int(sess.run(global_step_tensor) if hasattr(global_step_tensor, "graph") else global_step_tensor)


def _schedule(function: Callable[..., Any]) -> Callable[..., Any]:
    """In eager code a schedule gives a function, so that an optimizer sees each step's rate."""

    @functools.wraps(function)
    def schedule(*args: Any, **kwargs: Any) -> Any:
        if state.graph is None:
            return functools.partial(function, *args, **kwargs)
        with name_scope(kwargs.get("name") or function.__name__):
            return function(*args, **kwargs)

    return schedule


def _like_rate(rate: Any, step: Any, *others: Any) -> list[Any]:
    if step is None:
        raise ValueError("A learning rate's decay needs `global_step`.")
    rate = convert_to_tensor(rate)
    return [rate, *(tf.cast(convert_to_tensor(x, dtype_hint=rate.dtype), rate.dtype) for x in (step, *others))]


def _periods(step: Any, length: Any, staircase: bool) -> Any:
    return tf.floor(step / length) if staircase else step / length


@_schedule
def exponential_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False, name: Any = None
) -> Any:
    """Multiplies the rate by `decay_rate` every `decay_steps`."""
    rate, step, length, decay = _like_rate(learning_rate, global_step, decay_steps, decay_rate)
    return rate * decay ** _periods(step, length, staircase)


@_schedule
def natural_exp_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False, name: Any = None
) -> Any:
    """Multiplies the rate by exp(-decay_rate) every `decay_steps`."""
    rate, step, length, decay = _like_rate(learning_rate, global_step, decay_steps, decay_rate)
    return rate * tf.exp(-decay * _periods(step, length, staircase))


@_schedule
def inverse_time_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False, name: Any = None
) -> Any:
    """Divides the rate by a number that grows by `decay_rate` every `decay_steps`."""
    rate, step, length, decay = _like_rate(learning_rate, global_step, decay_steps, decay_rate)
    return rate / (1 + decay * _periods(step, length, staircase))


@_schedule
def polynomial_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, end_learning_rate: Any = 0.0001, power: Any = 1.0,
    cycle: bool = False, name: Any = None,
) -> Any:  # fmt: skip
    """Falls to `end_learning_rate` over `decay_steps`, or with `cycle` over each next multiple of them."""
    rate, step, length, end, power = _like_rate(learning_rate, global_step, decay_steps, end_learning_rate, power)
    if cycle:
        length *= tf.maximum(tf.math.ceil(step / length), 1)
    return (rate - end) * (1 - tf.minimum(step, length) / length) ** power + end


@_schedule
def cosine_decay(learning_rate: Any, global_step: Any, decay_steps: Any, alpha: Any = 0.0, name: Any = None) -> Any:
    """Falls along half a cosine to `alpha` times the rate."""
    rate, step, length, alpha = _like_rate(learning_rate, global_step, decay_steps, alpha)
    return rate * ((1 - alpha) * 0.5 * (1 + tf.cos(math.pi * tf.minimum(step, length) / length)) + alpha)


@_schedule
def cosine_decay_restarts(
    learning_rate: Any, global_step: Any, first_decay_steps: Any, t_mul: Any = 2.0, m_mul: Any = 1.0, alpha: Any = 0.0,
    name: Any = None,
) -> Any:  # fmt: skip
    """Cosine decays, each `t_mul` times as long as the last and `m_mul` times as high."""
    rate, step, length, longer, higher = _like_rate(learning_rate, global_step, first_decay_steps, t_mul, m_mul)
    done, even = step / length, tf.equal(longer, 1)
    count = tf.floor(tf.where(even, done, tf.math.log(1 - done * (1 - longer)) / tf.math.log(longer)))
    part = (done - tf.where(even, count, (1 - longer**count) / (1 - longer))) / longer**count
    return rate * ((1 - alpha) * 0.5 * higher**count * (1 + tf.cos(math.pi * part)) + alpha)


@_schedule
def linear_cosine_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, num_periods: Any = 0.5, alpha: Any = 0.0,
    beta: Any = 0.001, name: Any = None,
) -> Any:  # fmt: skip
    """A linear decay times a cosine of `num_periods`."""
    rate, step, length = _like_rate(learning_rate, global_step, decay_steps)
    done = tf.minimum(step, length) / length
    return rate * ((alpha + 1 - done) * 0.5 * (1 + tf.cos(2 * math.pi * num_periods * done)) + beta)


@_schedule
def piecewise_constant(x: Any, boundaries: Any, values: Any, name: Any = None) -> Any:
    """`values[i]`, where `boundaries[i]` is the first that `x` does not exceed."""
    if len(boundaries) != len(values) - 1:
        raise ValueError("The length of boundaries should be 1 less than the length of values")
    x = convert_to_tensor(x)
    passed = tf.reduce_sum(tf.cast(x > convert_to_tensor(list(boundaries), x.dtype), dtypes.int32))
    return tf.gather(convert_to_tensor(list(values)), passed)
