"""Rewrites the table in docs/performance.md, and docs/speed.svg, from the JSON that run.py wrote.

python report.py results.json
"""

from __future__ import annotations

import ctypes
import json
import math
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import frameworks
import models

from headrace._src.backends.cpu import jit
from headrace._src.backends.cpu.builder import F32, Builder
from headrace._src.backends.cpu.target import host
from headrace._src.base.config import settings
from headrace._src.prims import contractions

DOCS = Path(__file__).parents[1] / "docs"
PEERS = ("tf", "tf-xla", "tflite", "jax", "torch")


def peak_gflops() -> float:
    """The best of many runs of nothing but independent vector FMAs, on every core."""
    b, lanes, chains, passes = Builder(), host().vector_bytes // 4, 12, 2_000_000
    x = b.load(b.scratch, F32, lanes)
    totals = b.loop(b.begin, b.end, lambda _, *sums: [b.fma(x, x, s) for s in sums], [x + i for i in range(chains)])
    b.store(b.scratch, sum(totals[1:], totals[0]))
    with jit.batch(host()) as load:
        library = load(b.finish(), lambda: (b.finish(), None))
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)(
        library.address("kernel")
    )
    threads, best = host().threads, math.inf
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(200):
            start = time.perf_counter()
            list(pool.map(lambda _: kernel(None, 0, passes, ctypes.create_string_buffer(64)), range(threads)))
            best = min(best, time.perf_counter() - start)
    return 2 * lanes * chains * passes * threads / best / 1e9


def direct_gflop(name: str) -> float:
    """The arithmetic of one step's products and convolutions, counted as the interpreter does them."""
    step = frameworks.FRAMEWORKS["headrace"](models.WORKLOADS[name]())
    with (
        mock.patch.object(settings, "tier", "interpreter"),
        mock.patch.object(contractions, "as_matmul", wraps=contractions.as_matmul) as products,
    ):
        step()
    return sum(2 * math.prod(contractions.label_sizes(*call.args).values()) for call in products.call_args_list) / 1e9


def ratio(row: dict[str, Any]) -> tuple[float, str]:
    best, peer = min((row[peer]["step_ms"], peer) for peer in PEERS if "step_ms" in row.get(peer, {}))
    return best / row["headrace"]["step_ms"], peer


def table(results: dict[str, Any]) -> str:
    peak, columns = peak_gflops(), list(next(iter(results.values())))
    lines = [["workload", *columns, "times the fastest", "share of peak"], ["---"] + ["---:"] * (len(columns) + 2)]
    for name, row in results.items():
        cells = [f"{row[x]['step_ms']:.3g}" if "step_ms" in row[x] else row[x]["error"] for x in columns]
        share = direct_gflop(name) / row["headrace"]["step_ms"] * 1e3 / peak
        lines.append([name, *cells, "**{:.2f}** ({})".format(*ratio(row)), f"{share:.0%}" if share > 0.05 else ""])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\nThe measured FMA peak is {peak:.0f} GFLOP/s.\n"


def chart(results: dict[str, Any]) -> str:
    ratios = {name: ratio(row) for name, row in results.items()}
    left, scale, height = 150, 400 / max(value for value, _ in ratios.values()), 24 * len(ratios) + 44
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append('<text x="8" y="20" font-weight="bold">Times faster than the fastest other framework</text>')
    for at, (name, (value, peer)) in enumerate(ratios.items()):
        top, colour = 34 + 24 * at, "#2a7ab0" if value >= 1 else "#b0622a"
        parts.append(f'<text x="{left - 8}" y="{top + 13}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{top}" width="{value * scale:.0f}" height="17" fill="{colour}"/>')
        parts.append(f'<text x="{left + max(value, 1) * scale + 6:.0f}" y="{top + 13}">{value:.2f} ({peer})</text>')
    parts.append(f'<path d="M{left + scale:.0f} 30V{height - 8}" stroke="black" stroke-dasharray="3"/>')
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{height}" {font}>'
    return "\n".join([head, *parts, "</svg>\n"])


if __name__ == "__main__":
    figures = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    page = DOCS / "performance.md"
    between = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
    page.write_text(between.sub(table(figures), page.read_text(encoding="utf-8")), encoding="utf-8")
    (DOCS / "speed.svg").write_text(chart(figures), encoding="utf-8")
