"""`tf.lite.TFLiteConverter` and its options."""

from __future__ import annotations

import enum
import functools
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from headrace._src.base import dtypes
from headrace._src.formats.saved_model.loading import load
from headrace._src.lite import model
from headrace._src.lite.converter import calibration, foreign, fusion, integer, pipeline, sources, weights
from headrace._src.lite.converter.graph import ConverterError, Function, all_functions, describe
from headrace._src.lite.converter.pipeline import Entry
from headrace._src.tracing.concrete import ConcreteFunction


class _Named(enum.Enum):
    def __str__(self) -> str:
        return str(self.value)


class Optimize(_Named):
    """What to optimise for. DEFAULT quantises, the next two are older names for it, and the last omits zeros."""

    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"
    EXPERIMENTAL_SPARSITY = "EXPERIMENTAL_SPARSITY"


class OpsSet(_Named):
    """A set of operators that a converted model may use."""

    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    SELECT_TF_OPS = "SELECT_TF_OPS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = (
        "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
    )
    EXPERIMENTAL_STABLEHLO_OPS = "EXPERIMENTAL_STABLEHLO_OPS"

    @staticmethod
    def get_options() -> list[str]:
        """Returns the names of the sets."""
        return list(map(str, OpsSet))


_INT16 = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


class RepresentativeDataset:
    """Holds a function that yields typical inputs, from which the ranges of activations are taken."""

    def __init__(self, input_gen: Any) -> None:
        self.input_gen = input_gen


class TargetSpec:
    """The operators and types that the device can run."""

    def __init__(
        self, supported_ops: Any = None, supported_types: Any = None, experimental_select_user_tf_ops: Any = None,
        experimental_supported_backends: Any = None,
    ) -> None:  # fmt: skip
        self.supported_ops = {OpsSet.TFLITE_BUILTINS} if supported_ops is None else supported_ops
        self.supported_types = set() if supported_types is None else supported_types
        self.experimental_select_user_tf_ops = experimental_select_user_tf_ops or set()
        self.experimental_supported_backends = experimental_supported_backends


