"""The public names of `tf.test.experimental`."""

from headrace._src.api.devices import sync_devices as sync_devices
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
