"""The public names of `tf.linalg.experimental`."""

from headrace._src.api.linalg.iterative import conjugate_gradient as conjugate_gradient
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
