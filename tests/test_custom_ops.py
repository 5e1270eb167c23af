"""Custom ops in Python: every tier, gradients, saving, and what is refused."""

import subprocess
import sys
import textwrap
from collections.abc import Sequence

import numpy as np
import pytest
from scipy import special

import headrace as tf
from headrace._src.base.config import settings
from headrace._src.core import registry
from headrace.tools import op, primitives as p, shapes

X = np.random.default_rng(0).normal(size=(5, 70)).astype(np.float32)
WHOLE = np.int32(X * 10)
ROWS = np.array([4, 0, 0], np.int32)


@pytest.fixture(autouse=True)
def forget_ops():
    yield
    for name in [name for name in registry.OPS if name.startswith("Trial")]:
        del registry.OPS[name]
        vars(registry.raw).pop(name, None), vars(tf.raw_ops).pop(name, None)


@pytest.fixture(params=["eager", "interpreter", "native"])
def run(request, monkeypatch):
    if request.param == "eager":
        return lambda function, *inputs: function(*map(tf.constant, inputs))
    monkeypatch.setattr(settings, "tier", request.param)
    return lambda function, *inputs: tf.function(lambda *xs: function(*xs))(*map(tf.constant, inputs))


def scattered(x):
    result = x.copy()
    np.add.at(result, ROWS, x[:3])
    return result


def both(function):
    return lambda x: function(p, x), lambda x: function(np, x)


