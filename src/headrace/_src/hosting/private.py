"""TensorFlow's private module paths that libraries import. Each name is an alias, looked up at first use."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

_TRACKABLE, _SUPPORT, _DISTRIBUTE = "_src.tracing.trackable:", "_src.hosting.support:", "_src.api.distribute:"
_OP = "_src.core.registry:raw."  # Unlike tf.raw_ops, these take positional arguments.
# Path below `tensorflow` -> name -> "module below headrace:attribute".
_NAMES: dict[str, dict[str, str]] = {
    "__internal__": {
        "CompositeTensor": "_src.core.conversion:Composite",
        "EagerTensor": "_src.core.tensor:EagerTensor",
        "FuncGraph": "_src.core.graph:FuncGraph",
    },
    "__internal__.distribute": {"strategy_supports_no_merge_call": _DISTRIBUTE + "strategy_supports_no_merge_call"},
    "__internal__.distribute.interim": {"maybe_merge_call": _DISTRIBUTE + "maybe_merge_call"},
    "__internal__.eager_context": {"eager_mode": _SUPPORT + "eager_mode"},
    "__internal__.smart_cond": {"smart_cond": _SUPPORT + "smart_cond"},
    "__internal__.tf2": {"enabled": _SUPPORT + "tf2_enabled"},
    "__internal__.tracking": {
        name: _TRACKABLE + name for name in ("AutoTrackable", "Trackable", "no_automatic_dependency_tracking", "wrap")
    },
    "__internal__.types": {"Tensor": "_src.core.tensor:TensorLike"},
    "compiler.tf2xla.python.xla": {
        "call_module": "_src.ops.xla_modules:call_module",
        "call_module_maximum_supported_version": "_src.ops.xla_modules:maximum_supported_version",
        "dynamic_update_slice": _OP + "XlaDynamicUpdateSlice",
    },
    "compiler.xla.xla_data_pb2": {},  # jax2tf imports these two, and uses them only for sharded functions.
    "python.compiler.xla.experimental.xla_sharding": {},
    "lite.python.convert": {"ConverterError": "_src.lite.converter.graph:ConverterError"},
    "lite.python.convert_phase": {"ConverterError": "_src.lite.converter.graph:ConverterError"},
    "lite.python.interpreter": {
        "Interpreter": "lite:Interpreter",
        "OpResolverType": "lite.experimental:OpResolverType",
        "load_delegate": "lite.experimental:load_delegate",
    },
    "lite.python.lite": {"TFLiteConverterV2": "lite:TFLiteConverter"},
    "python.data.ops.dataset_ops": {"DatasetV2": "data:Dataset"},
    "python.debug.lib.debug_events_monitors": {"*": "_src.debugger.dumps.monitors"},
    "python.debug.lib.debug_events_reader": {"*": "_src.debugger.dumps.reader"},
    "python.eager.context": {
        "_reset_context": _SUPPORT + "reset_context",
        "async_wait": "_src.api.devices:sync_devices",
        "context": _SUPPORT + "Context",
        "eager_mode": _SUPPORT + "eager_mode",
        "executing_eagerly": ":executing_eagerly",
    },
    "python.framework.config": {
        name: f"_src.api.config:{name}"
        for name in ("enable_op_determinism", "disable_op_determinism", "is_op_determinism_enabled")
    },
    "python.framework.convert_to_constants": {
        "convert_variables_to_constants_v2": "_src.formats.graphs.rewriting:convert_variables_to_constants_v2"
    },
    "python.framework.sparse_tensor": {"SparseTensor": ":SparseTensor"},
    "python.framework.tensor_util": {"is_tf_type": ":is_tensor", "constant_value": ":get_static_value"},
    "python.framework.type_spec_registry": {"get_name": _SUPPORT + "spec_name", "lookup": _SUPPORT + "spec_named"},
    "python.lib.io.tf_record": {
        "TFRecordWriter": "io:TFRecordWriter",
        "tf_record_iterator": "_src.v1.data:tf_record_iterator",
    },
    "python.ops.linalg.sparse.sparse_csr_matrix_ops": {
        "csr_sparse_matrix_to_sparse_tensor": _OP + "CSRSparseMatrixToSparseTensor",
        "sparse_matrix_sparse_mat_mul": _OP + "SparseMatrixSparseMatMul",
        "sparse_tensor_to_csr_sparse_matrix": _OP + "SparseTensorToCSRSparseMatrix",
    },
    "python.ops.math_ops": {"is_nan": "math:is_nan"},
    "python.ops.ragged.ragged_tensor": {"RaggedTensor": ":RaggedTensor"},
    "python.profiler.model_analyzer": {"profile": "_src.v1.model_analysis:profile"},
    "python.profiler.option_builder": {"ProfileOptionBuilder": "_src.v1.model_analysis:ProfileOptionBuilder"},
    "python.profiler.profiler_client": {"*": "profiler.experimental.client"},
    "python.profiler.profiler_v2": {"*": "profiler.experimental"},
    "python.profiler.trace": {"Trace": "profiler.experimental:Trace"},
    "python.saved_model.signature_constants": {"*": "saved_model"},
    "python.saved_model.tag_constants": {"*": "saved_model"},
    "python.trackable.data_structures": {
        "ListWrapper": _TRACKABLE + "ListWrapper",
        "_DictWrapper": _TRACKABLE + "DictWrapper",
    },
}
# A module of `_src.protos` -> the generated modules of TensorFlow's whose messages it holds.
_MESSAGES = {
    "tensor": "core.framework: resource_handle tensor tensor_shape types",
    "example": "core.example: example feature",
    "graph": "core.framework: attr_value full_type function graph graph_debug_info node_def op_def versions",
    "structure": "core.protobuf: struct",
    "checkpoint": """core.framework: tensor_slice; core.protobuf: saver tensor_bundle trackable_object_graph;
        core.util: saved_tensor_slice; python.training: checkpoint_state""",
    "saved_model": """core.framework: variable;
        core.protobuf: control_flow fingerprint meta_graph saved_model saved_object_graph""",
    "config": """core.framework: allocation_description cost_graph step_stats tensor_description;
        core.protobuf: cluster config debug rewriter_config verifier_config""",
    "debug_event": "core.protobuf: debug_event",
    "summary": "core.framework: summary; core.util: event",
}
for _home, _groups in _MESSAGES.items():
    for _package, *_files in (_group.replace(":", "").split() for _group in _groups.split(";")):
        _NAMES.update({f"{_package}.{_file}_pb2": {"*": f"_src.protos.{_home}"} for _file in _files})


@functools.cache
def _make(path: str) -> ModuleType:
    made = ModuleType(f"tensorflow.{path}", "Private names of TensorFlow's that other libraries rely on.")
    names = _NAMES.get(path, {})

    def load(name: str) -> Any:
        if name in names:
            home, _, attribute = names[name].partition(":")
            value = importlib.import_module(f"headrace.{home}".rstrip("."))
            value = functools.reduce(getattr, attribute.split("."), value)
        elif "*" in names:  # Every name of one module.
            value = getattr(importlib.import_module(f"headrace.{names['*']}"), name)
        elif (value := module(f"{made.__name__}.{name}")) is None:  # type: ignore[assignment]
            raise AttributeError(f"headrace does not have the private name {made.__name__}.{name}")
        setattr(made, name, value)
        return value

    vars(made).update(__getattr__=load, __dir__=lambda: sorted(names.keys() - {"*"}), __path__=[])
    return made


def module(name: str) -> ModuleType | None:
    """Returns the stand-in for one of TensorFlow's private modules, if there is one."""
    path = name.removeprefix("tensorflow.")
    return _make(path) if any(f"{known}.".startswith(f"{path}.") for known in _NAMES) else None


internal = _make("__internal__")
