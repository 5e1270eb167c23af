"""Further kinds of state that a checkpoint can hold."""

from headrace._src.api.checkpoints.object_graph import PythonState as PythonState
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
