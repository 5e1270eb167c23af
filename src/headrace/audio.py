"""Reading and writing WAV audio."""

from headrace._src.api.audio import decode_wav as decode_wav, encode_wav as encode_wav
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
