"""What the op table's cases and the op registry look like from outside, in either library.

As a program, it observes real TensorFlow: `python -m tests.against_tensorflow.observe REQUEST ANSWER`.
"""

import collections
import importlib
import pickle
import sys
from pathlib import Path

import numpy as np

import headrace
from tests.ops.table import ERASURES, all_cases, as_list, floats
from tools import public_api


class Failure:
    """An exception, by the names of its classes, since each library has classes of its own."""

    def __init__(self, error):
        self.kinds = [kind.__name__ for kind in type(error).__mro__]
        self.message = str(error)[-400:]

    def __repr__(self):
        return f"{self.kinds[0]}: {self.message}"


def attempt(action):
    try:
        return action()
    except Exception as error:
        return Failure(error)


def _values(tf, tensors):
    tensors = [None if x is None else tf.convert_to_tensor(x) for x in tensors]
    return [None if x is None else (x.dtype.name, np.asarray(x)) for x in tensors]


def _gradients(tf, function, arrays, order):
    """Each order's gradient of a fixed random projection of the one before."""
    inputs = [tf.convert_to_tensor(x) for x in arrays]
    sources = [x for x in inputs if x.dtype.is_floating]
    kinds = {}  # A user sees whether a gradient is a tensor, IndexedSlices or None.

    def differentiate(order):
        if not order:
            return [tf.convert_to_tensor(y) for y in as_list(function(*inputs))]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = [y for y in differentiate(order - 1) if y.dtype.is_floating]
        seeds = [tf.cast(floats(*y.shape, seed=index + 1), y.dtype) for index, y in enumerate(outputs)]
        found = tape.gradient(outputs, sources, seeds) if outputs else [None] * len(sources)
        kinds.setdefault(order, [type(g).__name__.replace("Eager", "") for g in found])
        return [tf.zeros_like(x) if g is None else tf.convert_to_tensor(g) for x, g in zip(sources, found)]

    values = [attempt(lambda n=n: _values(tf, differentiate(n))) for n in range(1, order + 1) if sources]
    return {"gradients": values, "gradient kinds": kinds.get(1)}


def _static_shapes(tf, function, inputs, erase):
    found = []

    def traced(*tensors):
        outputs = map(tf.convert_to_tensor, as_list(function(*tensors)))
        found[:] = [(y.dtype.name, None if y.shape.rank is None else y.shape.as_list()) for y in outputs]

    specs = [tf.TensorSpec(erase(tuple(x.shape)), x.dtype) for x in inputs]
    tf.function(traced, autograph=False).get_concrete_function(*specs)
    return found


def observe(tf, case):
    """Returns the case's values, gradients and static shapes, with a Failure for each that raised."""

    def function(*tensors):
        return case.function(tf, *tensors)

    inputs = [tf.convert_to_tensor(x) for x in case.inputs]
    wide = [x.numpy().astype(np.float64) if x.dtype.is_floating else x for x in inputs]
    return {
        "values": attempt(lambda: _values(tf, as_list(function(*inputs)))),
        **_gradients(tf, function, wide, 0 if case.raises else min(case.order, 2)),
        "shapes": {
            name: attempt(lambda erase=erase: _static_shapes(tf, function, inputs, erase))
            for name, erase in ERASURES.items()
        },
    }


def _attr_value(tf, value):
    field = value.WhichOneof("value")
    if field == "list":
        items = [(described.name, item) for described, items in value.list.ListFields() for item in items]
    else:
        items = [(field, getattr(value, field))]
    forms = {"type": lambda x: tf.as_dtype(x).name, "shape": lambda x: str(tf.TensorShape(x)), "s": bytes.decode}
    values = [forms.get(kind, lambda x: x if isinstance(x, (int, float)) else str(x))(x) for kind, x in items]
    return values if field == "list" else values[0]


def _op_def(tf, name):
    definition = importlib.import_module("tensorflow.python.framework.op_def_registry").get(name)
    if definition is None:
        return None

    def argument(arg):
        count = "" if arg.type_list_attr else arg.number_attr or None
        return arg.name, arg.type_list_attr or arg.type_attr or tf.as_dtype(arg.type).name, count

    kernels = importlib.import_module("tensorflow.python.framework.kernels").get_registered_kernels_for_op(name)
    runs = collections.defaultdict(set)
    for constraint in (each for kernel in kernels.kernel if kernel.device_type == "CPU" for each in kernel.constraint):
        runs[constraint.name].update(tf.as_dtype(kind).name for kind in constraint.allowed_values.list.type)
    for attr in definition.attr:
        if attr.allowed_values.list.type:
            runs[attr.name] &= set(_attr_value(tf, attr.allowed_values))
    return {
        "dtypes": runs,
        "inputs": list(map(argument, definition.input_arg)),
        "outputs": list(map(argument, definition.output_arg)),
        "attrs": {
            attr.name: (attr.type, _attr_value(tf, attr.default_value) if attr.HasField("default_value") else None)
            for attr in definition.attr
        },
    }


def main(request_path, answer_path):
    tf = importlib.import_module("tensorflow")
    request, cases = pickle.loads(Path(request_path).read_bytes()), all_cases()
    for name, module in list(sys.modules.items()):
        if name.startswith("tests.ops.test_") and getattr(module, "tf", None) is headrace:
            module.tf = tf
    answer = {"ops": {name: _op_def(tf, name) for name in request["ops"]}, "api": public_api.describe(tf), "cases": {}}
    answer["members"] = public_api.describe_members(tf)
    for name in request["cases"]:
        print(name, file=sys.stderr, flush=True)  # The last line names a case that crashes TensorFlow.
        answer["cases"][name] = observe(tf, cases[name])
    Path(answer_path).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    importlib.import_module("tests.against_tensorflow.observe").main(*sys.argv[1:])  # So that a Failure unpickles.
