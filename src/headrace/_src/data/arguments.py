"""Turns the looser arguments of Dataset's methods into specs and tensors."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import Tensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec
from headrace._src.data import structure


def paths(value: Any) -> Any:
    """Replaces path objects with strings."""
    if isinstance(value, (list, tuple)):
        return [paths(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def generator_spec(output_types: Any, output_shapes: Any, output_signature: Any) -> Any:
    if output_signature is not None:
        if output_types is not None or output_shapes is not None:
            raise TypeError("`output_signature` cannot be combined with `output_types` or `output_shapes`.")
        for leaf in structure.leaves(output_signature):
            if not isinstance(leaf, TypeSpec):
                raise TypeError(f"`output_signature` must hold only `tf.TypeSpec` objects, but has {type(leaf)}.")
        return output_signature
    if output_types is None:
        raise TypeError("`from_generator` needs `output_signature` or `output_types`.")
    if output_shapes is None:
        return structure.transform(lambda dtype: TensorSpec(None, dtype), output_types)
    return structure.transform(lambda dtype, shape: TensorSpec(shape, dtype), output_types, output_shapes)


def shape_vector(shape: Any) -> tuple[Any, TensorShape]:
    """A shape as an int64 tensor with -1 for unknown sizes, and what is known of it now."""
    if not isinstance(shape, Tensor):
        if isinstance(shape, (int, np.integer)):
            shape = [shape]
        if isinstance(shape, TensorShape) and shape.rank is None or shape is None:
            raise ValueError("The rank of a padded shape must be known: give `padded_shapes`.")
        shape = [-1 if size is None else size for size in shape]
    elif shape.dtype is not dtypes.int64:
        raise TypeError(f"A padded shape must be of type int64, but is of type {shape.dtype.name}.")
    tensor = convert_to_tensor(shape, dtypes.int64)
    if tensor.ndim not in (1, None):
        raise ValueError(f"A padded shape must be a vector, but has shape {tensor.shape}.")
    sizes = Operand.of(tensor).items
    return tensor, TensorShape(None if sizes is None else [None if size == -1 else size for size in sizes])


def padding(spec: Any, padded_shapes: Any, padding_values: Any) -> tuple[Any, list[Any], list[Any]]:
    """Returns the spec of a padded element, and a shape and a padding value for each of its tensors."""
    for leaf in structure.leaves(spec):
        if not isinstance(leaf, TensorSpec):
            raise TypeError(f"`padded_batch` can only pad dense tensors, but the dataset holds {leaf}.")
    if padded_shapes is None:
        padded_shapes = structure.transform(lambda leaf: leaf.shape, spec)
    if not nest.is_nested(padding_values) or not structure.is_container(spec):
        only = padding_values
        padding_values = structure.transform(lambda _: only, spec)
    shapes, values = [], []

    def visit(leaf: TensorSpec, shape: Any, value: Any) -> TensorSpec:
        vector, static = shape_vector(shape)
        if static and leaf.shape:
            too_small = any(None not in (a, b) and a < b for a, b in zip(static, leaf.shape))
            if too_small or static.rank != leaf.shape.rank:
                raise ValueError(f"The padded shape {static} is not compatible with the shape {leaf.shape}.")
        if value is None:
            value = b"" if leaf.dtype is dtypes.string else np.zeros((), leaf.dtype.numpy)
        value = convert_to_tensor(value, dtype_hint=leaf.dtype)
        if value.dtype is not leaf.dtype:
            raise TypeError(f"A padding value has type {value.dtype.name}, but pads values of {leaf.dtype.name}.")
        if value.ndim:
            raise ValueError(f"A padding value must be a scalar, but has shape {value.shape}.")
        shapes.append(vector)
        values.append(value)
        return TensorSpec(static, leaf.dtype)

    return structure.transform(visit, spec, padded_shapes, padding_values), shapes, values


def rebatched_size(spec: Any, sizes: np.ndarray | None, drop_remainder: Any) -> int | None:
    """The first dimension after `rebatch`, where every batch is sure to have the same."""
    if sizes is not None and sizes.ndim > 1:
        raise ValueError(f"`batch_size` must be a scalar or a vector, but has shape {sizes.shape}.")
    if sizes is None or len(set(sizes.flat)) != 1 or (size := int(sizes.flat[0])) <= 0:
        return None
    before = [leaf.shape[0] for leaf in structure.leaves(spec) if getattr(leaf, "shape", None) and leaf.shape.rank]
    divides = any(old is not None and old % size == 0 for old in before)
    return size if divides or static_value(convert_to_tensor(drop_remainder)) else None
