"""The public names of `tf.tools`."""

from headrace._src.base.namespace import children as _children
from headrace._src.custom.definition import op as op

__getattr__ = _children(__name__)
