"""The ops that apply one step of an optimizer to a variable and its slots."""

import numpy as np

from tests.ops.table import Case, checks, floats

X, G, A, B = floats(4), floats(4, seed=1), floats(4, low=4, high=6), floats(4, low=0.5, high=1)
RATE, RHO, EPSILON, MOMENTUM = 0.1, 0.9, 0.01, 0.5


def step(name, slots, expected, tag="", gradient="grad", **scalars):
    """`expected` lists the variable and then its slots, after the step."""

    def function(tf, g, *values):
        with tf.init_scope():
            variables = [tf.Variable(np.zeros(4, np.float32)) for _ in values]
        for variable, value in zip(variables, values):
            variable.assign(value)
        handles = {key: variable.handle for key, variable in zip(["var", *slots], variables)}
        getattr(tf.raw_ops, f"ResourceApply{name}")(**handles, **{gradient: g}, **scalars)
        return [variable.read_value() for variable in variables]

    return Case(name + tag, function, [G, X, *slots.values()], expected, order=0)


def decayed(old, new):
    return RHO * old + (1 - RHO) * new


def adam(nesterov):
    m, v = decayed(B, G), decayed(A, G * G)
    moved = X - RATE * np.sqrt(1 - 0.3) / (1 - 0.4) * (decayed(m, G) if nesterov else m) / (np.sqrt(v) + EPSILON)
    scalars = {"beta1_power": 0.4, "beta2_power": 0.3, "lr": RATE, "beta1": RHO, "beta2": RHO, "epsilon": EPSILON}
    return step("Adam", {"m": B, "v": A}, [moved, m, v], f"_{nesterov}", use_nesterov=nesterov, **scalars)


def momentum(nesterov):
    speed = MOMENTUM * A + G
    moved = X - RATE * (G + MOMENTUM * speed if nesterov else speed)
    scalars = {"lr": RATE, "momentum": MOMENTUM, "use_nesterov": nesterov}
    return step("Momentum", {"accum": A}, [moved, speed], f"_{nesterov}", **scalars)


def keras_momentum(nesterov):
    speed = MOMENTUM * A - RATE * G
    moved = X + (MOMENTUM * speed - RATE * G if nesterov else speed)
    scalars = {"lr": RATE, "momentum": MOMENTUM, "use_nesterov": nesterov}
    return step("KerasMomentum", {"accum": A}, [moved, speed], f"_{nesterov}", **scalars)


def rms_prop(name, **mean):
    means, square = [decayed(value, G) for value in mean.values()], decayed(A, G * G)
    speed = MOMENTUM * B + RATE * G / np.sqrt(square - sum(means) ** 2 + EPSILON)
    scalars = {"lr": RATE, "rho": RHO, "momentum": MOMENTUM, "epsilon": EPSILON}
    return step(name, {**mean, "ms": A, "mom": B}, [X - speed, *means, square, speed], **scalars)


def adadelta():
    square = decayed(A, G * G)
    change = np.sqrt((B + EPSILON) / (square + EPSILON)) * G
    expected = [X - RATE * change, square, decayed(B, change**2)]
    return step("Adadelta", {"accum": A, "accum_update": B}, expected, lr=RATE, rho=RHO, epsilon=EPSILON)


def ftrl(name, **shrinkage):
    square = A + G * G
    linear = B + G + 2 * sum(shrinkage.values()) * X - (np.sqrt(square) - np.sqrt(A)) / RATE * X
    moved = (np.clip(linear, -1, 1) - linear) / (np.sqrt(square) / RATE + 2 * 0.2)
    scalars = {"lr": RATE, "l1": 1.0, "l2": 0.2, "lr_power": -0.5, **shrinkage}
    return step(name, {"accum": A, "linear": B}, [moved, square, linear], **scalars)


SUMMED = A + G * G
CASES = [
    step("GradientDescent", {}, [X - RATE * G], gradient="delta", alpha=RATE),
    step("Adagrad", {"accum": A}, [X - RATE * G / np.sqrt(SUMMED), SUMMED], lr=RATE),
    step("AdagradV2", {"accum": A}, [X - RATE * G / (np.sqrt(SUMMED) + EPSILON), SUMMED], lr=RATE, epsilon=EPSILON),
    *(make(nesterov) for make in (adam, momentum, keras_momentum) for nesterov in (False, True)),
    rms_prop("RMSProp"),
    rms_prop("CenteredRMSProp", mg=B),
    adadelta(),
    ftrl("Ftrl"),
    ftrl("FtrlV2", l2_shrinkage=0.3),
]

test_op = checks(CASES)