PRIMITIVES = {
    "arithmetic": (X, *both(lambda m, x: (2 - x) * x / (3 + abs(x)) + -(x**3) + 2**x + 1 / (x * x + 1) ** 0.5)),
    "equality": (WHOLE, lambda x: p.select((x == 3) | ~(x != 5) & (x >= 0), 0, x), lambda x: x * ~np.isin(x, [3, 5])),
    "floor division": (WHOLE, *both(lambda m, x: x // -7 * 100 + x % -7 + 50 // (x | 1) + (9 % (x | 1) ^ 1))),
    "float division": (X, *both(lambda m, x: x // 0.5 + x % -0.5)),
    "functions": (X, *both(lambda m, x: m.exp(x) + m.expm1(x) + m.sin(x) * m.cos(x) + m.tanh(x) + m.atan2(x, 2))),
    "logarithms": (abs(X), *both(lambda m, x: m.log(x) + m.log1p(x) + m.sqrt(x))),
    "rounding": (X, *both(lambda m, x: m.floor(x) + m.ceil(m.maximum(x, 0)) + m.rint(m.minimum(m.abs(x), 2)))),
    "special": (X, lambda x: p.erf(x) + p.logistic(x), lambda x: special.erf(x) + special.expit(x)),
    "tests": (np.float32([1, np.nan, np.inf]), lambda x: p.is_nan(x) ^ p.is_finite(x), lambda x: ~np.isinf(x)),
    "views": (X, *both(lambda m, x: m.broadcast_to(m.transpose(m.reshape(x, [-1, 7]), [1, 0])[::-2, None, 3], [4, 3]))),
    "joins": (X, *both(lambda m, x: m.pad(m.concat([x, x[:, :2]], -1), [(1, 0), (0, 2)]))),
    "sums": (X, lambda x: p.reduce_sum(x, 0) + p.reduce_max(x) + p.cumsum(x, -1),
             lambda x: x.sum(0) + x.max() + x.cumsum(1)),
    "others": (X, lambda x: p.reduce_prod(x, [0], True) - p.reduce_min(x, 0), lambda x: x.prod(0)[None] - x.min(0)),
    "bools": (X, lambda x: p.reduce_all(x < 1, 0) & p.reduce_any(x > 0, 0), lambda x: (x < 1).all(0) & (x > 0).any(0)),
    "products": (X, lambda x: p.dot("mk,nk->mn", x, x) @ x, lambda x: x @ x.T @ x),
    "sorting": (X, lambda x: p.argsort(x, descending=True), lambda x: np.int32(np.argsort(-x))),
    "making": (X, lambda x: p.cast(p.iota(x.shape, 1, tf.int32), x.dtype) * p.full([], 2, "float32") + x,
               lambda x: x + np.arange(70, dtype=x.dtype) * 2),
    "gather": (X, lambda x: p.gather(x, ROWS, 1), lambda x: x[:, ROWS]),
    "scatter": (X, lambda x: p.scatter_add(x, ROWS, x[:3]), scattered),
    "bfloat16": (WHOLE.astype(tf.bfloat16.as_numpy_dtype), lambda x: x * 0.5 + 1,
                 lambda x: (x * 0.5 + 1).astype(x.dtype)),
}  # fmt: skip


@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitives(name, run):
    x, body, reference = PRIMITIVES[name]
    expected = reference(x)
    trial = op(f"Trial(x: T) -> y: {expected.dtype.name}", shape=lambda x: expected.shape)(lambda x: body(x))
    np.testing.assert_allclose(np.float64(run(trial, x)), np.float64(expected), rtol=2e-5, atol=2e-4)


def test_a_body_fuses_with_its_neighbours(monkeypatch):
    monkeypatch.setattr(settings, "tier", "native")
    cube = op("Trial(x: T) -> y: T", shape=shapes.same)(lambda x: x * x * x)
    concrete = tf.function(lambda x: tf.tanh(cube(x + 1))).get_concrete_function(X)
    np.testing.assert_allclose(concrete(tf.constant(X)), np.tanh((X + 1) ** 3), atol=1e-6)
    ((native,),) = [region.variants.values() for region in concrete._executor.regions.values()]
    assert len(native.program.plan.actions) == 1


def test_an_eager_op_stays_right_as_it_is_sped_up():
    cube = op("Trial(x: T) -> y: T", shape=shapes.same)(lambda x: x * x * x)
    for x, calls in ((X, 300), (np.tile(X, (100, 1)), 4)):
        for _ in range(calls):
            np.testing.assert_array_equal(cube(x), x * x * x)


def test_attrs_lists_and_static_inputs(run):
    def rule(parts, count, *, weights, out_type, label, size):
        return [(count.value,), *(x.shape for x in parts)]

    @op("Trial(parts: N*T, count: int32)->head: out_type, scaled: N*T", shape=rule, static="count", T=tf.float32)
    def trial(parts, count, *, weights: Sequence[float], out_type: tf.DType = tf.int64, label: "str" = "a",
              size: tf.TensorShape = None):  # fmt: skip
        assert (label, size) == ("a", None)
        return p.cast(parts[0][0, : int(count)], out_type), *(x * w for x, w in zip(parts, weights))

    found = run(lambda x, count: trial([x, x[0]], count, weights=[2, 3]), X, 3)
    assert found.head.dtype == tf.int64 and found.head.numpy().tolist() == np.int64(X[0, :3]).tolist()
    np.testing.assert_array_equal(found.scaled[1], X[0] * 3)
    with pytest.raises((TypeError, tf.errors.InvalidArgumentError), match="allowed types"):
        run(lambda x: tf.raw_ops.Trial(parts=[x], count=1, weights=[1]), WHOLE)


def test_host_ops_take_numpy(run):
    calls = []

    @op("Trial(x: T) -> y: T, text: string", shape=lambda x: [[None], []], host=True, stateful=True)
    def distinct(x):
        calls.append(1)
        return np.unique(x), b"done"

    y, text = run(lambda x: (distinct(x), distinct(x))[1], [3, 1, 3])
    assert (y.numpy().tolist(), text.numpy(), len(calls)) == ([1, 3], b"done", 2)
    op("TrialWriter(x: T) -> y: T", shape=shapes.same, host=True)(lambda x: np.add(x, 1, out=x))
    with pytest.raises(tf.errors.InvalidArgumentError, match="read-only"):
        run(lambda x: tf.raw_ops.TrialWriter(x=x), X)


def test_checks_raise_alike(run):
    @op("Trial(x: T) -> y: T", shape=shapes.same)
    def root(x):
        p.check(x >= 0, "x{position} = {0} is negative", x)
        return p.sqrt(x)

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"x\[1\] = -4.0 is negative \[Op:Trial\]"):
        run(root, [1.0, -4.0])


def test_gradients():
    cube = op("Trial(x: T) -> y: T", shape=shapes.same)(lambda x: x**3)
    x = tf.constant([2.0, 3.0])

    def derivatives():
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = cube(x)
            first = inner.gradient(y, x)
        return first, outer.gradient(first, x)

    with pytest.raises(LookupError, match="Trial"):
        derivatives()
    cube.gradient(lambda op, dy: 3 * op.inputs[0] ** 2 * dy)
    for found in (derivatives(), tf.function(derivatives)()):
        np.testing.assert_allclose(found, [[12, 27], [12, 18]])
    for bad, message in ((lambda op, dy: dy[0], r"float32 \[\] for input 0"), (lambda op, dy: (dy, dy), "2 values")):
        cube.gradient(bad)
        with pytest.raises(TypeError, match=f"gradient of the custom op Trial.*{message}"):
            derivatives()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: np.sin(x), "NumPy and tf functions"), (lambda x: np.asarray(x), "cannot be read"),
        (lambda x: x if p.reduce_any(x > 0) else -x, "cannot be read"), (lambda x: x.sum(), "no attribute"),
        (lambda x: tf.square(x), "tf functions|cannot be read"), (lambda x: x[0], r"shape \[70\]"),
        (lambda x: x > 0, "returned bool"), (lambda x: None, "returned NoneType"), (lambda x: x[x > 0], "gather"),
        (lambda x: x + p.cast(x, "int32"), "one dtype"), (lambda x: p.cast(x, "int32") * 0.5, "got a float"),
        (lambda x: p.dot("mk,kn->m", x, x), "each letter"),
    ],
)  # fmt: skip
def test_a_bad_body_fails_at_the_first_call(body, message, run):
    trial = op("Trial(x: T) -> y: T", shape=shapes.same)(body)
    with pytest.raises(TypeError, match=f"body of the custom op Trial .*test_custom_ops.py.*({message})"):
        run(trial, X)


