"""`tf.experimental.dtensor` has no names yet. Keras imports it at start-up, and uses it only for a device mesh."""

from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
