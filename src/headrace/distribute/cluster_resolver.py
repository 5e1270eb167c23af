"""The public names of `tf.distribute.cluster_resolver`."""

from headrace._src.base.namespace import children as _children
from headrace._src.distribute.clusters import (
    ClusterResolver as ClusterResolver,
    SimpleClusterResolver as SimpleClusterResolver,
    TFConfigClusterResolver as TFConfigClusterResolver,
)
from headrace._src.distribute.tpu import TPUClusterResolver as TPUClusterResolver

__getattr__ = _children(__name__)
