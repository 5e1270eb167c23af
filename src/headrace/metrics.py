"""`tf.metrics` is `tf.keras.metrics`."""

import sys as _sys

from headrace._src.hosting.alias import load_keras as _load_keras

_sys.modules[__name__] = _load_keras().metrics
