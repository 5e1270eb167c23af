"""The public names of `tf.types.experimental.distributed`."""

from headrace._src.base.namespace import children as _children
from headrace._src.distribute.values import Mirrored as Mirrored, PerReplica as PerReplica

__getattr__ = _children(__name__)
