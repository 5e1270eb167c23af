import collections
import copy
import dataclasses
import gc
import weakref

import numpy as np
import pytest

import headrace as tf

c = tf.constant
Point = collections.namedtuple("Point", "x y")


def traces(function, *calls):
    for arguments in calls * 2:  # The second round takes the shortcuts.
        function(*arguments)
    return function.experimental_get_tracing_count()


@pytest.mark.parametrize(
    ("calls", "count"),
    [
        ([c(1.0), c(2.0), np.float32(3), np.array(4, np.float32)], 1),
        ([c(1.0), c(1), c([1.0])], 3),
        ([1, 1.0, True, "1", None, 0.0, -0.0], 7),
        ([float("nan"), float("nan")], 1),
        ([[c(1)], (c(1),), Point(c(1), 2), Point(c(2), 2)], 3),
        ([{"a": c(1), "b": c(1.0)}, {"b": c(2.0), "a": c(2)}], 1),
        ([[[1], 2], [[1, 2]]], 2),
    ],
)
def test_what_shares_a_trace(calls, count):
    assert traces(tf.function(lambda x: None), *[(x,) for x in calls]) == count


def test_tensors_reach_their_parameters_however_they_are_passed():
    one, two, thousand = c(1), c(2), c(1000)
    f = tf.function(lambda a, b, *rest, k=thousand, **more: a - 10 * b + k + sum(rest) + 100 * more.get("z", 0))
    for _ in range(2):
        assert f(b=one, a=one) == 991
        assert f(b=two, a=one) == 981
        assert f(one, two, two, z=one, k=two) == 85
    g = tf.function(lambda d: d["a"] - d["b"])
    assert [int(g({"b": b, "a": one})) for b in (one, two, two)] == [0, -1, -1]


def test_results_keep_their_structure():
    slices = tf.IndexedSlices(c([[1.0]]), c([0]), c([2, 1]))
    f = tf.function(lambda x, s: {"p": Point(x, 2), "none": None, "s": -s, "v": tf.no_op()})
    result = f(c(1.0), slices)
    assert list(result) == ["p", "none", "s", "v"]
    assert (result["p"].y.numpy(), result["none"], result["v"]) == (2, None, None)
    assert tf.convert_to_tensor(result["s"]).numpy().tolist() == [[-1], [0]]
    with pytest.raises(TypeError, match="must return zero or more Tensors"):
        tf.function(lambda: object())()


def test_input_signature():
    f = tf.function(lambda x, scale=2: x * scale, input_signature=[tf.TensorSpec([None])])
    for x in ([1.0], c([1.0, 2.0]), np.float64([1, 2, 3]), np.float64([1, 2, 3]), tf.Variable([1.0])):
        assert f(x).dtype == tf.float32
    assert f.experimental_get_tracing_count() == 1
    for bad in (c([1]), c(1.0), "text"):
        with pytest.raises(TypeError, match="Binding inputs to tf.function failed"):
            f(bad)
    with pytest.raises(TypeError, match="TensorSpec"):
        tf.function(lambda x: x, input_signature=[1])


def test_reduce_retracing_and_reuse_of_a_general_trace():
    calls = [(tf.zeros([n]),) for n in range(1, 5)]
    assert traces(tf.function(lambda x: x, reduce_retracing=True), *calls) == 2
    f = tf.function(lambda x: x)
    f.get_concrete_function(tf.TensorSpec([None]))
    assert traces(f, *calls) == 1


def test_concrete_functions():
    v = tf.Variable(2.0)
    concrete = tf.function(lambda pair, power: (pair[0] * v + pair[1]) ** power).get_concrete_function(
        [tf.TensorSpec([]), tf.TensorSpec([], name="offset")], power=2
    )
    assert concrete([c(1.0), 1.0]) == concrete(c(1.0), offset=c(1.0)) == 9
    assert concrete.structured_input_signature == (
        ([tf.TensorSpec([], name="pair_0"), tf.TensorSpec([], name="offset")], 2),
        {},
    )
    assert concrete.variables[0] is v and len(concrete.inputs) == 3
    assert "power (POSITIONAL_OR_KEYWORD): Literal[2]" in str(concrete)
    with pytest.raises(TypeError):
        concrete([c(1.0), c(1.0)], 3)
    with pytest.raises(tf.errors.InvalidArgumentError):
        concrete(c(1), c(1))


def test_variables_as_arguments_are_held_weakly():
    bump = tf.function(lambda v: v.assign_add(1))
    a, b = tf.Variable(0), tf.Variable(10)
    assert [int(bump(v)) for v in (a, b, a)] == [1, 11, 2]
    assert bump.get_concrete_function(a)(b) == 12
    cell = weakref.ref(a._cell)
    del a
    gc.collect()
    assert cell() is None
    assert [int(bump(tf.Variable(n))) for n in range(5)] == [1, 2, 3, 4, 5]  # Ids get used again.


