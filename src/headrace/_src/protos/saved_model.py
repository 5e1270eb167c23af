"""The messages for a MetaGraphDef and a SavedModel."""

from headrace._src.protos import checkpoint, graph, structure, tensor  # noqa: F401  Their types are used below.
from headrace._src.protos.schema import Enum, define, lookup

_TYPES = define(
    __name__,
    {
        "VariableSynchronization": Enum(
            """VARIABLE_SYNCHRONIZATION_AUTO=0 VARIABLE_SYNCHRONIZATION_NONE=1 VARIABLE_SYNCHRONIZATION_ON_WRITE=2
            VARIABLE_SYNCHRONIZATION_ON_READ=3"""
        ),
        "VariableAggregation": Enum(
            """VARIABLE_AGGREGATION_NONE=0 VARIABLE_AGGREGATION_SUM=1 VARIABLE_AGGREGATION_MEAN=2
            VARIABLE_AGGREGATION_ONLY_FIRST_REPLICA=3"""
        ),
        "VariableDef": """variable_name=1:string initial_value_name=6:string initializer_name=2:string
            snapshot_name=3:string save_slice_info_def=4:SaveSliceInfoDef is_resource=5:bool trainable=7:bool
            synchronization=8:VariableSynchronization aggregation=9:VariableAggregation""",
        "SaveSliceInfoDef": "full_name=1:string full_shape=2:int64* var_offset=3:int64* var_shape=4:int64*",
        "SavedObjectGraph": "nodes=1:SavedObject* concrete_functions=2:string>SavedConcreteFunction",
        "SavedObject": """children=1:TrackableObjectGraph.TrackableObject.ObjectReference*
            dependencies=15:TrackableObjectGraph.TrackableObject.ObjectReference*
            slot_variables=3:TrackableObjectGraph.TrackableObject.SlotVariableReference*
            kind.user_object=4:SavedUserObject kind.asset=5:SavedAsset kind.function=6:SavedFunction
            kind.variable=7:SavedVariable kind.bare_concrete_function=8:SavedBareConcreteFunction
            kind.constant=9:SavedConstant kind.resource=10:SavedResource kind.captured_tensor=12:CapturedTensor
            saveable_objects=11:string>SaveableObject registered_name=13:string serialized_user_proto=14:Any
            registered_saver=16:string""",
        "SavedUserObject": "identifier=1:string version=2:VersionDef metadata=3:string",
        "SavedAsset": "asset_file_def_index=1:int32",
        "SavedFunction": "concrete_functions=1:string* function_spec=2:FunctionSpec",
        "CapturedTensor": "name=1:string concrete_function=2:string",
        "SavedConcreteFunction": """bound_inputs=2:int32* canonicalized_input_signature=3:StructuredValue
            output_signature=4:StructuredValue""",
        "SavedBareConcreteFunction": """concrete_function_name=1:string argument_keywords=2:string*
            allowed_positional_arguments=3:int64 function_spec=4:FunctionSpec""",
        "SavedConstant": "operation=1:string",
        "SavedVariable": """dtype=1:DataType shape=2:TensorShapeProto trainable=3:bool
            synchronization=4:VariableSynchronization aggregation=5:VariableAggregation name=6:string device=7:string
            experimental_distributed_variable_components=8:SavedVariable*""",
        "FunctionSpec": """fullargspec=1:StructuredValue is_method=2:bool input_signature=5:StructuredValue
            jit_compile=6:JitCompile""",
        "FunctionSpec.JitCompile": Enum("DEFAULT=0 ON=1 OFF=2"),
        "SavedResource": "device=1:string",
        "SaveableObject": "save_function=2:int32 restore_function=3:int32",
        "MetaGraphDef": """meta_info_def=1:MetaInfoDef graph_def=2:GraphDef saver_def=3:SaverDef
            collection_def=4:string>CollectionDef signature_def=5:string>SignatureDef asset_file_def=6:AssetFileDef*
            object_graph_def=7:SavedObjectGraph""",
        "MetaGraphDef.MetaInfoDef": """meta_graph_version=1:string stripped_op_list=2:OpList any_info=3:Any
            tags=4:string* tensorflow_version=5:string tensorflow_git_version=6:string stripped_default_attrs=7:bool
            function_aliases=8:string>string""",
        "CollectionDef": """kind.node_list=1:NodeList kind.bytes_list=2:BytesList kind.int64_list=3:Int64List
            kind.float_list=4:FloatList kind.any_list=5:AnyList""",
        "CollectionDef.NodeList": "value=1:string*",
        "CollectionDef.BytesList": "value=1:bytes*",
        "CollectionDef.Int64List": "value=1:int64*",
        "CollectionDef.FloatList": "value=1:float*",
        "CollectionDef.AnyList": "value=1:Any*",
        "TensorInfo": """encoding.name=1:string encoding.coo_sparse=4:CooSparse
            encoding.composite_tensor=5:CompositeTensor dtype=2:DataType tensor_shape=3:TensorShapeProto""",
        "TensorInfo.CooSparse": """values_tensor_name=1:string indices_tensor_name=2:string
            dense_shape_tensor_name=3:string""",
        "TensorInfo.CompositeTensor": "type_spec=1:TypeSpecProto components=2:TensorInfo*",
        "SignatureDef": """inputs=1:string>TensorInfo outputs=2:string>TensorInfo method_name=3:string
            defaults=4:string>TensorProto""",
        "AssetFileDef": "tensor_info=1:TensorInfo filename=2:string",
        "SavedModel": "saved_model_schema_version=1:int64 meta_graphs=2:MetaGraphDef*",
        "FingerprintDef": """saved_model_checksum=1:uint64 graph_def_program_hash=2:uint64 signature_def_hash=3:uint64
            saved_object_graph_hash=4:uint64 checkpoint_hash=5:uint64 uuid=7:string version=6:VersionDef""",
        "ValuesDef": "values=1:string* external_values=2:string>string",
        "ControlFlowContextDef": "ctxt.cond_ctxt=1:CondContextDef ctxt.while_ctxt=2:WhileContextDef",
        "CondContextDef": """context_name=1:string pred_name=2:string pivot_name=3:string branch=4:int32
            values_def=5:ValuesDef nested_contexts=6:ControlFlowContextDef*""",
        "WhileContextDef": """context_name=1:string parallel_iterations=2:int32 back_prop=3:bool swap_memory=4:bool
            pivot_name=5:string pivot_for_pred_name=6:string pivot_for_body_name=7:string loop_exit_names=8:string*
            loop_enter_names=10:string* values_def=9:ValuesDef maximum_iterations_name=11:string
            nested_contexts=12:ControlFlowContextDef*""",
    },
)
__getattr__ = lookup(__name__, _TYPES)
