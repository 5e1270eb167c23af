"""The public names of `tf.compat.v1.train`."""

from headrace._src.base.namespace import children as _children
from headrace._src.formats.graphs.message_files import write_graph as write_graph

__getattr__ = _children(__name__)
