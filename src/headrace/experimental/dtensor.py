"""`tf.experimental.dtensor` has no names yet. Keras imports it at start-up, and uses it only for a device mesh."""

from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
