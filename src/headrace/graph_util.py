"""Brings a serialized graph into the current one."""

from headrace._src.base.namespace import public as _public
from headrace._src.formats.graphs.importer import import_graph_def as import_graph_def

__getattr__, __dir__ = _public(__name__)
