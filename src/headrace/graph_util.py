"""The public names of `tf.graph_util`."""

from headrace._src.base.namespace import children as _children
from headrace._src.formats.graphs.importer import import_graph_def as import_graph_def

__getattr__ = _children(__name__)
