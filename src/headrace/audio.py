"""The public names of `tf.audio`."""

from headrace._src.api.audio import decode_wav as decode_wav, encode_wav as encode_wav
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
