import os
import tempfile

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache():
    """Tests neither read nor fill the user's own cache."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "XDG_CACHE_HOME", folder)
        yield
