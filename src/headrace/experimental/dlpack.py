"""Exchanges tensors with other libraries through DLPack."""

from headrace._src.api.dlpack import from_dlpack as from_dlpack, to_dlpack as to_dlpack
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
