"""Checkpoints, moving averages, and the `Example` messages that TFRecord files hold."""

from headrace._src.api.checkpoints.checkpoint import (
    Checkpoint as Checkpoint,
    CheckpointOptions as CheckpointOptions,
    CheckpointView as CheckpointView,
)
from headrace._src.api.checkpoints.folders import (
    checkpoints_iterator as checkpoints_iterator,
    get_checkpoint_state as get_checkpoint_state,
    latest_checkpoint as latest_checkpoint,
    list_variables as list_variables,
    load_checkpoint as load_checkpoint,
    load_variable as load_variable,
)
from headrace._src.api.checkpoints.manager import CheckpointManager as CheckpointManager
from headrace._src.api.checkpoints.object_graph import TrackableView as TrackableView
from headrace._src.api.coordinator import Coordinator as Coordinator
from headrace._src.api.moving_average import ExponentialMovingAverage as ExponentialMovingAverage
from headrace._src.base.namespace import public as _public
from headrace._src.distribute.clusters import ClusterSpec as ClusterSpec
from headrace._src.protos.example import (
    BytesList as BytesList,
    Example as Example,
    Feature as Feature,
    FeatureList as FeatureList,
    FeatureLists as FeatureLists,
    Features as Features,
    FloatList as FloatList,
    Int64List as Int64List,
    SequenceExample as SequenceExample,
)

__getattr__, __dir__ = _public(__name__)
