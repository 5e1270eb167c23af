"""Whatever happens to the kernel cache, the worst that follows is compiling again."""

import dataclasses
import os
import signal
import subprocess
import sys
import weakref

import pytest

from headrace._src.backends.cpu import disk_cache, jit
from headrace._src.backends.cpu.builder import Builder
from headrace._src.backends.cpu.target import host
from tests.compiler.test_backend import COUNT_COMPILES, run_python


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "headrace" / "kernels"


@pytest.fixture
def compiles(home, monkeypatch):
    """Loads a kernel as a new process would, and says whether that meant compiling it."""

    def load(target=None):
        written = []
        monkeypatch.setattr(jit, "_loaded", weakref.WeakValueDictionary())
        with jit.batch(target or host()) as loader:
            library = loader("nothing", lambda: (written.append(1), (Builder().finish(), [1, 2]))[1])
        assert library.address("kernel") and library.facts == [1, 2]
        return bool(written)

    return load


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:40], lambda x: x + b"\0", lambda x: x[:-1] + b"\xff"])
def test_a_damaged_entry_is_replaced(damage, home, compiles):
    assert [compiles(), compiles()] == [True, False]
    (entry,) = home.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_or_a_folder_in_its_place_is_not_used(home):
    disk_cache.write("first", b"code")
    (home / "first").rename(home / "second")
    (home / "first").mkdir()
    disk_cache.write("first", b"code")
    assert disk_cache.read("first") is disk_cache.read("second") is None
    assert sorted(os.listdir(home)) == ["first", "second"]


def test_another_processor_or_version_has_its_own_entries(compiles, monkeypatch):
    other = dataclasses.replace(host(), features="")
    assert [compiles(), compiles(other), compiles(other), compiles()] == [True, True, False, False]
    monkeypatch.setattr(jit, "_version", lambda: "the next")
    assert compiles()


def test_only_what_no_one_else_can_write_is_used(home, compiles, monkeypatch):
    compiles()
    (entry,) = home.iterdir()
    assert not (home.stat().st_mode | entry.stat().st_mode) & 0o077
    entry.chmod(0o666)
    assert [compiles(), compiles()] == [True, False]
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
        assert compiles()
    home.chmod(0o777)
    assert compiles()
    entry.unlink()
    assert compiles() and not os.listdir(home)


def test_the_folder_stays_bounded_and_loses_its_oldest(home, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 20 * 4096)
    for number in range(1025):
        key = f"{number % 256:02x}{number}"
        disk_cache.write(key, b"small")
        os.utime(home / key, (number, number))
    assert sorted(int(name[2:]) for name in os.listdir(home)) == list(range(1004, 1025))


def test_a_folder_that_cannot_be_made_or_written_costs_only_time(home, compiles, monkeypatch, tmp_path):
    home.parent.write_text("A file is in the way.")
    assert [compiles(), compiles()] == [True, True]
    home.parent.unlink()
    compiles()
    home.chmod(0o500)
    assert not compiles()
    home.chmod(0o700)
    monkeypatch.chdir(home)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # As it does for a user with no home.
    assert compiles() and len(os.listdir(home)) == 1


def test_a_full_disk_leaves_no_partial_entry(home):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))" + COUNT_COMPILES
    assert run_python(limited, PYTHONDONTWRITEBYTECODE="1").stdout.split() == ["200.0", "2"]
    assert not os.listdir(home)


def test_a_kill_in_the_middle_of_a_write_does_no_harm(home):
    dying = "import os, headrace; os.replace = lambda *_: os.kill(os.getpid(), 9)" + COUNT_COMPILES
    assert run_python(dying).returncode == -signal.SIGKILL
    assert [path.suffix for path in home.iterdir()] == [".partial"]
    assert run_python(COUNT_COMPILES).stdout.split() == ["200.0", "2"]


def test_processes_that_write_read_and_trim_at_once_never_see_half_an_entry(home):
    code = """import runpy, sys
cache, found = runpy.run_path(sys.argv[1]), 0
for number in range(600):
    key = f"{number % 7:02x}"
    contents = key.encode() * 20000
    cache["write"](key, contents)
    read = cache["read"](key)
    assert read in (None, contents)
    found += read is not None
    if number % 50 == 0:
        cache["trim"](cache["folder"](), 100000)
assert found
"""
    running = [subprocess.Popen([sys.executable, "-c", code, disk_cache.__file__]) for _ in range(3)]
    assert [process.wait(60) for process in running] == [0, 0, 0]
    assert all(disk_cache.read(name) == name.encode() * 20000 for name in os.listdir(home))
