"""ConcreteFunction: one traced graph, called with structured arguments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from headrace._src.base import errors, nest
from headrace._src.base.tensor_shape import compatible
from headrace._src.base.tracebacks import hide_own_frames
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, localize
from headrace._src.core.registry import raw
from headrace._src.core.replay import replay
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.core.type_spec import TensorSpec
from headrace._src.runtime.executor import Executor, run_graph
from headrace._src.tracing.signature import FunctionType, Signature, as_specs
from headrace._src.tracing.trace_types import Container, type_of

_new = object.__new__


def _fits(x: Any, placeholder: Any) -> bool:
    if type(x) is not EagerTensor or x.dtype is not placeholder.dtype:
        return False
    return x._array.shape == placeholder._dims or compatible(x._array.shape, placeholder._dims)


class ConcreteFunction:
    """A graph, with the types of its arguments and the structure of its results."""

    _called: dict[Any, None] | None = None  # The graphs that have run, while `tf.summary.trace_on` is noting them.

    def __init__(self, graph: FuncGraph, signature: Signature, input_type: Container, structured_outputs: Any) -> None:
        self.graph, self._signature, self._input_type = graph, signature, input_type
        self.structured_outputs = graph.structured_outputs = structured_outputs
        self._output_type = type_of(structured_outputs)
        self._dtypes = [y.dtype for y in graph.outputs]
        self._single = structured_outputs.dtype if isinstance(structured_outputs, Tensor) else None
        self._executor: Any = None
        plain = signature.plain and all(type(kind) is TensorSpec for kind in input_type.children)
        self._arity = len(input_type.children) if plain else None  # Set if each parameter is one tensor.

    @property
    def name(self) -> bytes:
        return f"__inference_{self.graph.name}".encode()

    @property
    def inputs(self) -> list[Any]:
        return self.graph.inputs

    @property
    def outputs(self) -> list[Any]:
        return self.graph.outputs

    @property
    def captured_inputs(self) -> list[Any]:
        return self.graph.external_captures

    @property
    def variables(self) -> tuple[Any, ...]:
        return self.graph.variables

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return self.graph.trainable_variables

    @property
    def output_dtypes(self) -> Any:
        return nest.map_structure(lambda y: getattr(y, "dtype", None), self.structured_outputs)

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda y: getattr(y, "shape", None), self.structured_outputs)

    @functools.cached_property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._signature.unbind(self._signature.map(as_specs, self._input_type))

    @property
    def function_type(self) -> FunctionType:
        parameters = self._signature.typed_parameters(self._input_type)
        return FunctionType(parameters, return_annotation=self._output_type, __validate_parameters__=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if not kwargs and len(args) == self._arity and all(map(_fits, args, self.graph.arguments)):
                return self._call_flat(args)
            return self._call_structured(args, kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _call_structured(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        replaced: dict[int, Any] = {}
        try:
            values = self._signature.bind(args, kwargs, self._input_type.children)
            tensors = self._input_type.to_tensors(self._input_type.cast(values, replaced))
        except TypeError as error:
            tensors = self._bind_flat(args, kwargs, error)
        if any(id(handle) != old for old, handle in replaced.items()):
            return self._pack(self._call_with(tensors, [replaced.get(id(x), x) for x in self.captured_inputs]))
        return self._call_flat(tensors)

    def _bind_flat(self, args: Sequence[Any], kwargs: dict[str, Any], error: TypeError) -> list[Any]:
        """Takes one tensor for each placeholder, by position or by the placeholder's name."""
        failure = f"Binding inputs to tf.function failed due to `{error}`. The signature is {self.function_type}."
        placeholders = self.graph.arguments
        names = [x.op.name for x in placeholders[len(args) :]]
        given = [*args, *(kwargs.get(name) for name in names)]
        if len(args) + len(kwargs) != len(placeholders) or not all(hasattr(x, "__tf_tensor__") for x in given):
            raise TypeError(failure) from None
        tensors = list(map(convert_to_tensor, given))
        for x, placeholder in zip(tensors, placeholders):
            if x.dtype is not placeholder.dtype and state.graph is None:
                raise errors.InvalidArgumentError.of(failure) from None
            if not TensorSpec.from_tensor(placeholder).is_compatible_with(x):
                raise TypeError(failure) from None
        return tensors

    def _call_flat(self, tensors: Sequence[Any]) -> Any:
        """Calls the graph on a tensor for each argument placeholder, and returns structured results."""
        if self._called is not None and state.graph is None:
            self._called[self.graph] = None
        if state.graph is None and not state.tapes:
            try:
                arrays = [x._array for x in tensors]
            except AttributeError:  # A symbolic tensor: a custom gradient's stand-in, or one out of scope.
                arrays = [localize(x)._array for x in tensors]
            results = (self._executor or self._bind_captures)(arrays)
            if self._single is None:
                return self._pack(map(EagerTensor, results, self._dtypes))
            result = _new(EagerTensor)
            result._array, result.dtype = results[0], self._single
            return result
        outputs = self._call_with(tensors, self.captured_inputs)
        return outputs[0] if outputs and self.structured_outputs is None else self._pack(outputs)

    def _bind_captures(self, arrays: list[Any]) -> list[Any]:
        self._executor = Executor(self.graph, [localize(x)._array for x in self.captured_inputs])
        return self._executor(arrays)

    def _call_with(self, tensors: Sequence[Any], captures: Sequence[Any]) -> list[Any]:
        if (graph := state.graph) is not None:
            version, outputs = graph.version, replay(self.graph, [*tensors, *captures])
            if questions := getattr(self.graph, "none_gradients", None):  # See questions.py.
                vars(graph).setdefault("none_gradients", []).extend(questions)
            if graph.building_function:
                return outputs
            with graph.control_dependencies(graph.effects_since(version)):  # A session runs only what is fetched.
                return [raw.Identity(y) for y in outputs] or [raw.NoOp()]
        inputs = list(map(localize, (*tensors, *captures)))
        if state.tapes:
            from headrace._src.tracing.calls import call_under_tape  # It loads the control flow ops.

            return call_under_tape(self.graph, inputs)
        return list(map(EagerTensor, run_graph(self.graph, [x._array for x in inputs]), self._dtypes))

    def _pack(self, outputs: Any) -> Any:
        return self._output_type.from_tensors(iter(outputs))

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {}

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """Describes the parameters, the results and what the function captures."""
        if not verbose:
            return str(self.function_type)
        parameters = [f"{x.name} ({x.kind.name}): {x.annotation!r}" for x in self.function_type.parameters.values()]
        captures = [f"{id(x)}: {TensorSpec(x.shape, x.dtype)!r}" for x in self.captured_inputs]
        sections = {"Input Parameters": parameters, "Output Type": [repr(self._output_type)], "Captures": captures}
        return "\n".join("\n  ".join([f"{title}:", *(lines or ["None"])]) for title, lines in sections.items())

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.function_type} at 0x{id(self):X}>"

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"
