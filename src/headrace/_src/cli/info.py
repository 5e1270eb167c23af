"""Show the version, processor, backends and active configuration."""

from __future__ import annotations

import argparse
import json
import textwrap

from headrace._src.api.build import get_build_info
from headrace._src.backends.cpu import disk_cache
from headrace._src.base.source import PACKAGE


def _cache() -> str:
    try:
        return str(disk_cache.folder())
    except OSError:
        return "none: there is no home folder"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("headrace info", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print what tf.sysconfig.get_build_info returns")
    as_json, info = parser.parse_args(arguments).json, get_build_info()
    backends, patterns = info["backends"], ", ".join(info["per_op"])
    rows = {
        "headrace": f"{info['headrace_version']}, with the behaviour of TensorFlow {info['tensorflow_version']}",
        "git revision": info["git_revision"],
        "installed at": PACKAGE,
        "built on": ", ".join(f"{name} {info[f'{name.lower()}_version']}" for name in ("Python", "NumPy", "LLVM")),
        "processor": f"{info['cpu']} ({info['triple']}), {info['vector_bits']}-bit vectors, {info['threads']} threads",
        "CPU features": " ".join(info["cpu_features"]),
        "backends": ", ".join(f"{name} ({version})" for name, version in backends.items() if version),
        "not installed": ", ".join(name for name, version in backends.items() if not version) or "none",
        "configuration": ", ".join(info["configurations"]) + f", for the ops {patterns}" * bool(patterns),
        "tier": info["tier"],
        "kernel cache": _cache(),
    }
    wrapper = textwrap.TextWrapper(100, subsequent_indent=" " * 15, break_long_words=False, break_on_hyphens=False)
    print(json.dumps(info, indent=2) if as_json else "\n".join(wrapper.fill(f"{k:15}{v}") for k, v in rows.items()))
    return 0
