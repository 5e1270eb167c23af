"""Requests for compilation, whose names are in `experimental`."""

from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
