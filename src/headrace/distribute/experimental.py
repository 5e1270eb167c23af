"""The public names of `tf.distribute.experimental`."""

from headrace._src.api.distribute import ValueContext as ValueContext
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
