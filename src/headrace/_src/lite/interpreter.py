"""tf.lite.Interpreter, and the runners of its signatures."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from headrace._src.lite import graph
from headrace._src.lite.model import DTYPES, Quantization, Signature, index_vector, read
from headrace._src.lite.runner import Runner


class OpResolverType(enum.Enum):
    """Which of LiteRT's sets of kernels to use. headrace has one set, so the choice changes nothing."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: dict[str, Any] | None = None) -> Any:
    """Always raises ValueError, as for a delegate that fails to load: a delegate needs LiteRT's own runtime."""
    raise ValueError(
        f"Failed to load delegate from {library}: headrace runs models on its own compiler, with no delegates."
    )


def _numpy_type(kind: str) -> type:
    return np.bytes_ if kind == "STRING" else DTYPES.get(kind, np.dtype(object)).type


def _sparsity(table: dict[str, Any]) -> dict[str, Any]:
    def level(one: dict[str, Any]) -> dict[str, Any]:
        if one["format"] == "DENSE":
            return {"format": 0, "dense_size": one["dense_size"]}
        return {
            "format": 1,
            **{name: np.array(index_vector(one, name), np.int32) for name in ("array_segments", "array_indices")},
        }

    orders: dict[str, Any] = {name: np.array(table[name] or [], np.int32) for name in ("traversal_order", "block_map")}
    return orders | {"dim_metadata": list(map(level, table["dim_metadata"] or []))}


def _details(runner: Runner, index: int) -> dict[str, Any]:
    tensor, shape = runner.tensor(index), runner.shape(index)
    q = tensor.quantization or Quantization()
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
        "dtype": _numpy_type(tensor.type),
        "quantization": (q.scale[0], q.zero_point[0]) if len(q.scale) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(q.scale, np.float32),
            "zero_points": np.array(q.zero_point, np.int64).astype(np.int32),
            "quantized_dimension": q.dimension if q.scale else 0,
            "block_size": 0,
        },
        "sparsity_parameters": _sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


