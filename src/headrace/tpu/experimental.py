"""The public names of `tf.tpu.experimental`."""

from headrace._src.base.namespace import children as _children
from headrace._src.distribute.tpu import (
    TPUSystemMetadata as TPUSystemMetadata,
    initialize_tpu_system as initialize_tpu_system,
    shutdown_tpu_system as shutdown_tpu_system,
)

__getattr__ = _children(__name__)