def test_bad_shape_rules(run):
    for rule, message in ((lambda x: x.size, "failed"), (lambda x: "ab", "must return a shape")):
        with pytest.raises(TypeError, match=f"shape rule of the custom op Trial.*{message}"):
            run(op("Trial(x: T) -> y: T", shape=rule)(lambda x: x), X)


def untyped(x, *, gain=1):
    return x


@pytest.mark.parametrize(
    ("signature", "body", "options", "message"),
    [
        ("trial(x: T) -> y: T", lambda x: x, {}, "not of the form"), ("Trial(x) -> y: T", lambda x: x, {}, "form"),
        ("MatMul(x: T) -> y: T", lambda x: x, {}, "already defined"), ("Switch(x: T)", lambda x: x, {}, "already"),
        ("Trial(x: float) -> y: float", lambda x: x, {}, "not a dtype"),
        ("Trial(x: T) -> y: U", lambda x: x, {}, "'U' in 'y'"), ("Trial(x: T) -> y: N*T", lambda x: x, {}, "'N'"),
        ("Trial(x: T) -> y: T", lambda x, gain=1: x, {}, "Attrs go after"),
        ("Trial(x: T) -> y: T", untyped, {}, "'gain' must be annotated"),
        ("Trial(name: T) -> y: T", lambda name: name, {}, "'name' cannot"),
        ("Trial(x: resource) -> y: int32", lambda x: x, {}, "type resource"),
        ("Trial(x: T) -> y: T", lambda x: x, {"static": "z"}, "not an input"),
        ("Trial(x: T) -> y: T", lambda x: x, {"U": [tf.int32]}, "nor a type attr"),
        ("Trial(x: T) -> y: T", lambda x: x, {"stateful": True}, "only a host op"),
    ],
)  # fmt: skip
def test_bad_definitions(signature, body, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        op(signature, shape=shapes.same, **options)(body)
    assert "Trial" not in registry.OPS


def test_only_its_own_source_may_define_an_op_again():
    for factor in (2, 3):
        op("Trial(x: T) -> y: T", shape=shapes.same)(lambda x: x * factor)  # noqa: B023
        assert tf.raw_ops.Trial(x=1) == factor
    with pytest.raises(ValueError, match="already defined by File"):

        @op("Trial(x: T) -> y: T", shape=shapes.same)
        def other(x):
            return x


def test_a_saved_model_needs_the_definition(tmp_path):
    definition = """
        @tf.tools.op("Trial(x: T) -> y: T", shape=tf.tools.shapes.same)
        def trial(x, *, gains: list[int] = (1,)):
            return x * sum(gains)
        trial.gradient(lambda op, dy: dy * sum(op.get_attr("gains")))
    """
    scope = {"tf": tf}
    exec(textwrap.dedent(definition), scope)
    module = tf.Module()
    module.f = tf.function(lambda x: scope["trial"](x, gains=[2, 3]), input_signature=[tf.TensorSpec(None)])
    tf.saved_model.save(module, str(tmp_path))
    program = f"""
        import headrace as tf
        x = tf.Variable(2.0)
        try:
            tf.saved_model.load({str(tmp_path)!r}).f(x)
        except tf.errors.UnimplementedError as error:
            print("op Trial" in str(error))
        {definition}
        with tf.GradientTape() as tape:
            y = tf.saved_model.load({str(tmp_path)!r}).f(x)
        print(float(y), float(tape.gradient(y, x)))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert done.stdout == "True\n10.0 5.0\n", done.stderr
