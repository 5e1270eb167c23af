"""Meta graphs and SavedModels in sessions: `import_meta_graph`, `load`, `Builder` and signatures."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from headrace._src.base import dtypes, files
from headrace._src.core.graph import default_graph
from headrace._src.core.operation import Operation
from headrace._src.core.state import state
from headrace._src.core.static import static_value
from headrace._src.formats.graphs.builder import Builder as NodeBuilder
from headrace._src.formats.graphs.importer import element, refuse_writes
from headrace._src.formats.graphs.message_files import serialized
from headrace._src.formats.graphs.meta_graph import export_meta_graph, import_meta
from headrace._src.formats.saved_model import folder, tensor_info
from headrace._src.protos import saved_model as messages
from headrace._src.protos.tensor import array_to_proto
from headrace._src.runtime.session import needed_ops
from headrace._src.storage.replacing import replace_file
from headrace._src.v1.mirror import tf


def _scoped_saver(meta_graph: Any, builder: NodeBuilder) -> Any:
    saver_def = type(meta_graph.saver_def)()
    saver_def.CopyFrom(meta_graph.saver_def)
    for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
        setattr(saver_def, field, element(builder, getattr(saver_def, field)).name)
    return saver_def


def import_meta_graph(
    meta_graph_or_file: Any, clear_devices: bool = False, import_scope: str | None = None, input_map: Any = None
) -> Any:
    """Adds a MetaGraphDef's graph and collections to the default graph. Returns its Saver, or None if it needs none."""
    meta_graph, builder = import_meta(meta_graph_or_file, import_scope, input_map)
    if meta_graph.saver_def.restore_op_name:
        return tf.compat.v1.train.Saver(saver_def=_scoped_saver(meta_graph, builder))
    variables = state.graph.get_collection("variables", builder.prefix or None)
    named = {variable.op.name.removeprefix(builder.prefix): variable for variable in variables}
    return tf.compat.v1.train.Saver(named) if named else None


def load(sess: Any, tags: Any, export_dir: Any, import_scope: str | None = None, **saver_kwargs: Any) -> Any:
    """Adds the graph that has `tags` to the session's, restores and initializes it, and returns its MetaGraphDef."""
    stored = folder.Stored(export_dir, tags)
    saver_kwargs.pop("clear_devices", None)
    with sess.graph.as_default(), stored.reading():
        meta_graph, builder = import_meta(stored.meta_graph, import_scope, traces=stored.traces, **saver_kwargs)
        assets = {element(builder, name): path for name, path in stored.assets().items()}
        steps = [(name, assets) for name in stored.init_op()]
        saver_def, prefix = meta_graph.saver_def, folder.variables_path(stored.folder)
        if saver_def.restore_op_name and files.isdir(os.path.dirname(prefix)):
            steps.insert(0, (saver_def.restore_op_name, {element(builder, saver_def.filename_tensor_name): prefix}))
        targets = [element(builder, name.partition(":")[0]) for name, _ in steps]
    for target, (_, feeds) in zip(targets, steps):
        refuse_writes(needed_ops(list(feeds), (), [target]))
        sess.run(target, feeds)
    return meta_graph


