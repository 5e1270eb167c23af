"""Whether this system can run the code that we generate. Importing this does not load LLVM."""

from __future__ import annotations

import functools
import sys
import warnings


def require() -> None:
    """Raises where the driver cannot be linked: it needs POSIX threads, and its tables hold 64-bit addresses."""
    if sys.platform == "win32" or sys.maxsize < 2**32:
        system = "Windows" if sys.platform == "win32" else "a 32-bit Python"
        raise RuntimeError(f"headrace's CPU backend does not run on {system}")


@functools.cache
def can_compile() -> bool:
    """Loads the driver. If that fails, it warns, once in a process."""
    try:
        require()
        from headrace._src.backends.cpu import driver

        driver.library()
    except (ImportError, OSError, RuntimeError) as error:
        advice = "NumPy does the work instead, more slowly. HEADRACE_TIER=interpreter silences this."
        warnings.warn(f"Nothing can be compiled ({error}). {advice}", stacklevel=1)
        return False
    return True
