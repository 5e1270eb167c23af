"""The interface of TensorFlow 1: sessions, placeholders, variable scopes and the older names of ops."""

from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)  # The names are those of `tf`, but for the table in `_src/v1/names.py`.
