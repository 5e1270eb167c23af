"""The public names of `tf.tpu`."""

from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
