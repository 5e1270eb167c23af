"""`tf.compat.v1`: the names of `tf`, except where the table in `_src/v1/names.py` says otherwise."""

from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
