"""AutoGraph. Each program runs as plain Python, converted on Python values, and traced on tensors."""

import contextlib
import functools
import traceback

import numpy as np
import pytest

import headrace as tf
from headrace._src.tracing.autograph import convert

PROGRAMS = []
total = 0


def program(function):
    PROGRAMS.append(function)
    return function


def count(n):
    return tf.range(n) if tf.is_tensor(n) else range(n)


@program
def branches(n):
    if n > 4:
        y = n * 2
    elif n > 1:
        temporary = n + 1
        y = temporary * temporary
    else:
        y = 7
    return y


@program
def early_returns(n):
    if n == 0:
        return -1, n
    if n > 2:
        if n > 5:
            return n, 0
        half = n // 2
    else:
        half = n
    return (half + 100 if n else 0), 1


@program
def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@program
def break_continue_else(n):
    result = 0
    for i in range(n):
        if i % 2 == 0:
            continue
        if i > 3:
            break
        square = i * i
        result += square
    else:
        result += 1000
    return result


@program
def return_from_nested_loops(n):
    for i in count(n):
        for j in count(i):
            if i * j > 5:
                return i * 10 + j
    return -1


@program
def endless_loop(n):
    k = 0
    while True:
        k += 2
        if k > n:
            return k


@program
def first_set_in_loop(n):
    for i in range(n + 1):
        last = i * 3
    return last


@program
def logic(n):
    return (n > 1 and n < 5) or not n > 0, 1 < n <= 3


@program
def short_circuit(n):
    return 1 if n != 0 and 12 // n > 3 else 0


@program
def walrus(n):
    seen = 0
    while (n := n - 1) > 0:
        seen += n
    return seen, n


@program
def closures(n):
    kept = 0

    def add(k):
        nonlocal kept
        if k > 2:
            kept += k

    def get():
        return kept + n

    add(n)
    if n > 4:
        n = 0
    return get(), (lambda k: k if k > 1 else -k)(n)


@program
def global_state(n):
    global total
    total = 1
    for i in range(n):
        total += i
    result, total = total, 0
    return result


class Base:
    def scale(self, n):
        return n * 2 if n > 2 else n


class Counter(Base):
    def __init__(self):
        self.__hits, self.table = 0, {"a": [0]}

    def __call__(self, n):
        __step = 1
        for i in range(n):
            if i > 1:
                self.__hits += super().scale(i)
                self.table["a"][0] += __step
        return self.__hits, self.table["a"][0]


@program
def attributes_and_items(n):
    return functools.partial(Counter(), n)()


@program
def try_with_match(n, mode=("add", 2)):
    with contextlib.suppress(KeyError):
        if n > 5:
            return 0
    with contextlib.suppress(KeyError):
        n += {}["missing"]
    try:
        raise ValueError(3)
    except ValueError as error:
        if n > 1:
            n += error.args[0]
    finally:
        n += 1
    match mode:
        case ("add", amount) if amount:
            if n > 2:
                n += amount
    return n


@program
def builtins(n):
    assert n >= 0, "negative"
    steps = 0
    for i in range(n, -2, -2):
        steps += i
    return max(n, 3), min(n, 2, 4), abs(n - 3), int(float(n) / 2), steps


def power(x, exponent):
    if exponent == 0:
        return 1
    return x * power(x, exponent - 1) if x > 1 else x


@program
def recursion(n):
    return power(n, 3)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_program(function):
    converted, traced = convert(function), tf.function(function)
    assert converted is not function
    for n in (0, 1, 2, 3, 4, 7):
        expected = function(n)
        assert converted(n) == expected
        assert tf.nest.map_structure(lambda x: x.numpy(), traced(tf.constant(n))) == expected


def test_python_control_flow_is_unchanged():
    def run(log, items):
        for item in items:
            try:
                if item == 1:
                    continue
                if item == 3:
                    break
            except KeyError:
                pass
            else:
                log.append(item)
            finally:
                log.append("finally")
        if log:
            size: int = 1
            del size
            log.append(sorted(locals()))
        return log, next(items), log[:0] or None, log[:0] and 1

    assert convert(run)([], iter(range(9))) == run([], iter(range(9)))


def test_tensors_datasets_and_iterators():
    @tf.function
    def run(rows, dataset, iterator):
        result = tf.zeros([2])
        for row in rows:
            result += row
        weighted = tf.constant(0, tf.int64)
        for index, (a, b) in enumerate(zip(dataset, dataset)):
            weighted += index * a * b
        for x in iterator:
            if x == 2:
                break
        return result, weighted, len(rows)

    iterator = iter(tf.data.Dataset.range(9))
    result, weighted, size = run(tf.ones([3, 2]), tf.data.Dataset.range(4), iterator)
    assert (result.numpy().tolist(), int(weighted), int(size), int(next(iterator))) == ([3, 3], 36, 3, 3)


def test_a_test_with_effects_runs_once_an_iteration():
    calls = tf.Variable(0)

    @tf.function
    def run():
        rounds = 0
        while calls.assign_add(1) < 4:
            rounds += 1
        return rounds

    assert (int(run()), int(calls)) == (3, 4)


