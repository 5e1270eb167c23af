"""The public names of `tf.train.experimental`."""

from headrace._src.api.checkpoints.object_graph import PythonState as PythonState
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
