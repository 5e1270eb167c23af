"""The public names of `tf.sysconfig`."""

from headrace._src.api.build import get_build_info as get_build_info
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
