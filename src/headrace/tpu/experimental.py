"""Starts and stops a TPU system."""

from headrace._src.base.namespace import public as _public
from headrace._src.distribute.tpu import (
    TPUSystemMetadata as TPUSystemMetadata,
    initialize_tpu_system as initialize_tpu_system,
    shutdown_tpu_system as shutdown_tpu_system,
)

__getattr__, __dir__ = _public(__name__)