def test_objects_go_by_identity_or_equality():
    frozen = dataclasses.make_dataclass("Frozen", ["n"], frozen=True)
    f = tf.function(lambda options: c(options.n))
    assert traces(f, (frozen(1),), (frozen(1),), (frozen(2),)) == 2
    plain = dataclasses.make_dataclass("Plain", ["n"], eq=False)
    assert [int(f(plain(n))) for n in range(4)] == [0, 1, 2, 3]
    with pytest.raises(TypeError, match="hashable"):
        f({1})


def test_the_tracing_protocol():
    class Kind(tf.types.experimental.TraceType):
        def __init__(self, value):
            self.value = value

        def is_subtype_of(self, other):
            return self == other

        def most_specific_common_supertype(self, others):
            return None

        def placeholder_value(self, context):
            return self.value

        def __eq__(self, other):
            return isinstance(other, Kind)

        def __hash__(self):
            return 0

    class Fruit:
        def __tf_tracing_type__(self, context):
            return Kind(self)

    assert traces(tf.function(lambda fruit: c(1)), (Fruit(),), (Fruit(),)) == 1


class Counter:
    total = None

    @tf.function
    def add(self, x):
        if self.total is None:
            self.total = tf.Variable(x * 10)
        return self.total.assign_add(x)


def test_methods_create_variables_on_their_first_call():
    a, b = Counter(), Counter()
    assert [int(each.add(c(n))) for each, n in [(a, 1), (b, 2), (a, 1)]] == [11, 22, 12]
    assert a.add == a.add != b.add
    assert Counter().add(c(3)) == 33
    assert copy.deepcopy(a).add(c(1)) == a.add(c(1)) == 13
    with pytest.raises(ValueError, match="no value while tracing"):
        Counter().add.get_concrete_function(tf.TensorSpec([]))
    with pytest.raises(ValueError, match="singleton tf.Variables"):
        tf.function(lambda: tf.Variable(1.0) + 1)()


def test_nested_calls_gradients_and_order_of_effects():
    v = tf.Variable(3.0)
    inner = tf.function(lambda x: x * v)

    @tf.function
    def outer(x):
        before = inner(x)
        v.assign_add(1.0)
        return before + tf.function(lambda: inner(x))()

    x = c(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = outer(x)
    assert [float(each) for each in (y, *tape.gradient(y, [x, v]))] == [14, 7, 4]


def test_a_function_that_closes_over_a_traced_tensor_is_traced_again():
    box = []
    inner = tf.function(lambda: box[-1] + 1)
    outer = tf.function(lambda x: box.append(x) or inner())
    assert (outer(c(1)), outer(c([5]))) == (2, [6])
    with pytest.raises(TypeError, match="out of scope"):
        inner.python_function()


def test_changing_an_argument_is_refused():
    with pytest.raises(ValueError, match="should not modify"):
        tf.function(lambda items: items.append(1))([c(1)])


def test_errors_name_the_users_line():
    @tf.function
    def f(x):
        return x + tf.ones([3])

    with pytest.raises(ValueError, match=r"return x \+ tf.ones"):
        f(tf.ones([2]))
    assert tf.executing_eagerly()


def test_scopes():
    seen = []

    @tf.function
    def f():
        with tf.name_scope("a"), tf.control_dependencies([first := c(1.0)]), tf.device("/GPU:0"):
            y = tf.add(first, 1.0, name="y")
            with tf.init_scope():
                seen.append((tf.executing_eagerly(), tf.inside_function(), tf.get_current_name_scope()))
        seen.append((tf.inside_function(), y.name, y.op.control_inputs == (first.op,)))

    f()
    assert seen == [(True, False, "a"), (True, "a/y:0", True)]


def test_run_functions_eagerly():
    tf.config.run_functions_eagerly(True)
    try:
        assert tf.config.functions_run_eagerly()
        assert tf.function(lambda x: x.numpy())(c(1)) == 1
    finally:
        tf.config.run_functions_eagerly(False)


def test_a_variable_made_under_init_scope_causes_a_second_trace():
    made = []

    @tf.function
    def read():
        if made:
            return made[0] + 0.0
        with tf.init_scope():
            made.append(tf.Variable(1.0))
        return c(0.0)

    assert read() == 1


def test_operators_name_their_nodes_as_tensorflow_does():
    function = tf.function(lambda x: (2 * (x + x) - x @ x) / x).get_concrete_function(tf.ones([1, 1]))
    assert {"add", "mul", "matmul", "sub", "truediv"} <= {op.name for op in function.graph.get_operations()}


def test_common_mistakes_say_what_to_do():
    with pytest.raises(AttributeError, match="no attribute 'numpy'.*run_functions_eagerly"):
        tf.function(lambda x: x.numpy())(tf.ones(2))
    with pytest.raises(ValueError, match=r"use `tf.shape\(x\)`"):
        tf.function(lambda x: tf.zeros([x.shape[0], 2])).get_concrete_function(tf.TensorSpec([None]))


def test_constant_retracing_is_reported_once(caplog):
    function = tf.function(lambda n: tf.constant(n))
    for n in range(45):
        function(n)
    (record,) = caplog.records
    assert "traced 20 times" in record.message and "function(n)" in record.message
