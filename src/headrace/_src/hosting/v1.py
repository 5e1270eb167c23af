"""The TensorFlow 1 signatures that `tf.keras.backend` calls, each in terms of today's function."""

from __future__ import annotations

from typing import Any

import headrace
from headrace._src.api.initializers import Initializer
from headrace._src.base import dtypes

tf: Any = headrace  # Names load at first use, so one wrapper does not import what the others need.


def _either(old: Any, new: Any) -> Any:
    """The value of an argument that has two names."""
    if old is not None and new is not None:
        raise ValueError("An argument was given under both its old name and its new one.")
    return old if new is None else new


def assign(ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: Any = None) -> Any:
    """Replaces the value of the variable `ref`."""
    return ref.assign(value)


def assign_add(ref: Any, value: Any, use_locking: Any = None, name: Any = None) -> Any:
    """Adds `value` to the variable `ref`."""
    return ref.assign_add(value)


def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: Any = None) -> Any:
    """Subtracts `value` from the variable `ref`."""
    return ref.assign_sub(value)


def boolean_mask(tensor: Any, mask: Any, name: Any = "boolean_mask", axis: Any = None) -> Any:
    """tf.boolean_mask, with `name` before `axis`."""
    return tf.boolean_mask(tensor, mask, axis, name)


def cond(
    pred: Any, true_fn: Any = None, false_fn: Any = None, strict: bool = False, name: Any = None, fn1: Any = None,
    fn2: Any = None,
) -> Any:  # fmt: skip
    """tf.cond. Unless `strict`, a list of one value gives that value."""
    result = tf.cond(pred, _either(fn1, true_fn), _either(fn2, false_fn), name)
    return result[0] if not strict and isinstance(result, (list, tuple)) and len(result) == 1 else result


def while_loop(
    cond: Any, body: Any, loop_vars: Any, shape_invariants: Any = None, parallel_iterations: int = 10,
    back_prop: bool = True, swap_memory: bool = False, name: Any = None, maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:  # fmt: skip
    """tf.while_loop. Unless `return_same_structure`, a lone loop variable comes back bare."""
    result = tf.while_loop(
        cond, body, loop_vars, shape_invariants, parallel_iterations, back_prop, swap_memory, maximum_iterations, name
    )
    return result[0] if not return_same_structure and isinstance(result, (list, tuple)) and len(result) == 1 else result


def gather(
    params: Any, indices: Any, validate_indices: Any = None, name: Any = None, axis: Any = None, batch_dims: int = 0
) -> Any:
    """tf.gather, with `name` before `axis`."""
    return tf.gather(params, indices, None, axis, batch_dims, name)


def gather_nd(params: Any, indices: Any, name: Any = None, batch_dims: int = 0, bad_indices_policy: str = "") -> Any:
    """tf.gather_nd, with `name` before `batch_dims`."""
    return tf.gather_nd(params, indices, batch_dims, name, bad_indices_policy)


def gradients(
    ys: Any, xs: Any, grad_ys: Any = None, name: Any = "gradients", colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False, aggregation_method: Any = None, stop_gradients: Any = None,
    unconnected_gradients: Any = "none",
) -> Any:  # fmt: skip
    """tf.gradients. With one device, every gradient is already beside its op."""
    return tf.gradients(
        ys, xs, grad_ys, name, gate_gradients, aggregation_method, stop_gradients, unconnected_gradients
    )


def pad(tensor: Any, paddings: Any, mode: str = "CONSTANT", name: Any = None, constant_values: Any = 0) -> Any:
    """tf.pad, with `name` before `constant_values`."""
    return tf.pad(tensor, paddings, mode, constant_values, name)


def sparse_concat(
    axis: Any, sp_inputs: Any, name: Any = None, expand_nonconcat_dim: bool = False, concat_dim: Any = None,
    expand_nonconcat_dims: Any = None,
) -> Any:  # fmt: skip
    """tf.sparse.concat."""
    expand = bool(expand_nonconcat_dim or expand_nonconcat_dims)
    return tf.sparse.concat(_either(concat_dim, axis), sp_inputs, expand, name)


def where(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Any:
    """tf.where without broadcasting: a vector `condition` chooses whole rows."""
    if x is None or y is None:
        return tf.where(condition, x, y, name)
    return tf.raw_ops.Select(condition=condition, t=x, e=y, name=name)


class _RandomInitializer(Initializer):
    """Unlike today's initializers, these hold a dtype, and their seed is an op's seed."""

    dtype: dtypes.DType

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None, **kwargs: Any) -> Any:
        return super().__call__(shape, dtype or self.dtype, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**vars(self), "dtype": self.dtype.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Initializer:
        return cls(**config)


class RandomNormal(_RandomInitializer):
    """Draws from a normal distribution."""

    def __init__(self, mean: Any = 0.0, stddev: Any = 1.0, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        self.mean, self.stddev, self.seed, self.dtype = mean, stddev, seed, dtypes.as_dtype(dtype)

    def _make(self, shape: Any, dtype: dtypes.DType) -> Any:
        return tf.random.normal(shape, self.mean, self.stddev, dtype, self.seed)


class RandomUniform(_RandomInitializer):
    """Draws uniformly from [minval, maxval)."""

    def __init__(self, minval: Any = 0.0, maxval: Any = None, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        self.minval, self.maxval, self.seed, self.dtype = minval, maxval, seed, dtypes.as_dtype(dtype)

    def _make(self, shape: Any, dtype: dtypes.DType) -> Any:
        return tf.random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


def in_top_k(predictions: Any, targets: Any, k: Any, name: Any = None) -> Any:
    """tf.math.in_top_k, with `predictions` first."""
    return tf.math.in_top_k(targets, predictions, k, name)


def avg_pool(
    value: Any, ksize: Any, strides: Any, padding: Any, data_format: Any = "NHWC", name: Any = None, input: Any = None
) -> Any:
    """tf.nn.avg_pool2d."""
    return tf.nn.avg_pool2d(_either(value, input), ksize, strides, padding, data_format or "NHWC", name)


def max_pool(
    value: Any, ksize: Any, strides: Any, padding: Any, data_format: Any = "NHWC", name: Any = None, input: Any = None
) -> Any:
    """tf.nn.max_pool2d."""
    return tf.nn.max_pool2d(_either(value, input), ksize, strides, padding, data_format or "NHWC", name)


def conv2d_transpose(
    value: Any = None, filter: Any = None, output_shape: Any = None, strides: Any = None, padding: Any = "SAME",
    data_format: Any = "NHWC", name: Any = None, input: Any = None, filters: Any = None, dilations: Any = None,
) -> Any:  # fmt: skip
    """tf.nn.conv2d_transpose."""
    return tf.nn.conv2d_transpose(
        _either(value, input), _either(filter, filters), output_shape, strides, padding, data_format, dilations, name
    )


def convolution(
    input: Any, filter: Any, padding: Any, strides: Any = None, dilation_rate: Any = None, name: Any = None,
    data_format: Any = None, filters: Any = None, dilations: Any = None,
) -> Any:  # fmt: skip
    """tf.nn.convolution, with `padding` before `strides`."""
    return tf.nn.convolution(
        input, _either(filter, filters), strides, padding, data_format, _either(dilation_rate, dilations), name
    )
