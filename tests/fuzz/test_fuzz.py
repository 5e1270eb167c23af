"""A short run of every target, and proof that the fuzzer sees each kind of finding."""

import os
import random
import signal

import pytest

from tests.fuzz import running

SLOW = ["compiler", "dtypes"]


@pytest.mark.parametrize(("names", "count"), [([x for x in running.TARGETS if x not in SLOW], 30), (SLOW, 8)])
def test_nothing_is_found(names, count, capsys):
    assert running.fuzz(names, 0, count, seconds=600) == []
    assert capsys.readouterr().out.count(f"seeds 0 to {count - 1}:") == len(names)


def flawed():
    """A target whose first four seeds each fail in another way."""

    def loop():
        signal.setitimer(signal.ITIMER_PROF, 0.05)
        while True:
            pass

    flaws = [lambda: os._exit(9), loop, lambda: bytearray(running.ADDRESS_SPACE), lambda: {}["key"], lambda: None]
    by_state = {random.Random(seed).random(): flaw for seed, flaw in enumerate(flaws)}
    return lambda chance: by_state[chance.random()]()


def test_each_kind_of_finding_is_reported(monkeypatch):
    monkeypatch.setitem(running.TARGETS, "flawed", "test_fuzz")
    findings = running.fuzz(["flawed"], 0, 5, seconds=600)
    assert [line.split()[3] for line in findings] == ["crash", "Hang", "MemoryError", "KeyError"]