class Builder:
    """Gathers meta graphs that share one set of variables, and writes them as a SavedModel."""

    def __init__(self, export_dir: Any) -> None:
        self._folder = os.fsdecode(export_dir)
        if files.isdir(self._folder) and files.listdir(self._folder):
            raise AssertionError(
                "Export directory already exists, and isn't empty. Please choose a different export directory, or "
                f"delete all the contents of the specified directory: {self._folder}"
            )
        files.makedirs(self._folder)
        self._model = messages.SavedModel(saved_model_schema_version=folder.SAVED_MODEL_SCHEMA_VERSION)
        self._assets: dict[str, str] = {}

    def add_meta_graph_and_variables(
        self, sess: Any, tags: Any, signature_def_map: Any = None, assets_collection: Any = None,
        legacy_init_op: Any = None, clear_devices: bool = False, main_op: Any = None,
        strip_default_attrs: bool = False, saver: Any = None,
    ) -> None:  # fmt: skip
        """Saves the session's variables, and adds its graph. This comes first, and only once."""
        if self._model.meta_graphs:
            raise AssertionError("Graph state including variables and assets has already been saved.")
        with sess.graph.as_default():
            saver = saver or _saver()
            files.makedirs(files.join(self._folder, folder.VARIABLES_DIRECTORY))
            if saver is not None:
                saver.save(sess, folder.variables_path(self._folder), write_meta_graph=False, write_state=False)
            self._add(tags, signature_def_map, assets_collection, main_op, legacy_init_op, strip_default_attrs, saver)

    def add_meta_graph(
        self, tags: Any, signature_def_map: Any = None, assets_collection: Any = None, legacy_init_op: Any = None,
        clear_devices: bool = False, main_op: Any = None, strip_default_attrs: bool = False, saver: Any = None,
    ) -> None:  # fmt: skip
        """Adds the default graph, which must use the variables that were saved."""
        if not self._model.meta_graphs:
            raise AssertionError("Please invoke `add_meta_graph_and_variables()` first.")
        saver = saver or _saver()
        self._add(tags, signature_def_map, assets_collection, main_op, legacy_init_op, strip_default_attrs, saver)

    def _add(self, tags: Any, signatures: Any, assets: Any, main_op: Any, older: Any, strip: bool, saver: Any) -> None:
        start = older if main_op is None else main_op
        if start is not None and not isinstance(start, Operation):
            raise TypeError(f"Expected {start} to be an Operation but got type {type(start)} instead.")
        if not all(map(_is_complete, (signatures or {}).values())):
            raise AssertionError("All TensorInfo protos used in the SignatureDefs must have a name and a dtype.")
        meta_graph = export_meta_graph(saver_def=saver and saver.saver_def, strip_default_attrs=strip)
        meta_graph.meta_info_def.tags.extend(tags)
        for key, signature in (signatures or {}).items():
            meta_graph.signature_def[key].CopyFrom(signature)
        if start is not None:
            meta_graph.collection_def[folder.MAIN_OP_KEY].node_list.value[:] = [start.name]
        for tensor in assets or ():
            path = static_value(tensor)
            if path is None or tensor.dtype is not dtypes.string or path.ndim:
                raise TypeError(f"An asset's path must be a constant scalar string, but is {tensor!r}.")
            name = folder.copy_asset(os.fsdecode(path.item()), self._folder, self._assets)
            asset = meta_graph.asset_file_def.add(tensor_info={"name": tensor.name}, filename=name)
            meta_graph.collection_def[folder.ASSETS_KEY].any_list.value.add().Pack(asset)
        self._model.meta_graphs.append(meta_graph)

    def save(self, as_text: bool = False) -> bytes:
        """Writes the graph file, which is what makes the folder a model, and returns its path."""
        path = files.join(
            self._folder, folder.SAVED_MODEL_FILENAME_PBTXT if as_text else folder.SAVED_MODEL_FILENAME_PB
        )
        replace_file(path, serialized(self._model, as_text))
        return os.fsencode(path)


def _saver() -> Any:
    graph = default_graph()
    saved = graph.get_collection("variables") + graph.get_collection("saveable_objects")
    return tf.compat.v1.train.Saver(saved) if saved else None


def _is_complete(signature: Any) -> bool:
    infos = [*signature.inputs.values(), *signature.outputs.values()]
    return all(info.WhichOneof("encoding") and (info.dtype or info.HasField("composite_tensor")) for info in infos)


def simple_save(session: Any, export_dir: Any, inputs: Any, outputs: Any, legacy_init_op: Any = None) -> None:
    """Saves a session for serving, with one signature from the dict of tensors `inputs` to that of `outputs`."""
    signatures = {folder.DEFAULT_SERVING_SIGNATURE_DEF_KEY: predict_signature_def(inputs, outputs)}
    builder, assets = Builder(export_dir), session.graph.get_collection("asset_filepaths")
    builder.add_meta_graph_and_variables(session, [folder.SERVING], signatures, assets, main_op=legacy_init_op)
    builder.save()


