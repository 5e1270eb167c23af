import numpy as np
import pytest
from scipy import special

import headrace
from tests.ops.table import Case, checks, floats, integers

InvalidArgument = headrace.errors.InvalidArgumentError
X, POSITIVE, UNIT = floats(2, 3), floats(2, 3, low=1.2, high=3), floats(2, 3, low=0.1, high=0.9)
ROW, COLUMN = floats(3, low=0.5), floats(2, 1, low=0.5)
NUMERATORS, DIVISORS = np.int32([7, -7, 7, -7, 6, 0]), np.int32([2, 2, -2, -2, -3, 5])
ODD = np.float32([0, -1.5, 2.5, np.inf, -np.inf, np.nan])


def named(name):
    def function(tf, *inputs):
        spaces = (tf.math, tf.math.special, tf.bitwise, tf)
        return next(getattr(space, name) for space in spaces if hasattr(space, name))(*inputs)

    return function


def case(name, inputs, expected, tag="", **options):
    return Case(name + tag, named(name), inputs, expected, **options)


def through_complex(name, function, expected):
    """The table differentiates real inputs, so complex gradients are checked through their parts."""

    def parts(tf, a, b):
        z = function(tf, tf.complex(a, b))
        return tf.math.real(z), tf.math.imag(z)

    def reference(a, b):
        z = expected(a + 1j * b)
        return z.real, z.imag

    return Case(f"complex_{name}", parts, [UNIT[0], ROW], reference)


SMOOTH = {
    "negative": np.negative, "abs": np.abs, "sign": np.sign, "square": np.square, "exp": np.exp, "expm1": np.expm1,
    "reciprocal": np.reciprocal, "reciprocal_no_nan": np.reciprocal, "sin": np.sin, "cos": np.cos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "sigmoid": special.expit,
    "erf": special.erf, "erfc": special.erfc, "log_sigmoid": special.log_expit, "dawsn": special.dawsn,
    "bessel_i0": special.i0, "bessel_i1": special.i1, "bessel_i0e": special.i0e, "bessel_i1e": special.i1e,
    "bessel_j0": special.j0, "bessel_j1": special.j1, "fresnel_sin": lambda x: special.fresnel(x)[0],
    "fresnel_cos": lambda x: special.fresnel(x)[1],
}  # fmt: skip
ON_UNIT = {
    "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5, "log": np.log, "log1p": np.log1p, "tan": np.tan, "asin": np.arcsin,
    "acos": np.arccos, "atanh": np.arctanh, "lgamma": special.gammaln, "digamma": special.digamma,
    "erfinv": special.erfinv, "erfcinv": special.erfcinv, "ndtri": special.ndtri, "expint": special.expi,
    "spence": special.spence, "bessel_k0": special.k0, "bessel_k1": special.k1, "bessel_k0e": special.k0e,
    "bessel_k1e": special.k1e, "bessel_y0": special.y0, "bessel_y1": special.y1,
}  # fmt: skip
PAIRS = {
    "add": np.add, "subtract": np.subtract, "multiply": np.multiply, "multiply_no_nan": np.multiply,
    "divide": np.divide, "truediv": np.divide, "realdiv": np.divide, "divide_no_nan": np.divide, "xdivy": np.divide,
    "pow": np.power, "maximum": np.maximum, "minimum": np.minimum, "atan2": np.arctan2, "floormod": np.mod,
    "truncatemod": np.fmod, "floordiv": np.floor_divide, "squared_difference": lambda x, y: (x - y) ** 2,
    "xlogy": special.xlogy, "xlog1py": special.xlog1py, "less": np.less, "less_equal": np.less_equal,
    "greater": np.greater, "greater_equal": np.greater_equal, "equal": np.equal, "not_equal": np.not_equal,
    "nextafter": np.nextafter,
}  # fmt: skip
INTEGER_PAIRS = {
    "floordiv": np.floor_divide, "floormod": np.mod, "truncatemod": np.fmod, "truediv": np.divide,
    "truncatediv": lambda x, y: np.trunc(x / y), "bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor, "left_shift": lambda x, y: x << y.clip(0),
    "right_shift": lambda x, y: x >> y.clip(0),
}  # fmt: skip
OF_ODD = {
    "is_nan": np.isnan, "is_inf": np.isinf, "is_finite": np.isfinite, "floor": np.floor, "ceil": np.ceil,
    "rint": np.rint, "round": np.rint, "sign": np.sign,
}  # fmt: skip
OF_COMPLEX = {
    "tanh": np.tanh, "sigmoid": lambda z: 1 / (1 + np.exp(-z)), "sqrt": np.sqrt, "rsqrt": lambda z: z**-0.5,
    "log": np.log, "reciprocal": np.reciprocal, "sin": np.sin, "square": np.square, "abs": np.abs, "angle": np.angle,
    "conj": np.conj,
}  # fmt: skip
BOOLEANS = [np.array([[True], [False]]), np.array([True, False])]

