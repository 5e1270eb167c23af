"""Runs targets in a child process, and starts another after the seed that kills one.

A target is a function that makes its seed files in the current folder and returns `attempt(chance)`. An attempt
passes by returning, or by raising Refused; anything else that it raises is a finding.
"""

import collections
import contextlib
import faulthandler
import importlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

TARGETS = {
    **dict.fromkeys(["bundle", "objects", "records", "events", "positions"], "stores"),
    **dict.fromkeys(["examples", "tensors", "csv", "wav", "images"], "values"),
    **dict.fromkeys(["graphs", "nodes", "models", "tflite"], "models"),
    **dict.fromkeys(["compiler", "dtypes", "extremes"], "tiers"),
}
SECONDS = 10  # Of processor time, for one attempt.
BLOCKED_SECONDS = 120
ADDRESS_SPACE = 3 << 30
RESIDENT = 1 << 30  # No input here is over a few megabytes.


class Refused(Exception):
    """The input was turned down in the documented way."""


class Hang(BaseException):
    pass


@contextlib.contextmanager
def refusing(*kinds, naming="", may_exhaust=False):
    """What is inside may raise one of `kinds`, if the message has `naming` in it."""
    import headrace as tf

    try:
        yield
    except kinds as error:
        exhausted = isinstance(error, tf.errors.ResourceExhaustedError) and not may_exhaust
        if exhausted or isinstance(error, tf.errors.InternalError):
            raise
        if naming not in str(error):
            raise AssertionError(f"{type(error).__name__} without {naming!r}: {error}") from error
        raise Refused from error


@contextlib.contextmanager
def may_take_long():
    """For running a damaged model, which is still a program, and may loop for ever or ask for any size."""
    left, _ = signal.setitimer(signal.ITIMER_PROF, 0.3)
    try:
        yield
    except Hang:
        raise Refused from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, left)


def _describe(error):
    """A finding's kind, by which repeats are told apart, and its message."""
    cause = error.__cause__ if type(error) is AssertionError and error.__cause__ else error
    frames = traceback.extract_tb(cause.__traceback__)
    frame = next((x for x in reversed(frames) if f"headrace{os.sep}_src" in x.filename), frames[-1])
    place = f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
    case = f"{error.case}: " if hasattr(error, "case") else ""
    kind = f"{type(error).__name__} at {place}"
    message = " ".join(str(error).split())[:240]
    return (f"{kind} in {case[:-2]}", message) if case and isinstance(error, AssertionError) else (kind, case + message)


def _child(descriptor, modules, first, start, count, seconds):
    import resource

    def hang(*_):
        raise Hang

    def tell(*event):
        os.write(descriptor, json.dumps(event).encode() + b"\n")

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, hang)
    warnings.simplefilter("ignore")
    faulthandler.enable()
    for name, left in zip(modules, [seconds[0]] + [seconds[1]] * len(modules)):
        os.chdir(tempfile.mkdtemp())
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 120, resource.RLIM_INFINITY))
        attempt = getattr(importlib.import_module(f"tests.fuzz.{modules[name]}"), name)()
        end, seed = time.process_time() + left, start - 1
        for seed in range(start, first + count):
            tell(name, seed, "began", end - time.process_time())
            # Native code never sees the timer's signal, and a blocked process uses no time.
            resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 2 * SECONDS, resource.RLIM_INFINITY))
            faulthandler.dump_traceback_later(BLOCKED_SECONDS, exit=True)
            try:
                signal.setitimer(signal.ITIMER_PROF, SECONDS)
                try:
                    attempt(random.Random(seed))
                finally:
                    signal.setitimer(signal.ITIMER_PROF, 0)
                outcome = ["accepted"]
            except Refused:
                outcome = ["refused"]
            except (Exception, Hang) as error:
                outcome = ["found", *_describe(error)]
                if count == 1:
                    traceback.print_exc()
            if peak() > RESIDENT:
                allowed = outcome[0] == "found" or getattr(attempt, "runs_programs", False)
                tell(name, seed, *(outcome if allowed else ["found", "huge allocation", f"{peak() >> 20} MB"]))
                os._exit(0)  # The peak never falls, so the next seed needs a new process.
            tell(name, seed, *outcome)
            if time.process_time() > end:
                break
        faulthandler.cancel_dump_traceback_later()
        tell(name, seed, "finished")
        start = first


def fuzz(names, first, count, seconds):
    """Prints each new kind of finding and each target's totals, and returns the findings."""
    names, start, left, findings, totals = list(names), first, seconds, {}, collections.Counter()

    def found(name, seed, kind, message):
        if (name, kind) not in findings:
            findings[name, kind] = f"{name} --seed {seed}: {kind}: {message}"
            print(findings[name, kind], flush=True)

    while names:
        with tempfile.TemporaryDirectory() as scratch:
            reading, writing = os.pipe()
            arguments = json.dumps(
                [writing, {name: TARGETS[name] for name in names}, first, start, count, [left, seconds]]
            )
            environment = {
                **os.environ, "TMPDIR": scratch, "XDG_CACHE_HOME": scratch, "OPENBLAS_NUM_THREADS": "1",
                "MALLOC_ARENA_MAX": "2", "PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONHASHSEED": "0",
            }  # fmt: skip
            command = [sys.executable, "-m", __name__, arguments]
            with subprocess.Popen(command, env=environment, pass_fds=[writing]) as child, open(reading) as events:
                os.close(writing)
                outcome = None
                for name, seed, outcome, *details in map(json.loads, events):
                    start = seed + 1
                    if outcome == "began":
                        (left,) = details
                    elif outcome == "finished":
                        counts = ", ".join(f"{totals[x]} {x}" for x in ("accepted", "refused", "found"))
                        print(f"{name}: seeds {first} to {seed}: {counts}", flush=True)
                        names, start, left, totals = names[1:], first, seconds, collections.Counter()
                    else:
                        totals[outcome] += 1
                        if outcome == "found":
                            found(name, seed, *details)
        if outcome == "began":
            totals["found"] += 1
            found(name, seed, f"crash or hang of seed {seed}", f"the process ended with status {child.returncode}")
        elif child.returncode:
            raise RuntimeError(f"The fuzzer itself failed, with status {child.returncode}.")
    return list(findings.values())


if __name__ == "__main__":
    from tests.fuzz import running  # The targets raise that module's classes, not this copy's.

    running._child(*json.loads(sys.argv[1]))
