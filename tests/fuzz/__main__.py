"""Fuzzes the parsers and the compiler, in child processes under a cap on time and memory.

    python -m tests.fuzz [TARGET...] [--seconds N] [--seed FIRST] [--count N]

One seed always gives a target the same input. `TARGET --seed N --count 1` shows a finding's traceback.
"""

import argparse
import random
import sys

from tests.fuzz.running import TARGETS, fuzz

parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__.partition("\n")[0])
parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)}; by default all")
parser.add_argument("--seconds", type=float, default=10, help="processor time for each target")
parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first seed; by default a fresh one")
parser.add_argument("--count", type=int, default=10**9, help="the most seeds for each target")
options = parser.parse_args()
if unknown := set(options.targets) - set(TARGETS):
    parser.error(f"there is no target {unknown.pop()!r}")
sys.exit(bool(fuzz(options.targets or list(TARGETS), options.seed, options.count, options.seconds)))