CASES = [
    *(case(name, [X], expected) for name, expected in SMOOTH.items()),
    *(case(name, [UNIT], expected) for name, expected in ON_UNIT.items()),
    *(case(name, [COLUMN, ROW], expected) for name, expected in PAIRS.items()),
    *(case(name, [NUMERATORS, DIVISORS], expected, "_integers") for name, expected in INTEGER_PAIRS.items()),
    *(case(name, [ODD], expected, "_odd", order=0) for name, expected in OF_ODD.items()),
    *(case(name, [X.astype("f2")], SMOOTH[name], "_half", order=0) for name in ("tanh", "sigmoid", "erf", "sign")),
    *(case(name, BOOLEANS, getattr(np, name)) for name in ("logical_and", "logical_or", "logical_xor")),
    *(through_complex(name, named(name), expected) for name, expected in OF_COMPLEX.items()),
    through_complex("arithmetic", lambda tf, z: z**z * z / (z + 1), lambda z: z**z * z / (z + 1)),
    through_complex("squared_difference", lambda tf, z: tf.math.squared_difference(z, 1), lambda z: abs(z - 1) ** 2),
    case("acosh", [POSITIVE], np.arccosh),
    case("logical_not", BOOLEANS[:1], np.logical_not),
    case("invert", [NUMERATORS], np.invert),
    case("add", [np.array([b"a", b""], object), np.array(b"c", object)], [b"ac", b"c"], "_strings"),
    case("add", [floats(0, 3), ROW], np.add, "_empty"),
    case("multiply", [floats(2, 1, 2, 1, 2, 1), floats(1, 2, 1, 2, 1, 2)], np.multiply, "_six_axes"),
    case("add", [X, floats(2)], None, "_mismatch", raises=(InvalidArgument, "Incompatible shapes")),
    case("floordiv", [DIVISORS, NUMERATORS], None, "_by_zero", raises=(InvalidArgument, "division by zero")),
    case("floormod", [DIVISORS, NUMERATORS], None, "_by_zero", raises=(InvalidArgument, "division by zero")),
    case("pow", [NUMERATORS, DIVISORS], None, "_negative", raises=(InvalidArgument, "negative integer powers")),
    case("divide_no_nan", [ODD, np.float32(0)], np.zeros(6), "_zero", order=0),
    case("multiply_no_nan", [ODD, np.float32(0)], np.zeros(6), "_zero", order=0),
    case("xlogy", [np.float32(0), ODD], np.zeros(6), "_zero", order=0),
    case("igamma", [POSITIVE, ROW], special.gammainc, order=1),
    case("igammac", [POSITIVE, ROW], special.gammaincc, order=1),
    case("lbeta", [UNIT[:, :2]], lambda x: special.betaln(*x.T)),
    Case("betainc", lambda tf, x: tf.math.betainc(2.0, 3.0, x), [UNIT], lambda x: special.betainc(2, 3, x)),
    Case("zeta", lambda tf, q: tf.math.zeta(3.0, q), [POSITIVE], lambda q: special.zeta(3, q)),
    Case("polygamma", lambda tf, x: tf.math.polygamma(2.0, x), [POSITIVE], lambda x: special.polygamma(2, x)),
    Case("sobol", lambda tf: tf.math.sobol_sample(2, 2, skip=1), [], [[0.75, 0.25], [0.25, 0.75]]),
    Case(
        "pow_at_zero",
        lambda tf, x: tf.square(tf.pow(x, [0.0, 1.0, 2.0, 3.0])),
        [np.float32([[0], [0.5], [-2]])],
        lambda x: x ** np.arange(0, 8, 2),
        order=3,
    ),
    Case("add_n", lambda tf, x, y: tf.add_n([x, y, x]), [X, UNIT], lambda x, y: 2 * x + y),
    Case("accumulate_n", lambda tf, x: tf.math.accumulate_n([x, x], [2, 3]), [X], lambda x: 2 * x),
    Case("add_n_mismatch", lambda tf, x, y: tf.add_n([x, y]), [X, ROW], raises=(InvalidArgument, "same shape")),
    Case("scalar_mul", lambda tf, x: tf.scalar_mul(3, x), [X], lambda x: 3 * x),
    Case(
        "polyval",
        lambda tf, x: tf.math.polyval([tf.cast(c, x.dtype) for c in (2, -1, 3)], x),
        [X],
        lambda x: np.polyval([2, -1, 3], x),
    ),
    Case("clip_by_value", lambda tf, x, y: tf.clip_by_value(x, -1, y), [X, ROW], lambda x, y: np.clip(x, -1, y)),
    Case(
        "raw_clip",
        lambda tf, x, y: tf.raw_ops.ClipByValue(t=x, clip_value_min=-1, clip_value_max=y),
        [X, np.float32(1)],
        lambda x, y: np.clip(x, -1, y),
    ),
    Case("population_count", lambda tf, x: tf.raw_ops.PopulationCount(x=x), [np.int8([-1, 5])], [8, 2]),
    Case("approximate", lambda tf, x: tf.raw_ops.ApproximateEqual(x=x, y=x + [1e-6, 1]), [floats(2)], [True, False]),
    Case("booleans_multiply", lambda tf, x, y: x * y, BOOLEANS, np.logical_and),
    Case("unequal_shapes", lambda tf: tf.constant([1, 2]) == tf.constant([1, 2, 3]), [], False),
    Case("small_integers_divide", lambda tf, x: x / 4, [integers(3, dtype=np.uint8)], lambda x: x / 4),
]

DIFFERS = {
    "complex_squared_difference": "TensorFlow's gradient treats it as (x - y) ** 2",
    "multiply_six_axes": "TensorFlow cannot broadcast along six axes",
    "pow_at_zero": "TensorFlow's gradient of 0 ** 0 is NaN",
}

test_op = checks(CASES, DIFFERS)


@pytest.mark.parametrize(
    ("like", "gradient", "other", "ops"),
    [
        ((2, 3), (2, 3), None, []),
        ((3,), (2, 3), None, ["Sum"]),
        ((1, 3), (5, 2, 3), None, ["Sum", "Reshape"]),
        ((None, 3), (None, 3), (3,), []),
        ((3,), (None, 3), (None, 3), ["Sum"]),
    ],
)
def test_unbroadcast_emits_few_ops(like, gradient, other, ops):
    from headrace._src.core.graph import FuncGraph
    from headrace._src.ops.broadcasting import unbroadcast

    graph = FuncGraph("case")
    with graph.as_default():
        tensors = [shape and graph.add_argument(headrace.float32, shape) for shape in (gradient, like, other)]
        assert unbroadcast(*tensors).shape.as_list() == list(like)
    assert [op.type for op in graph.operations if op.type not in ("Const", "Placeholder")] == ops
