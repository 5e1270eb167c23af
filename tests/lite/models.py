"""Builds small .tflite models for tests, and runs them on any interpreter."""

import dataclasses
import zlib

import numpy as np

from headrace._src.lite import model
from headrace._src.lite.model import Model, Operator, Quantization, Subgraph, Tensor


def fed(*shape, type="FLOAT32", scale=None, zero=0, axis=0):
    """A tensor with no data: an input or an output."""
    scales = None if scale is None else np.ravel(scale).tolist()
    return Tensor("", type, list(shape), quantization=scales and Quantization(scales, [zero] * len(scales), axis))


def held(value, dtype=None, **quantization):
    """A constant."""
    array = np.asarray(value, dtype)
    array = (
        array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype)) if dtype is None else array
    )
    kind = "STRING" if array.dtype.kind in "OSU" else array.dtype.name.upper()
    return dataclasses.replace(fed(*array.shape, type=kind, **quantization), data=model.encode(array))


def sample(shape, dtype, seed=0):
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "fc":
        return random.uniform(-2, 2, shape).astype(dtype)
    if dtype.kind in "SO":
        return np.array([b"a", b"bc", b"", b"def"], object)[random.integers(0, 4, shape)]
    limits = np.iinfo(dtype) if dtype.kind in "iu" and dtype.itemsize < 4 else None
    return random.integers(
        *(limits.min + 1, limits.max + 1) if limits else (0, 2) if dtype.kind == "b" else (1, 5), shape
    ).astype(dtype)


def weights(*shape, dtype="float32", seed=0, **quantization):
    values = sample(shape, dtype, seed + 1)
    return held(
        values / 4 if values.dtype.kind == "f" else values * 99 if values.itemsize > 2 else values,
        dtype,
        **quantization,
    )


def state(*shape, **kind):
    return dataclasses.replace(fed(*shape, **kind), is_variable=True)


class Graph:
    """A subgraph in the making. Tensors are given as records, as indices, as None, or as lists for constants."""

    def __init__(self):
        self.body = Subgraph()

    def add(self, tensor):
        if tensor is None or type(tensor) is int:
            return -1 if tensor is None else tensor
        tensor = tensor if isinstance(tensor, Tensor) else held(tensor)
        self.body.tensors.append(dataclasses.replace(tensor, name=f"t{len(self.body.tensors)}"))
        return len(self.body.tensors) - 1

    def input(self, tensor):
        index = self.add(tensor)
        if isinstance(tensor, Tensor) and tensor.data is None and not tensor.is_variable:
            self.body.inputs.append(index)
        return index

    def op(self, code, inputs, outputs=None, intermediates=(), custom=None, version=1, **options):
        """Returns the index of the one output, or a list of several. By default the output is like the first input."""
        inputs = list(map(self.input, inputs))
        if outputs is None:
            outputs = dataclasses.replace(self.body.tensors[inputs[0]], data=None)
        made = list(map(self.add, outputs if isinstance(outputs, list) else [outputs]))
        named = (
            {"code": code}
            if custom is None
            else {"code": "CUSTOM", "custom_code": code, "custom_options": bytes(custom)}
        )
        extra = list(map(self.add, intermediates))
        self.body.operators.append(
            Operator(inputs=inputs, outputs=made, options=options, version=version, intermediates=extra, **named)
        )
        return made if isinstance(outputs, list) else made[0]

    def returns(self, *outputs):
        self.body.outputs = list(outputs)
        return self.body


def single(code, *arguments, **options):
    """A model of one operator."""
    graph = Graph()
    graph.op(code, *arguments, **options)
    return Model([graph.returns(*graph.body.operators[0].outputs)])


def run(interpreter, calls=1):
    """All the outputs of some calls on seeded inputs."""
    interpreter.allocate_tensors()
    outputs = []
    for call in range(calls):
        for detail in interpreter.get_input_details():
            seed = zlib.crc32(f"{detail['index']} {call}".encode())
            interpreter.set_tensor(detail["index"], sample(tuple(detail["shape"]), detail["dtype"], seed))
        interpreter.invoke()
        outputs += [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    return outputs
