"""Installs headrace as a user would, outside the checkout, and runs it: `python tools/installs.py [PYTHON ...]`.

It builds the source archive, and the wheel from that. On each Python it installs the wheel, and the last commit
by its git URL. On the first it also installs each extra alone, and the lowest versions that are allowed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_USUAL = ("python3.11", "python3.12", "python3.13")
_SAVE = """import tensorflow as tf
model = tf.Module()
model.scale = tf.Variable(2.0)
model.double = tf.function(lambda x: model.scale * x, input_signature=[tf.TensorSpec([4])])
tf.saved_model.save(model, "model")
print([model.double(tf.ones(4)) for _ in range(4)][-1])
"""
_XLA = "print(tf.function(tf.tanh, jit_compile=True).experimental_get_compiler_ir(tf.ones(1))())"
_KERAS = "m = tf.keras.Sequential([tf.keras.layers.Dense(1)]); m.compile('sgd', 'mse'); m.fit(*tf.ones([2, 4, 1]))"
_EXTRAS = {"keras": (_KERAS, "loss"), "xla": (_XLA, "tanh")}  # A program that needs each, and a word that it prints.
_RESOLVED_ONLY = ("cuda", "rocm", "tpu")  # Each takes gigabytes, and hardware.


def run(folder: Path, *command: object, shows: str = "", fails: bool = False) -> None:
    """Runs a command away from the checkout and the user's cache. It must end as expected, and print `shows`."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "HEADRACE_"))}
    environment["JAX_PLATFORMS"] = "cpu"
    if "pip" not in command:
        environment["XDG_CACHE_HOME"] = str(folder / "cache")
    words = list(map(str, command))
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, errors="replace", timeout=1200)
    if bool(done.returncode) != fails or shows not in done.stdout + done.stderr:
        raise RuntimeError(
            f"{' '.join(words)} gave {done.returncode}, and should show {shows!r}:\n{done.stdout}{done.stderr}"
        )


def try_commands(python: Path, folder: Path, every: bool = True) -> None:
    """Runs the demo's program briefly and, with `every`, each subcommand."""
    headrace = python.with_name("headrace")
    shutil.copy(ROOT / "examples" / "char_transformer.py", folder)
    run(folder, headrace, "info", shows=str(python.parents[1].name))
    run(folder, headrace, "run", "char_transformer.py", "--steps", 5, "--length", 5, shows="loss")
    if not every:
        return
    (folder / "save.py").write_text(_SAVE, encoding="utf-8")
    run(folder, headrace, "profile", "-o", "report.html", "save.py", shows="report.html")
    run(folder, headrace, "debug", "save.py", shows="[2. 2. 2. 2.]")
    run(folder, headrace, "inspect", "model", shows="serving_default")
    run(folder, headrace, "build", "model", "model", "-o", "standalone")
    run(folder, headrace, "build", "wrappers", "--allow", "Relu", "--language", "c++", shows="Relu")
    if sys.platform == "linux":
        run(folder, headrace, "build", "c-api")
        run(folder, headrace, "build", "op", ROOT / "examples" / "custom_op_c" / "soft_shrink.c")
        run(folder, headrace, "build", "wrappers", "soft_shrink.so", shows="def soft_shrink(")


def _environment(base: str, folder: Path, *requirements: object) -> Path:
    """Makes a virtual environment in place of the last one, and returns its Python."""
    run(folder, base, "-m", "venv", "--clear", "environment")
    python = folder / "environment" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    run(folder, python, "-m", "pip", "install", "--no-compile", *requirements)
    return python


def _sizes(python: Path) -> str:
    (packages,) = python.parents[1].glob("[Ll]ib/**/site-packages")
    own, everything = (
        sum(x.stat().st_size for top in tops for x in (top, *top.rglob("*"))) / 1e6
        for tops in (
            packages.glob("headrace*"),
            [x for x in packages.iterdir() if not x.name.startswith(("pip", "setuptools"))],
        )
    )
    return f"{own:.1f} MB, or {everything:.0f} MB with its dependencies, before bytecode"


def _lowest() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [re.sub(r">=([^,]*).*", r"==\1", requirement) for requirement in project["dependencies"]]


def _try_extras(base: str, wheel: Path, folder: Path) -> None:
    for extra, (code, word) in _EXTRAS.items():
        python, program = _environment(base, folder, wheel), ("-c", f"import headrace as tf; {code}")
        run(folder, python, *program, shows=f"pip install 'headrace[{extra}]'", fails=True)
        run(folder, python, "-m", "pip", "install", "--no-compile", f"{wheel}[{extra}]")
        run(folder, python, *program, shows=word)
        print(f"the {extra} extra is named when it is missing, installs alone, and runs")
    python = _environment(base, folder, wheel, "uv")
    for extra in _RESOLVED_ONLY:  # pip would download all that it resolves.
        run(folder, python, "-m", "uv", "pip", "install", "--dry-run", f"{wheel}[{extra}]", shows="jaxlib")
        print(f"the {extra} extra resolves")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=_USUAL, metavar="PYTHON", help=f"default: {' '.join(_USUAL)}")
    names = parser.parse_args().pythons
    pythons = [os.path.abspath(shutil.which(name) or name) for name in names]
    for name, python in zip(names, pythons):
        if not os.path.isfile(python) or subprocess.run([python, "-V"], capture_output=True).returncode:
            parser.error(f"cannot run {name}. Put it on PATH, or name the interpreters to use.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run(folder, _environment(pythons[0], folder, "build"), "-m", "build", "--outdir", "dist", ROOT)
        (wheel,) = folder.glob("dist/*.whl")
        print(*(f"{x.name}: {x.stat().st_size / 1e6:.1f} MB" for x in sorted(folder.glob("dist/*"))), sep="\n")
        for name, base in zip(names, pythons):
            python = _environment(base, folder, wheel)
            sizes = _sizes(python)
            try_commands(python, folder)
            print(f"{name}, from the wheel: the demo and each command run; {sizes}")
            try_commands(_environment(base, folder, f"git+{ROOT.as_uri()}"), folder, every=False)
            print(f"{name}, from the git URL: the demo runs")
        _try_extras(pythons[0], wheel, folder)
        try_commands(_environment(pythons[0], folder, wheel, *_lowest()), folder)
        print(f"the demo and each command run with {' '.join(_lowest())}")


if __name__ == "__main__":
    main()
