"""How this copy was built, and the flags for compiling custom ops against it."""

from headrace._src.api.build import get_build_info as get_build_info
from headrace._src.base.namespace import public as _public
from headrace._src.capi.flags import (
    CXX11_ABI_FLAG as CXX11_ABI_FLAG,
    CXX_VERSION as CXX_VERSION,
    MONOLITHIC_BUILD as MONOLITHIC_BUILD,
    get_compile_flags as get_compile_flags,
    get_include as get_include,
    get_lib as get_lib,
    get_link_flags as get_link_flags,
)

__getattr__, __dir__ = _public(__name__)
