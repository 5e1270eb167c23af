"""The public names of `tf.math`."""

from headrace._src.api.nn.activations import (
    log_softmax as log_softmax,
    softmax as softmax,
    softplus as softplus,
    softsign as softsign,
)
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
