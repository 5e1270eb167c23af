"""Lookup tables that can change after they are made."""

from headrace._src.api.lookup import DenseHashTable as DenseHashTable, MutableHashTable as MutableHashTable
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
