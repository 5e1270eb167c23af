"""Queues that pass tensors between threads and steps."""

from headrace._src.api.queues import (
    FIFOQueue as FIFOQueue,
    PaddingFIFOQueue as PaddingFIFOQueue,
    QueueBase as QueueBase,
    RandomShuffleQueue as RandomShuffleQueue,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
