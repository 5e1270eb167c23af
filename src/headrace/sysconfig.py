"""The public names of `tf.sysconfig`."""

from headrace._src.api.build import get_build_info as get_build_info
from headrace._src.base.namespace import children as _children
from headrace._src.capi.flags import (
    CXX11_ABI_FLAG as CXX11_ABI_FLAG,
    CXX_VERSION as CXX_VERSION,
    MONOLITHIC_BUILD as MONOLITHIC_BUILD,
    get_compile_flags as get_compile_flags,
    get_include as get_include,
    get_lib as get_lib,
    get_link_flags as get_link_flags,
)

__getattr__ = _children(__name__)
