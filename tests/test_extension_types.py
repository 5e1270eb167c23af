import pickle
from collections.abc import Mapping

import pytest

import headrace as tf


class Masked(tf.experimental.BatchableExtensionType):
    values: tf.Tensor
    mask: tf.Tensor
    label: str = "none"

    def __validate__(self):
        self.values.shape.assert_is_compatible_with(self.mask.shape)

    class Spec:
        shape = property(lambda self: self.values.shape)


class Table(tf.experimental.ExtensionType):
    columns: Mapping[str, Masked | tf.Tensor]
    sizes: tuple[int, ...]

    def __init__(self, **columns):
        self.columns, self.sizes = columns, [len(columns)]


def masked():
    return Masked([1.0, -2.0], [True, False])


def test_fields_are_converted_checked_and_frozen():
    x = masked()
    assert isinstance(x.values, tf.Tensor) and list(tf.experimental.extension_type.as_dict(x)) == [
        "values",
        "mask",
        "label",
    ]
    assert x == pickle.loads(pickle.dumps(x)) and x != Masked([1.0, 2.0], [True, False])
    for error, action in [
        (AttributeError, lambda: setattr(x, "label", "other")),
        (ValueError, lambda: Masked([1.0], [True, False])),
        (TypeError, lambda: Masked([1.0], [True], label=3)),
        (TypeError, lambda: Masked([1.0])),
    ]:
        with pytest.raises(error):
            action()


def test_they_pass_through_functions_loops_and_tapes():
    table = Table(a=masked(), b=[3])
    assert table.sizes == (2,) and len(tf.nest.flatten(table, expand_composites=True)) == 3
    assert tf.function(lambda t: t)(table) == table
    spec = Masked.Spec(tf.TensorSpec([None]), tf.TensorSpec([None], tf.bool), "none")
    double = tf.function(lambda m: Masked(m.values * 2, m.mask), input_signature=[spec])
    loop = tf.function(lambda m: tf.while_loop(lambda m: m.values[0] < 4, lambda m: [double(m)], [m])[0])
    assert loop(masked()).values.numpy().tolist() == [4, -8]
    with pytest.raises(TypeError):
        double(Masked([1], [True]))
    assert spec._batch(3).shape == [3, None] and spec._batch(3)._unbatch() == spec


def test_dispatch():
    @tf.experimental.dispatch_for_api(tf.stack)
    def stack(values: list[Masked], axis=0):
        return Masked(tf.stack([x.values for x in values], axis), tf.stack([x.mask for x in values], axis))

    @tf.experimental.dispatch_for_unary_elementwise_apis(Masked)
    def unary(api, x):
        return Masked(api(x.values), x.mask)

    @tf.experimental.dispatch_for_binary_elementwise_apis(Masked, Masked)
    def binary(api, x, y):
        return Masked(api(x.values, y.values), x.mask & y.mask)

    x = masked()
    assert tf.stack([x, x], axis=1).values.numpy().tolist() == [[1, 1], [-2, -2]]
    assert tf.add(tf.abs(x), y=x).values.numpy().tolist() == [2, 0]
    assert tf.cast(x, tf.int32).values.dtype == tf.int32
    for target in (stack, unary, binary):
        tf.experimental.unregister_dispatch_for(target)
    with pytest.raises(ValueError):
        tf.abs(x)
    with pytest.raises(ValueError, match="does not support dispatch"):
        tf.experimental.dispatch_for_api(tf.function)


def test_assertions_and_checks_dispatch():
    @tf.experimental.dispatch_for_binary_elementwise_assert_apis(Masked, Masked)
    def compare(check, x, y):
        return check(x.values[x.mask], y.values[x.mask])

    @tf.experimental.dispatch_for_unary_elementwise_apis(Masked)
    def unary(api, x):
        return Masked(api(x.values), x.mask)

    try:
        tf.debugging.assert_equal(masked(), Masked([1.0, 5.0], [True, True]))
        tf.debugging.assert_near(masked(), masked())
        with pytest.raises(tf.errors.InvalidArgumentError, match="mine"):
            tf.debugging.assert_less(masked(), masked(), message="mine")
        assert tf.debugging.check_numerics(masked(), "bad").values.numpy().tolist() == [1, -2]
        assert tf.as_string(masked(), precision=0).values.numpy().tolist() == [b"1", b"-2"]
    finally:
        for target in (compare, unary):
            tf.experimental.unregister_dispatch_for(target)


def test_every_function_that_a_dispatch_table_names_can_be_taken_over():
    from headrace._src.api import type_dispatch
    from headrace._src.api.ragged import overrides
    from headrace._src.core.overrides import OVERRIDABLE

    assert tf.debugging.Assert and tf.as_string and tf.math.abs and tf.nn.relu and tf.bitwise.invert  # Loads them.
    assert tf.gather and tf.zeros and tf.split and tf.matmul and tf.norm and tf.dynamic_partition
    named = type_dispatch._UNARY | type_dispatch._BINARY | type_dispatch._ASSERTIONS | set(overrides._RAGGED)
    assert named - {function.__name__ for function in OVERRIDABLE} == set()
