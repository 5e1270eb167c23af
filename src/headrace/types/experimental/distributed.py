"""The types of values that are spread over replicas."""

from headrace._src.base.namespace import public as _public
from headrace._src.distribute.values import Mirrored as Mirrored, PerReplica as PerReplica

__getattr__, __dir__ = _public(__name__)
