"""The messages in checkpoints: the index, the object graph and the list of saves."""

from headrace._src.protos import graph, tensor  # noqa: F401  Their types are used below.
from headrace._src.protos.schema import Enum, define, lookup

_TYPES = define(
    __name__,
    {
        "TensorSliceProto": "extent=1:Extent*",
        "TensorSliceProto.Extent": "start=1:int64 has_length_hack.length=2:int64",
        "BundleHeaderProto": "num_shards=1:int32 endianness=2:Endianness version=3:VersionDef",
        "BundleHeaderProto.Endianness": Enum("LITTLE=0 BIG=1"),
        "BundleEntryProto": """dtype=1:DataType shape=2:TensorShapeProto shard_id=3:int32 offset=4:int64 size=5:int64
            crc32c=6:fixed32 slices=7:TensorSliceProto*""",
        "TrackableObjectGraph": "nodes=1:TrackableObject*",
        "TrackableObjectGraph.TrackableObject": """children=1:ObjectReference* attributes=2:SerializedTensor*
            slot_variables=3:SlotVariableReference* registered_saver=4:RegisteredSaver
            has_checkpoint_values=5:BoolValue""",
        "TrackableObjectGraph.TrackableObject.ObjectReference": "node_id=1:int32 local_name=2:string",
        "TrackableObjectGraph.TrackableObject.SerializedTensor": """name=1:string full_name=2:string
            checkpoint_key=3:string""",
        "TrackableObjectGraph.TrackableObject.SlotVariableReference": """original_variable_node_id=1:int32
            slot_name=2:string slot_variable_node_id=3:int32""",
        "RegisteredSaver": "name=1:string object_name=2:string",
        "CheckpointState": """model_checkpoint_path=1:string all_model_checkpoint_paths=2:string*
            all_model_checkpoint_timestamps=3:double* last_preserved_timestamp=4:double""",
        "SaverDef": """filename_tensor_name=1:string save_tensor_name=2:string restore_op_name=3:string
            max_to_keep=4:int32 sharded=5:bool keep_checkpoint_every_n_hours=6:float
            version=7:CheckpointFormatVersion""",
        "SaverDef.CheckpointFormatVersion": Enum("LEGACY=0 V1=1 V2=2"),
        "SavedSliceMeta": "name=1:string shape=2:TensorShapeProto type=3:DataType slice=4:TensorSliceProto*",
        "SavedTensorSliceMeta": "tensor=1:SavedSliceMeta* versions=2:VersionDef",
        "SavedSlice": "name=1:string slice=2:TensorSliceProto data=3:TensorProto",
        "SavedTensorSlices": "meta=1:SavedTensorSliceMeta data=2:SavedSlice",
    },
)
__getattr__ = lookup(__name__, _TYPES)