def _members(given: Any, kind: Any) -> set[Any]:
    """Takes a collection or one member, of this enumeration or of another package's with the same names."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given] if given else []
    return {kind(getattr(item, "value", item)) for item in items}


class Converter:
    """The options and the conversion, which both versions of the API share."""

    def __init__(self) -> None:
        self.optimizations: Any = set()
        self.representative_dataset: Any = None
        self.target_spec = TargetSpec()
        self.allow_custom_ops = False
        self.inference_input_type: Any = dtypes.float32
        self.inference_output_type: Any = dtypes.float32
        self.experimental_enable_resource_variables = True
        self._experimental_disable_per_channel = False
        self._experimental_disable_per_channel_quantization_for_dense_layers = False
        self._experimental_use_buffer_offset = False
        # These choose among TensorFlow's implementations, and have nothing to choose here.
        self.experimental_new_converter = self.experimental_new_quantizer = True
        self.experimental_new_dynamic_range_quantizer = self.experimental_lower_to_saved_model = True
        self._experimental_lower_tensor_list_ops = True
        self.exclude_conversion_metadata = False
        self._owner: Any = None  # It keeps the variables alive.

    def _entries(self) -> Sequence[Entry]:
        raise NotImplementedError

    def _edge_types(self) -> tuple[Any, Any]:
        return dtypes.as_dtype(self.inference_input_type), dtypes.as_dtype(self.inference_output_type)

    def _forces_integers(self, plan: integer.Plan, entries: Sequence[Entry], functions: Sequence[Function]) -> bool:
        """Whether options other than `optimizations` ask for integers. They may add to the plan."""
        return False

    def convert(self) -> bytes:
        """Returns the bytes of a .tflite file. Raises ValueError for options that conflict."""
        spec, optimizations = self.target_spec, _members(self.optimizations, Optimize)
        ops = _members(spec.supported_ops, OpsSet) or {OpsSet.TFLITE_BUILTINS}
        if OpsSet.EXPERIMENTAL_STABLEHLO_OPS in ops:
            raise NotImplementedError("headrace's converter does not have EXPERIMENTAL_STABLEHLO_OPS.")
        entries = self._entries()
        fallback = functools.partial(
            foreign.node_for, flex=OpsSet.SELECT_TF_OPS in ops, custom=self.allow_custom_ops,
            user_ops=spec.experimental_select_user_tf_ops,
        )  # fmt: skip
        functions = pipeline.convert(entries, fallback, ops != {OpsSet.SELECT_TF_OPS})
        codes = {node.code for function in all_functions(functions) for node in function.nodes}
        if "ASSIGN_VARIABLE" in codes and not self.experimental_enable_resource_variables:
            raise ConverterError("The model writes to variables, so it needs `experimental_enable_resource_variables`.")
        self._quantize(
            entries, functions, ops, bool(optimizations - {Optimize.EXPERIMENTAL_SPARSITY}), "FAKE_QUANT" in codes
        )
        for function in all_functions(functions):
            function.nodes = weights.round_trips(function.nodes)
            function.prune()
            if Optimize.EXPERIMENTAL_SPARSITY in optimizations:
                weights.to_sparse(function)
        return model.write(pipeline.assemble(entries, functions), self._experimental_use_buffer_offset)

    def _quantize(
        self, entries: Sequence[Entry], functions: list[Function], ops: set[OpsSet], optimize: bool, trained: bool
    ) -> None:
        types, edges = set(map(dtypes.as_dtype, self.target_spec.supported_types or ())), self._edge_types()
        dataset = getattr(self.representative_dataset, "input_gen", self.representative_dataset)
        per_channel = set() if self._experimental_disable_per_channel else set(fusion.LINEAR)
        if self._experimental_disable_per_channel_quantization_for_dense_layers:
            per_channel.discard("FULLY_CONNECTED")
        wants_integers = bool(ops & {OpsSet.TFLITE_BUILTINS_INT8, _INT16}) or dtypes.int8 in types
        strict = wants_integers and not ops & {OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS}
        plan = integer.Plan(
            dtypes.int16 if _INT16 in ops and not trained else dtypes.int8, per_channel, strict, trained
        )
        halves = optimize and dtypes.float16 in types and dtypes.int8 not in types
        if halves and wants_integers:
            raise ValueError("Full integer quantization cannot have tf.float16 as its smallest supported type.")
        if dataset is not None and not callable(dataset):
            raise ValueError("`representative_dataset` must be a function that returns or yields the samples.")
        integers = self._forces_integers(plan, entries, functions)
        integers |= optimize and not halves and (trained or dataset is not None)
        if optimize and wants_integers and not integers:
            raise ValueError("For full integer quantization, a `representative_dataset` must be specified.")
        allowed = [dtypes.float32] + integers * ([dtypes.int16] if _INT16 in ops else [dtypes.int8, dtypes.uint8])
        if not all(edge in allowed for edge in edges):
            names = " or ".join(f"tf.{each.name}" for each in allowed)
            raise ValueError(f"The inference_input_type and inference_output_type must be {names}.")
        every = list(all_functions(functions))
        if integers:
            for function in every:
                integer.prepare(function, plan.dtype)
            if dataset is not None:
                named = {entry.key: (function, list(entry.inputs)) for entry, function in zip(entries, functions)}
                plan.ranges = calibration.calibrate(named, dataset())
            for function in every:
                integer.quantize(function, plan, edges if function in functions else None)
            if plan.strict and plan.left_in_float:
                listed = describe(plan.left_in_float)
                warnings.warn(f"Some ops cannot be quantized, and stay in float32:\n{listed}", stacklevel=3)
        elif halves:
            for function in every:
                weights.to_float16(function)
        elif optimize:
            for function in every:
                weights.to_int8(function, per_channel)


class TFLiteConverter(Converter):
    """Converts a model to the .tflite format. Make one with a `from_` method, set its options, and call `convert`."""

    def __init__(self, funcs: Any, trackable_obj: Any = None) -> None:
        super().__init__()
        self._functions, self._owner = funcs, trackable_obj

    def _entries(self) -> Sequence[Entry]:
        functions = self._functions
        if functions is None:
            return [sources.keras(self._owner)]
        if not functions:
            raise ValueError("No ConcreteFunction is specified.")
        if isinstance(functions, dict):
            return [sources.signature(key, function) for key, function in functions.items()]
        if len(functions) == 1:
            return [sources.plain(functions[0], self._owner is not None)]
        keys = [function.graph.name for function in functions]
        if len(set(keys)) < len(keys):
            raise ValueError(f"Each function's name is the key of its signature, so they must differ, but are {keys}.")
        return list(map(sources.signature, keys, functions))

    @classmethod
    def from_concrete_functions(cls, funcs: Any, trackable_obj: Any = None) -> TFLiteConverter:
        """Each function becomes a signature. `trackable_obj` is what holds their variables."""
        for function in funcs:
            if not isinstance(function, ConcreteFunction):
                hint = " To get one, call get_concrete_function." * hasattr(function, "get_concrete_function")
                raise ValueError(f"This function takes in a list of ConcreteFunction.{hint}")
        return cls(list(funcs), trackable_obj)

    @classmethod
    def from_saved_model(cls, saved_model_dir: Any, signature_keys: Any = None, tags: Any = None) -> TFLiteConverter:
        """Converts the signatures named, or all of them."""
        loaded = load(os.fspath(saved_model_dir), {"serve"} if tags is None else tags)
        keys = list(signature_keys or sorted(loaded.signatures))
        if not keys:
            raise ValueError("Only support at least one signature key.")
        for key in keys:
            if key not in loaded.signatures:
                raise ValueError(f"Invalid signature key {key!r} found. Valid keys are {list(loaded.signatures)}.")
        return cls({key: loaded.signatures[key] for key in keys}, loaded)

    @classmethod
    def from_keras_model(cls, model: Any) -> TFLiteConverter:
        """Converts the model as it is when `convert` is called, for inference."""
        return cls(None, model)

    @classmethod
    def experimental_from_jax(cls, serving_funcs: Any, inputs: Any) -> TFLiteConverter:
        """Not available: it needs a converter from XLA's programs."""
        raise NotImplementedError("headrace's converter does not have experimental_from_jax.")