def build_tensor_info(tensor: Any) -> Any:
    """Returns the TensorInfo that names a tensor of a graph."""
    if state.graph is None:
        raise RuntimeError("`build_tensor_info` is not supported in eager execution.")
    return tensor_info.describe(tensor)


def get_tensor_from_tensor_info(tensor_info: Any, graph: Any = None, import_scope: str | None = None) -> Any:
    """Returns the tensor that a TensorInfo names."""
    if tensor_info.WhichOneof("encoding") is None:
        raise ValueError("Invalid TensorInfo: it names no tensor.")
    graph, prefix = graph or default_graph(), f"{import_scope}/" if import_scope else ""
    with graph.as_default():
        return _value_of(tensor_info, lambda name: graph.get_tensor_by_name(prefix + name))


_value_of = tensor_info.value_of


def build_signature_def(inputs: Any = None, outputs: Any = None, method_name: Any = None, defaults: Any = None) -> Any:
    """Returns a SignatureDef from dicts of TensorInfos."""
    signature = messages.SignatureDef(inputs=inputs or {}, outputs=outputs or {}, method_name=method_name)
    for name, tensor in (defaults or {}).items():
        if (value := static_value(tensor)) is None:
            raise ValueError(f"The default for {name!r} must be a constant.")
        signature.defaults[name].CopyFrom(array_to_proto(value, tensor.dtype))
    return signature


def _signature(inputs: Mapping[str, Any], outputs: Mapping[str, Any], method: str) -> Any:
    infos = ({name: tensor_info.describe(x) for name, x in part.items()} for part in (inputs, outputs))
    return build_signature_def(*infos, method_name=method)  # type: ignore[misc]


def predict_signature_def(inputs: Any, outputs: Any) -> Any:
    """Returns the signature from one dict of tensors to another."""
    if not inputs or not outputs:
        raise ValueError("Prediction `inputs` and `outputs` cannot be None or empty.")
    return _signature(inputs, outputs, folder.PREDICT_METHOD_NAME)


def _of_examples(examples: Any, outputs: dict[str, tuple[Any, Any]], method: str) -> Any:
    given = {name: x for name, (x, _) in outputs.items() if x is not None}
    if getattr(examples, "dtype", None) is not dtypes.string or not given:
        raise ValueError("The signature needs a string tensor of serialized examples, and at least one output.")
    for name, x in given.items():
        if x.dtype is not outputs[name][1]:
            raise ValueError(f"The output {name!r} must be a {outputs[name][1].name} tensor, but is {x.dtype.name}.")
    return _signature({"inputs": examples}, given, method)


def regression_signature_def(examples: Any, predictions: Any) -> Any:
    """Returns the signature from serialized examples to numbers."""
    return _of_examples(examples, {"outputs": (predictions, dtypes.float32)}, folder.REGRESS_METHOD_NAME)


def classification_signature_def(examples: Any, classes: Any, scores: Any) -> Any:
    """Returns the signature from serialized examples to labels, their scores, or both."""
    outputs = {"classes": (classes, dtypes.string), "scores": (scores, dtypes.float32)}
    return _of_examples(examples, outputs, folder.CLASSIFY_METHOD_NAME)


def is_valid_signature(signature_def: Any) -> bool:
    """Whether a server could answer a predict, regress or classify request with the signature."""
    if signature_def is None or not signature_def.inputs or not signature_def.outputs:
        return False
    inputs, outputs = ({(k, v.dtype) for k, v in x.items()} for x in (signature_def.inputs, signature_def.outputs))
    allowed = {
        folder.REGRESS_METHOD_NAME: {("outputs", int(dtypes.float32))},
        folder.CLASSIFY_METHOD_NAME: {("classes", int(dtypes.string)), ("scores", int(dtypes.float32))},
    }
    fits = inputs == {("inputs", int(dtypes.string))} and outputs <= allowed.get(signature_def.method_name, set())
    return fits or signature_def.method_name == folder.PREDICT_METHOD_NAME


def main_op() -> Any:
    """Returns an op that initializes the variables and tables."""
    v1 = tf.compat.v1
    return tf.group(v1.global_variables_initializer(), v1.local_variables_initializer(), v1.tables_initializer())
