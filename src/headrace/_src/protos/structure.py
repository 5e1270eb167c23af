"""The messages for a nest of Python values and specs, and for a saved dataset's metadata."""

from headrace._src.protos import tensor  # noqa: F401  Its types are used below.
from headrace._src.protos.schema import Enum, define, lookup

_TYPES = define(
    __name__,
    {
        "StructuredValue": """kind.none_value=1:NoneValue kind.float64_value=11:double kind.int64_value=12:sint64
            kind.string_value=13:string kind.bool_value=14:bool kind.tensor_shape_value=31:TensorShapeProto
            kind.tensor_dtype_value=32:DataType kind.tensor_spec_value=33:TensorSpecProto
            kind.type_spec_value=34:TypeSpecProto kind.bounded_tensor_spec_value=35:BoundedTensorSpecProto
            kind.list_value=51:ListValue kind.tuple_value=52:TupleValue kind.dict_value=53:DictValue
            kind.named_tuple_value=54:NamedTupleValue kind.tensor_value=55:TensorProto
            kind.numpy_value=56:TensorProto""",
        "NoneValue": "",
        "ListValue": "values=1:StructuredValue*",
        "TupleValue": "values=1:StructuredValue*",
        "DictValue": "fields=1:string>StructuredValue",
        "PairValue": "key=1:string value=2:StructuredValue",
        "NamedTupleValue": "name=1:string values=2:PairValue*",
        "TensorSpecProto": "name=1:string shape=2:TensorShapeProto dtype=3:DataType",
        "BoundedTensorSpecProto": """name=1:string shape=2:TensorShapeProto dtype=3:DataType minimum=4:TensorProto
            maximum=5:TensorProto""",
        "TypeSpecProto": """type_spec_class=1:TypeSpecClass type_state=2:StructuredValue type_spec_class_name=3:string
            num_flat_components=4:int32""",
        "TypeSpecProto.TypeSpecClass": Enum(
            """UNKNOWN=0 SPARSE_TENSOR_SPEC=1 INDEXED_SLICES_SPEC=2 RAGGED_TENSOR_SPEC=3 TENSOR_ARRAY_SPEC=4
            DATA_DATASET_SPEC=5 DATA_ITERATOR_SPEC=6 OPTIONAL_SPEC=7 PER_REPLICA_SPEC=8 VARIABLE_SPEC=9
            ROW_PARTITION_SPEC=10 REGISTERED_TYPE_SPEC=12 EXTENSION_TYPE_SPEC=13"""
        ),
        "SnapshotMetadataRecord": """graph_hash=1:string run_id=2:string creation_timestamp=3:int64 version=4:int64
            dtype=5:DataType* num_elements=6:int64 finalized=1000:bool""",
    },
)
__getattr__ = lookup(__name__, _TYPES)
StructuredValue, SnapshotMetadataRecord = _TYPES["StructuredValue"], _TYPES["SnapshotMetadataRecord"]
