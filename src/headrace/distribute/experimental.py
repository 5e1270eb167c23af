"""The public names of `tf.distribute.experimental`."""

from headrace._src.api.distribute import ValueContext as ValueContext
from headrace._src.base.namespace import children as _children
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

__getattr__ = _children(__name__)
