"""The messages in the dumps that TensorBoard's Debugger V2 shows."""

from headrace._src.protos import graph, tensor  # noqa: F401  Their types are used below.
from headrace._src.protos.schema import Enum, define, lookup

_TYPES = define(
    __name__,
    {
        "TensorDebugMode": Enum(
            """UNSPECIFIED=0 NO_TENSOR=1 CURT_HEALTH=2 CONCISE_HEALTH=3 FULL_HEALTH=4 SHAPE=5 FULL_NUMERICS=6
            FULL_TENSOR=7 REDUCE_INF_NAN_THREE_SLOTS=8"""
        ),
        "DebugEvent": """wall_time=1:double step=2:int64 what.debug_metadata=3:DebugMetadata
            what.source_file=4:SourceFile what.stack_frame_with_id=6:StackFrameWithId
            what.graph_op_creation=7:GraphOpCreation what.debugged_graph=8:DebuggedGraph what.execution=9:Execution
            what.graph_execution_trace=10:GraphExecutionTrace what.graph_id=11:string
            what.debugged_device=12:DebuggedDevice""",
        "DebugMetadata": "tensorflow_version=1:string file_version=2:string tfdbg_run_id=3:string",
        "SourceFile": "file_path=1:string host_name=2:string lines=3:string*",
        "StackFrameWithId": "id=1:string file_line_col=2:GraphDebugInfo.FileLineCol",
        "CodeLocation": "host_name=1:string stack_frame_ids=2:string*",
        "GraphOpCreation": """op_type=1:string op_name=2:string graph_name=3:string graph_id=4:string
            device_name=5:string input_names=6:string* num_outputs=7:int32 code_location=8:CodeLocation
            output_tensor_ids=9:int32*""",
        "DebuggedGraph": """graph_id=1:string graph_name=2:string instrumented_ops=3:string*
            original_graph_def=4:bytes instrumented_graph_def=5:bytes outer_context_id=6:string""",
        "DebuggedDevice": "device_name=1:string device_id=2:int32",
        "Execution": """op_type=1:string num_outputs=2:int32 graph_id=3:string input_tensor_ids=4:int64*
            output_tensor_ids=5:int64* tensor_debug_mode=6:TensorDebugMode tensor_protos=7:TensorProto*
            code_location=8:CodeLocation output_tensor_device_ids=9:int32*""",
        "GraphExecutionTrace": """tfdbg_context_id=1:string op_name=2:string output_slot=3:int32
            tensor_debug_mode=4:TensorDebugMode tensor_proto=5:TensorProto device_name=6:string""",
    },
)
__getattr__ = lookup(__name__, _TYPES)
