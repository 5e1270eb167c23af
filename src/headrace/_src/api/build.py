"""tf.sysconfig.get_build_info: what programs ask about how this copy was built."""

from __future__ import annotations

import platform
from typing import Any

import numpy as np

from headrace._src.api.compat import VERSION
from headrace._src.base.config import settings
from headrace._src.base.revision import revision
from headrace._src.core.placement import is_installed


def _version_of(package: str) -> str | None:
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name=package)), None)


def get_build_info() -> dict[str, Any]:
    """Describes this copy of headrace, the processor and the active configuration. It does not import JAX.

    `backends` maps each backend to the library that it runs on, or to None if its extra is not installed.
    """
    import llvmlite.binding

    from headrace._src.backends.cpu.target import host

    target, llvm, jax = host(), ".".join(map(str, llvmlite.binding.llvm_version_info)), _version_of("jax")
    backends = {"cpu": f"LLVM {llvm}", "xla": jax and f"JAX {jax}"}
    backends.update({name: backends["xla"] if is_installed(name) else None for name in ("cuda", "rocm", "tpu")})
    info = {
        "is_cuda_build": is_installed("cuda"), "is_rocm_build": is_installed("rocm"), "is_tensorrt_build": False,
        "headrace_version": _version_of("headrace") or "unknown", "git_revision": revision(),
        "tensorflow_version": VERSION, "python_version": platform.python_version(), "numpy_version": np.__version__,
        "llvm_version": llvm, "triple": target.triple, "cpu": target.cpu,
        "cpu_features": sorted(name[1:] for name in target.features.split(",") if name.startswith("+")),
        "vector_bits": 8 * target.vector_bytes, "threads": target.threads, "backends": backends,
        "configurations": list(settings.configurations), "per_op": list(settings.per_op), "tier": settings.tier,
    }  # fmt: skip
    if info["is_cuda_build"]:  # Programs that see that flag go on to read these.
        cuda = [_version_of(f"nvidia-cuda-runtime{end}") for end in ("", "-cu12")]
        cudnn = [_version_of(f"nvidia-cudnn-cu{major}") for major in (13, 12)]
        info.update(cuda_version=cuda[0] or cuda[1] or "unknown", cudnn_version=cudnn[0] or cudnn[1] or "unknown")
    return info
