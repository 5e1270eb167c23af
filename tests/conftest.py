import os
import tempfile

import pytest

if not {"cuda", "rocm", "tpu"} & set(os.environ.get("HEADRACE_CONFIG", "").split(",")):
    os.environ["JAX_PLATFORMS"] = "cpu"  # So that JAX never looks for other hardware.


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache():
    """Tests neither read nor fill the user's own cache."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "XDG_CACHE_HOME", folder)
        yield
