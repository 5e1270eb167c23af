"""The public names of `tf.queue`."""

from headrace._src.api.queues import (
    FIFOQueue as FIFOQueue,
    PaddingFIFOQueue as PaddingFIFOQueue,
    QueueBase as QueueBase,
    RandomShuffleQueue as RandomShuffleQueue,
)
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
