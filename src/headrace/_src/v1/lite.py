"""`tf.compat.v1.lite.TFLiteConverter`, which converts the part of a frozen graph that lies between named tensors."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

from headrace._src.api.session import Session
from headrace._src.base import dtypes
from headrace._src.core.graph import FuncGraph, Graph, building
from headrace._src.formats.graphs import importer
from headrace._src.formats.graphs.library import Library
from headrace._src.formats.graphs.message_files import read_message
from headrace._src.formats.graphs.nodes import edge_of
from headrace._src.formats.graphs.rewriting import convert_variables_to_constants
from headrace._src.formats.saved_model.loading import load
from headrace._src.lite.converter import sources
from headrace._src.lite.converter.graph import Function
from headrace._src.lite.converter.integer import Plan
from headrace._src.lite.converter.pipeline import Entry
from headrace._src.lite.converter.public import Converter, Optimize
from headrace._src.lite.model import Quantization
from headrace._src.protos import graph as messages
from headrace._src.v1 import saved_model as loader

FLOAT, FLOAT16, STRING, QUANTIZED_UINT8 = dtypes.float32, dtypes.float16, dtypes.string, dtypes.uint8
INT8, INT16, INT32, INT64 = dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64
TFLITE, GRAPHVIZ_DOT = 2, 3


def _name(tensor: Any) -> str:
    return str(getattr(tensor, "name", tensor)).removesuffix(":0")


def _frozen(graph_def: Any, inputs: Sequence[Any], outputs: Sequence[Any], shapes: Any) -> Entry:
    """Inputs and outputs are tensors or their names."""
    library = Library(graph_def)
    library.frozen = True
    if unknown := [name for name in map(_name, (*inputs, *outputs)) if edge_of(name)[0] not in library.nodes]:
        raise ValueError(f"Invalid tensors {', '.join(map(repr, unknown))} were found.")
    if strays := set(shapes or ()) - set(map(_name, inputs)):
        raise ValueError(f"Invalid tensors {sorted(strays)} were found in `input_shapes`.")
    if any(isinstance(x, str) for x in inputs):
        with building(Graph()):
            inputs = importer.import_graph_def(graph_def, None, ["{}:{}".format(*edge_of(x)) for x in inputs], "") or ()
    with building(None), building(FuncGraph("main")) as graph:
        fed = {}
        for x in inputs:
            shape = (shapes or {}).get(_name(x))
            fed[_name(x)] = graph.add_argument(x.dtype, x._dims if shape is None else tuple(shape))
        feeds, names = {edge_of(name): x for name, x in fed.items()}, list(map(_name, outputs))
        graph.set_outputs(importer.build_part(library, feeds, list(map(edge_of, names))))
    return Entry(sources.DEFAULT_KEY, graph, fed, dict(zip(names, graph.outputs)), [*fed, *names], is_signature=False)


class TFLiteConverter(Converter):
    """Converts a GraphDef, a session's graph, a saved model or a Keras file to the .tflite format."""

    def __init__(
        self, graph_def: Any, input_tensors: Any, output_tensors: Any, input_arrays_with_shape: Any = None,
        output_arrays: Any = None, experimental_debug_info_func: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.inference_type: Any = dtypes.float32
        self.inference_input_type = self.inference_output_type = None
        self.quantized_input_stats: dict[str, Any] = {}
        self.default_ranges_stats: Any = None
        self.post_training_quantize = False
        self.output_format = TFLITE
        if isinstance(graph_def, Entry):
            self._entry = graph_def
        else:
            shapes = dict(input_arrays_with_shape or ())
            self._entry = _frozen(graph_def, input_tensors or list(shapes), output_tensors or output_arrays, shapes)

    @classmethod
    def from_session(cls, sess: Any, input_tensors: Any, output_tensors: Any) -> TFLiteConverter:
        """Variables become constants, with the values that they have now."""
        ends = [x.op.name for x in (*input_tensors, *output_tensors)]
        return cls(convert_variables_to_constants(sess, sess.graph.as_graph_def(), ends), input_tensors, output_tensors)

    @classmethod
    def from_frozen_graph(
        cls, graph_def_file: Any, input_arrays: Any, output_arrays: Any, input_shapes: Any = None
    ) -> TFLiteConverter:
        """Reads a GraphDef in binary or text form."""
        graph_def = read_message(graph_def_file, messages.GraphDef)
        return cls(_frozen(graph_def, input_arrays, output_arrays, input_shapes), None, None)

    @classmethod
    def from_saved_model(
        cls, saved_model_dir: Any, input_arrays: Any = None, input_shapes: Any = None, output_arrays: Any = None,
        tag_set: Any = None, signature_key: str | None = None,
    ) -> TFLiteConverter:  # fmt: skip
        """Converts one signature, or the part of the graph between the tensors named."""
        key = signature_key or sources.DEFAULT_KEY
        with building(Graph()), Session() as session:
            signatures = loader.load(session, tag_set or {"serve"}, saved_model_dir).signature_def
            if key not in signatures:
                raise ValueError(
                    f"No {key!r} in the SavedModel's SignatureDefs. Possible values are {list(signatures)}."
                )
            if not (input_arrays or input_shapes or output_arrays):
                loaded = load(saved_model_dir, tag_set or {"serve"})
                made = cls(sources.signature(key, loaded.signatures[key]), None, None)
                made._owner = loaded
                return made
            sides = signatures[key].inputs, signatures[key].outputs
            inputs, outputs = (
                given or [side[name].name for name in sorted(side)]
                for given, side in zip((input_arrays, output_arrays), sides)
            )
            ends = [edge_of(name)[0] for name in (*inputs, *outputs)]
            graph_def = convert_variables_to_constants(session, session.graph.as_graph_def(), ends)
        return cls(_frozen(graph_def, inputs, outputs, input_shapes), None, None)

    @classmethod
    def from_keras_model_file(
        cls, model_file: Any, input_arrays: Any = None, input_shapes: Any = None, output_arrays: Any = None,
        custom_objects: Any = None,
    ) -> TFLiteConverter:  # fmt: skip
        """Converts the whole of a model that Keras saved."""
        if input_arrays or output_arrays:
            raise NotImplementedError(
                "headrace converts a Keras file whole, without `input_arrays` or `output_arrays`."
            )
        with building(None):
            model = importlib.import_module("keras").saving.load_model(model_file, custom_objects, compile=False)
        made = cls(sources.keras(model, input_shapes), None, None)
        made._owner = model
        return made

    def get_input_arrays(self) -> list[str]:
        """Returns the names of the input tensors."""
        return [name.removesuffix(":0") for name in self._entry.tensor_names[: len(self._entry.inputs)]]

    def _entries(self) -> Sequence[Entry]:
        return [self._entry]

    def _edge_types(self) -> tuple[Any, Any]:
        given = self.inference_input_type, self.inference_output_type
        first, second = (dtypes.as_dtype(each or self.inference_type) for each in given)
        return first, second

    def _forces_integers(self, plan: Plan, entries: Sequence[Entry], functions: Sequence[Function]) -> bool:
        """A real input is (its integer - mean) / deviation, by `quantized_input_stats`."""
        kind, stats = self._edge_types()[0], self.quantized_input_stats
        if dtypes.as_dtype(self.inference_type) is dtypes.float32 and (kind is dtypes.float32 or not stats):
            return False
        for name, x in zip(self.get_input_arrays(), functions[0].inputs):
            if name in stats:
                mean, deviation = stats[name]
                plan.given[x] = Quantization([1 / deviation], [round(mean) - 128 * (kind is not dtypes.int8)])
            elif kind is not dtypes.float32 and self.representative_dataset is None:
                raise ValueError(f"`quantized_input_stats` must give the mean and deviation of the input {name!r}.")
        plan.default_range = self.default_ranges_stats
        plan.strict |= dtypes.as_dtype(self.inference_type) is not dtypes.float32
        return True

    def convert(self) -> bytes:
        """Returns the bytes of a .tflite file."""
        if self.output_format != TFLITE:
            raise NotImplementedError("headrace's converter writes only the TFLITE `output_format`.")
        if self.post_training_quantize and not self.optimizations:
            self.optimizations = [Optimize.DEFAULT]
        return super().convert()
