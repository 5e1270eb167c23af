"""More strategies, and options for how replicas communicate."""

from headrace._src.api.distribute import ValueContext as ValueContext
from headrace._src.base.namespace import public as _public
from headrace._src.distribute.reduction import (
    CollectiveHints as CollectiveHints,
    CommunicationImplementation as CollectiveCommunication,
    CommunicationImplementation as CommunicationImplementation,
    CommunicationOptions as CommunicationOptions,
)
from headrace._src.distribute.strategies import (
    CentralStorageStrategy as CentralStorageStrategy,
    OlderMultiWorkerMirroredStrategy as MultiWorkerMirroredStrategy,
    OlderTPUStrategy as TPUStrategy,
)

__getattr__, __dir__ = _public(__name__)