def test_gradients():
    @tf.function
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x
            for i in tf.range(3):
                if i > 0:
                    y *= x
        return tape.gradient(y, x)

    assert float(run(tf.constant(2.0))) == 12


def test_conversion_passes_through_our_own_wrappers():
    class Scaler(tf.Module):
        @tf.Module.with_name_scope
        def __call__(self, n):
            return tf.distribute.get_strategy().run(branches, (n if n > 0 else -n,))

    assert tf.function(lambda x: tf.map_fn(branches, x))(tf.constant([0, 5])).numpy().tolist() == [7, 10]
    inner = tf.function(lambda n: Scaler()(n))
    assert int(tf.function(tf.autograph.experimental.do_not_convert(inner))(tf.constant(-5))) == 10


def test_loop_options():
    @tf.function
    def grow(n):
        x = tf.zeros([0], tf.int32)
        for i in tf.range(n):
            tf.autograph.experimental.set_loop_options(shape_invariants=[(x, [None])], maximum_iterations=3)
            x = tf.concat([x, [i]], 0)
        return x

    np.testing.assert_array_equal(grow(tf.constant(5)), [0, 1, 2])


def one_branch(n):
    if n > 0:
        y = n
    return y


def two_dtypes(n):
    return 1.5 * tf.ones([]) if n > 0 else n


def one_return(n):
    if n > 0:
        return n


def changes_dtype(n):
    x = 0
    for _ in tf.range(n):
        x = tf.ones([])
    return x


def changes_shape(n):
    x = tf.ones([1])
    for _ in tf.range(n):
        x = tf.concat([x, x], 0)
    return x


def never_iterates(n):
    for i in tf.range(n - 1):
        last = i
    return last


def breaks_python_loop(n):
    for i in range(3):
        if n > i:
            break


def vector_condition(n):
    if tf.stack([n, n]) > 0:
        n += 1


def fails_assertion(n):
    assert n > 1, "too small"


@pytest.mark.parametrize(
    "function, error, message",
    [
        (one_branch, ValueError, "'y' must also be initialized in the else branch"),
        (two_dtypes, TypeError, "float32 in the main branch, but dtype int32"),
        (one_return, ValueError, "must also be returned from the else branch"),
        (changes_dtype, TypeError, "'x' has dtype int32 before the loop"),
        (changes_shape, ValueError, r"'x' has shape \(1,\) before the loop"),
        (never_iterates, tf.errors.InvalidArgumentError, "at least once to initialize 'last'"),
        (breaks_python_loop, NotImplementedError, "loop over a Python object"),
        (vector_condition, ValueError, "must be a scalar"),
        (fails_assertion, tf.errors.InvalidArgumentError, "too small"),
        (tf.autograph.experimental.do_not_convert(branches), tf.errors.OperatorNotAllowedInGraphError, "bool"),
    ],
)
def test_errors(function, error, message):
    with pytest.raises(error, match=message):
        tf.function(function)(tf.constant(1))


def test_tracebacks_show_the_users_lines():
    def fail(n):
        if n > 0:
            raise KeyError("here")

    with pytest.raises(KeyError) as caught:
        tf.function(fail)(tf.constant(1))
    frames = [(frame.name, frame.line) for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert frames[-2:] == [("fail", "if n > 0:"), ("fail", 'raise KeyError("here")')]


def test_lambdas_on_one_line():
    first, second = lambda x: 1 if x else 2, lambda x: lambda: 3 if x else 4
    assert (convert(first)(0), convert(second)(1)(), convert(second(0))()) == (2, 3, 4)


def test_what_is_left_alone():
    def generator():
        yield 1

    for function in (np.isscalar, traceback.format_exc, tf.reshape, Counter, generator, eval("lambda x: x")):
        assert convert(function) is function


def test_public_functions(capsys):
    assert "ag__.if_(n > 4" in tf.autograph.to_code(branches)
    assert int(tf.function(tf.autograph.to_graph(branches), autograph=False)(tf.constant(5))) == 10
    with pytest.raises(ValueError, match="source"):
        tf.autograph.to_graph(len)
    tf.autograph.set_verbosity(3, alsologtostdout=True)
    try:
        convert(lambda x: x or 1)
    finally:
        tf.autograph.set_verbosity(0)
    assert "ag__.or_" in capsys.readouterr().out

    def show(x):
        print("x is", x)

    feature = tf.autograph.experimental.Feature.BUILTIN_FUNCTIONS
    tf.function(show, experimental_autograph_options=feature)(tf.constant(3))
    assert capsys.readouterr().out == "x is 3\n"


def test_library_code_is_converted_only_when_handed_to_tf_function():
    def magnitude(x):
        return x if x > 0 else -x

    library = type(magnitude)(magnitude.__code__, {"__name__": "keras.ops"})
    assert tf.function(library)(tf.constant(-2)) == 2
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        tf.function(lambda x: library(x))(tf.constant(-2))