class SignatureRunner:
    """Runs one signature: it takes arrays by keyword, resizes the inputs to fit, and returns a dict of arrays."""

    def __init__(self, runner: Runner, signature: Signature) -> None:
        self._runner, self._inputs, self._outputs = runner, signature.inputs, signature.outputs

    def __call__(self, /, **kwargs: Any) -> dict[str, np.ndarray]:
        runner, inputs = self._runner, self._inputs
        if kwargs.keys() != inputs.keys():
            if len(kwargs) == len(inputs):
                raise ValueError(
                    f"Invalid Input name ({min(kwargs.keys() - inputs)}) for SignatureDef: it takes {list(inputs)}"
                )
            raise ValueError(
                f"Invalid number of inputs provided for running a SignatureDef, "
                f"expected {len(inputs)} vs provided {len(kwargs)}"
            )
        for name, value in kwargs.items():
            if (shape := value.shape if type(value) is np.ndarray else np.shape(value)) != runner.shape(inputs[name]):
                runner.resize(inputs[name], tuple(shape))
        if runner.version < 0:
            runner.allocate()
        for name, value in kwargs.items():
            runner.set(inputs[name], value)
        runner.invoke()
        return {name: np.array(runner.get(index)) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        """Describes each input, by its name in the signature."""
        return {name: _details(self._runner, index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        """Describes each output, by its name in the signature."""
        return {name: _details(self._runner, index) for name, index in self._outputs.items()}


class Interpreter:
    """Runs a .tflite model, given as a path or as bytes, on headrace's compiler.

    `num_threads` limits the threads that it uses; by default it uses as many as a `tf.function`.
    """

    def __init__(
        self, model_path: str | os.PathLike[str] | None = None, model_content: bytes | None = None,
        experimental_delegates: Any = None, num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False, experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:  # fmt: skip
        if not isinstance(experimental_op_resolver_type, OpResolverType):
            raise ValueError(f"Unrecognized passed in op resolver type: {experimental_op_resolver_type}")
        if experimental_delegates:
            raise ValueError("headrace runs models on its own compiler, and takes no `experimental_delegates`.")
        if num_threads is not None and not isinstance(num_threads, int):
            raise ValueError("type of num_threads should be int")
        if num_threads is not None and num_threads < 1:
            raise ValueError("num_threads should >= 1")
        self._model = read(content_of(model_path, model_content))
        self._compress = experimental_compress_quantization_zero_points
        threads, state = num_threads or 0, graph.State()
        if threads > 1:  # The pool's threads spin, so more of them than cores would only wait for each other.
            from headrace._src.backends.cpu.target import usable_cores

            threads = min(threads, usable_cores())
        indices = range(len(self._model.subgraphs))
        self._runners = [Runner(self._model, at, state, threads, experimental_preserve_all_tensors) for at in indices]
        self._main = self._runners[0]

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        """As given to the constructor. It changes nothing here."""
        return self._compress

    def allocate_tensors(self) -> None:
        """Prepares the model for its inputs' present shapes. If one has changed, variable tensors start afresh."""
        self._main.allocate()

    def invoke(self) -> None:
        """Runs the model on the inputs that were set."""
        self._main.invoke()

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copies `value`, which must have the tensor's dtype and shape, into an input or a variable tensor."""
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """Returns a copy of a tensor's value."""
        return np.array((self._runner(subgraph_index) if subgraph_index else self._main).get(tensor_index))

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """Returns a function that gives a writable view of a tensor. Drop the view before the next `invoke`."""
        return lambda: self._main.lend(tensor_index)

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Changes an input's shape; with `strict`, only where its signature has -1. Then call `allocate_tensors`."""
        sizes = np.array(tensor_size, np.int64)
        if sizes.ndim != 1:
            raise ValueError(f"Shape should be 1D instead of {sizes.ndim}.")
        self._main.resize(input_index, sizes.tolist(), strict)

    def reset_all_variables(self) -> None:
        """Returns the state of fused recurrent operators to zero. Resource variables keep their values."""
        self._main.take_back()
        self._main.reset_variables()

    def num_subgraphs(self) -> int:
        """How many subgraphs the model has."""
        return len(self._runners)

    def get_input_details(self) -> list[dict[str, Any]]:
        """A dict for each input, with its name, index, shape, dtype, quantisation and sparsity."""
        return [_details(self._main, index) for index in self._main.body.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        """Like `get_input_details`, for the outputs."""
        return [_details(self._main, index) for index in self._main.body.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """Like `get_input_details`, for every tensor of a subgraph."""
        runner = self._runner(subgraph_index)
        return [_details(runner, index) for index in range(len(runner.body.tensors))]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of each signature's inputs and outputs."""
        return {
            key: {side: list(names) for side, names in x.items()} for key, x in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """Returns a function that runs the signature of this name, or for None the model's only one."""
        signature = graph.find_signature(self._model, signature_key)
        return SignatureRunner(self._runners[signature.subgraph], signature)

    def _runner(self, index: int) -> Runner:
        if not 0 <= index < len(self._runners):
            raise ValueError(
                f"subgraph_index is out of range: {index} for the model, which has {len(self._runners)} subgraphs."
            )
        return self._runners[index]

    # Tools and tests call these three, although they are private.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            x.key: {"inputs": dict(sorted(x.inputs.items())), "outputs": dict(sorted(x.outputs.items()))}
            for x in self._model.signatures
        }

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        return _details(self._runner(subgraph_index), tensor_index)

    def _get_ops_details(self) -> list[dict[str, Any]]:
        tensors = self._main.body.tensors
        return [
            {
                "index": at,
                "op_name": operator.name,
                "inputs": np.array(operator.inputs, np.int32),
                "outputs": np.array(operator.outputs, np.int32),
                "operand_types": [_numpy_type(tensors[index].type) for index in operator.inputs if index >= 0],
                "result_types": [_numpy_type(tensors[index].type) for index in operator.outputs],
            }
            for at, operator in enumerate(self._main.body.operators)
        ]


def content_of(path: str | os.PathLike[str] | None, content: bytes | None) -> bytes:
    """A model's bytes, from whichever of the two is given."""
    if path and content:
        raise ValueError("Can't both provide `model_path` and `model_content`")
    if content:
        return bytes(memoryview(content))
    if not path:
        raise ValueError("`model_path` or `model_content` must be specified.")
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"Could not open '{path}': {error.strerror}.") from None
