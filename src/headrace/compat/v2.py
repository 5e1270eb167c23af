"""`tf.compat.v2` is `tf` itself."""

import sys as _sys

import headrace as _headrace
from headrace._src.hosting.alias import add_finder as _add_finder

_add_finder()
_sys.modules[__name__] = _headrace
