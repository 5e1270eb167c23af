"""Helpers for the values of a `tf.experimental.ExtensionType`."""

from headrace._src.api.extension_type import as_dict as as_dict
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
