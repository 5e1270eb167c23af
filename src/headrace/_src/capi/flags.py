"""What `tf.sysconfig` tells a build of custom ops."""

from __future__ import annotations

from headrace._src.capi.declarations import INCLUDE

CXX11_ABI_FLAG = 1
CXX_VERSION = 201703
MONOLITHIC_BUILD = 0


def get_include() -> str:
    """Returns the folder that holds the C headers, under `tensorflow/c`."""
    return str(INCLUDE)


def get_lib() -> str:
    """Returns the folder of the library that custom ops link with. The first call compiles it."""
    from headrace._src.capi.building import op_runtime

    return str(op_runtime().parent)


def get_compile_flags() -> list[str]:
    """Returns the flags for compiling a custom op, in C or C++."""
    return [f"-I{get_include()}", f"-D_GLIBCXX_USE_CXX11_ABI={CXX11_ABI_FLAG}"]


def get_link_flags() -> list[str]:
    """Returns the flags for linking a library of custom ops."""
    return [f"-L{get_lib()}", "-l:libtensorflow_framework.so.2"]
