"""The messages that only the C interface uses: lists of kernels, descriptions of ops, and what a handle holds."""

from headrace._src.protos import graph  # noqa: F401  Its types are used below.
from headrace._src.protos.schema import Enum, define, lookup

_TYPES = define(
    __name__,
    {
        "KernelDef": """op=1:string device_type=2:string constraint=3:AttrConstraint* host_memory_arg=4:string*
            label=5:string priority=6:int32""",
        "KernelDef.AttrConstraint": "name=1:string allowed_values=2:AttrValue",
        "KernelList": "kernel=1:KernelDef*",
        "ApiDef": """graph_op_name=1:string visibility=2:Visibility endpoint=3:Endpoint* in_arg=4:Arg* out_arg=5:Arg*
            attr=6:Attr* summary=7:string description=8:string description_prefix=9:string
            description_suffix=10:string arg_order=11:string* deprecation_message=12:string
            deprecation_version=13:int32""",
        "ApiDef.Visibility": Enum("DEFAULT_VISIBILITY=0 VISIBLE=1 SKIP=2 HIDDEN=3"),
        "ApiDef.Endpoint": "name=1:string deprecated=3:bool deprecation_version=4:int32",
        "ApiDef.Arg": "name=1:string rename_to=2:string description=3:string",
        "ApiDef.Attr": "name=1:string rename_to=2:string default_value=3:AttrValue description=4:string",
        "ApiDefs": "op=1:ApiDef*",
        "HandleShapeAndType": "shape=1:TensorShapeProto dtype=2:DataType type=4:FullTypeDef",
        "HandleData": "is_set=1:bool shape_and_type=2:HandleShapeAndType*",
    },
)
__getattr__ = lookup(__name__, _TYPES)
