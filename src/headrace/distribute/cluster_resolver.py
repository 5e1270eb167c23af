"""Ways for a worker to learn its cluster, and its own place in it."""

from headrace._src.base.namespace import public as _public
from headrace._src.distribute.clusters import (
    ClusterResolver as ClusterResolver,
    SimpleClusterResolver as SimpleClusterResolver,
    TFConfigClusterResolver as TFConfigClusterResolver,
)
from headrace._src.distribute.tpu import TPUClusterResolver as TPUClusterResolver

__getattr__, __dir__ = _public(__name__)
