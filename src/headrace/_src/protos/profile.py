"""The messages of a profile that XProf reads, of the service that captures one, and of version 1's counts."""

from headrace._src.protos.schema import define, lookup

_TYPES = define(
    __name__,
    {
        "XStat": """metadata_id=1:int64 value.double_value=2:double value.uint64_value=3:uint64
            value.int64_value=4:int64 value.str_value=5:string value.bytes_value=6:bytes value.ref_value=7:uint64""",
        "XEvent": """metadata_id=1:int64 data.offset_ps=2:int64 data.num_occurrences=5:int64 duration_ps=3:int64
            stats=4:XStat*""",
        "XLine": """id=1:int64 display_id=10:int64 name=2:string display_name=11:string timestamp_ns=3:int64
            duration_ps=9:int64 events=4:XEvent*""",
        "XEventMetadata": """id=1:int64 name=2:string display_name=4:string metadata=3:bytes stats=5:XStat*
            child_id=6:int64*""",
        "XStatMetadata": "id=1:int64 name=2:string description=3:string",
        "XPlane": """id=1:int64 name=2:string lines=3:XLine* event_metadata=4:int64>XEventMetadata
            stat_metadata=5:int64>XStatMetadata stats=6:XStat*""",
        "XSpace": "planes=1:XPlane* errors=2:string* warnings=3:string* hostnames=4:string*",
        "GraphNodeProto": """name=1:string parameters=4:int64 float_ops=13:int64 total_parameters=8:int64
            total_float_ops=14:int64 children=12:GraphNodeProto*""",
        "MultiGraphNodeProto": """name=1:string parameters=4:int64 float_ops=5:int64 total_parameters=8:int64
            total_float_ops=9:int64 graph_nodes=10:GraphNodeProto* children=11:MultiGraphNodeProto*""",
        "OpMetadata": "op_name=2:string",
        "HloInstructionProto": "name=1:string opcode=2:string metadata=7:OpMetadata called_computation_ids=38:int64*",
        "HloComputationProto": "instructions=2:HloInstructionProto* id=5:int64",
        "HloModuleProto": "computations=3:HloComputationProto*",
        "HloProto": "hlo_module=1:HloModuleProto",
        "ProfileOptions": """host_tracer_level=2:uint32 device_tracer_level=3:uint32 python_tracer_level=4:uint32
            version=5:uint32 start_timestamp_ns=8:uint64 duration_ms=9:uint64""",
        "ProfileRequest": "duration_ms=1:uint64 opts=4:ProfileOptions",
        "ProfileToolData": "name=1:string data=2:bytes",
        "ProfileResponse": "tool_data=6:ProfileToolData* empty_trace=7:bool",
        "MonitorRequest": "duration_ms=1:uint64 monitoring_level=2:int32",
        "MonitorResponse": "data=1:string",
    },
)
__getattr__ = lookup(__name__, _TYPES)
