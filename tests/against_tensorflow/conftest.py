"""These tests need a Python that has real TensorFlow. `make compare` names one in HEADRACE_TENSORFLOW_PYTHON."""

import os
import pickle
import subprocess
from pathlib import Path

import pytest

from headrace._src.core import registry

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def tensorflow_python():
    if not os.environ.get("HEADRACE_TENSORFLOW_PYTHON"):
        pytest.skip("HEADRACE_TENSORFLOW_PYTHON is not set; run `make compare`")
    return os.environ["HEADRACE_TENSORFLOW_PYTHON"]


@pytest.fixture(scope="session")
def observed(request, tensorflow_python, tmp_path_factory):
    """What one TensorFlow process makes of the selected cases, with its OpDefs and signatures."""
    selected = [item.callspec.params for item in request.session.items if hasattr(item, "callspec")]
    cases = list(dict.fromkeys(params["case_name"] for params in selected if "case_name" in params))
    folder = tmp_path_factory.mktemp("observed")
    (folder / "request").write_bytes(pickle.dumps({"cases": cases, "ops": [op.name for op in registry.all_ops()]}))
    done = subprocess.run(
        [tensorflow_python, "-m", "tests.against_tensorflow.observe", folder / "request", folder / "answer"],
        env={**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'src'}", "TF_ENABLE_ONEDNN_OPTS": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return pickle.loads((folder / "answer").read_bytes())
