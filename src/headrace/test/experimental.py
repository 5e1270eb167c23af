"""Waits for devices, so that their work can be timed."""

from headrace._src.api.devices import sync_devices as sync_devices
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
