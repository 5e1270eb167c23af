"""Strategies that train one model on several devices or workers."""

from headrace._src.api.distribute import (
    DistributedValues as DistributedValues,
    InputContext as InputContext,
    ReduceOp as ReduceOp,
    ReplicaContext as ReplicaContext,
    Strategy as Strategy,
    StrategyExtended as StrategyExtended,
    get_replica_context as get_replica_context,
    get_strategy as get_strategy,
    has_strategy as has_strategy,
    in_cross_replica_context as in_cross_replica_context,
)
from headrace._src.base.namespace import public as _public
from headrace._src.distribute.datasets import (
    DistributedDataset as DistributedDataset,
    DistributedIterator as DistributedIterator,
    InputOptions as InputOptions,
    InputReplicationMode as InputReplicationMode,
)
from headrace._src.distribute.reduction import (
    CrossDeviceOps as CrossDeviceOps,
    HierarchicalCopyAllReduce as HierarchicalCopyAllReduce,
    NcclAllReduce as NcclAllReduce,
    ReductionToOneDevice as ReductionToOneDevice,
)
from headrace._src.distribute.strategies import (
    MirroredStrategy as MirroredStrategy,
    MultiWorkerMirroredStrategy as MultiWorkerMirroredStrategy,
    OneDeviceStrategy as OneDeviceStrategy,
    RunOptions as RunOptions,
    TPUStrategy as TPUStrategy,
    experimental_set_strategy as experimental_set_strategy,
)

__getattr__, __dir__ = _public(__name__)
