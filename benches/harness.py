"""Timing whyfast beside its peers: agreement first, then the ratio to the fastest.

A suite is a module of this package. Its docstring heads its section of the report, and each of its
`bench_*` functions yields `Line`s.
"""

import ctypes
import gc
import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], Any]

REPEAT_SECONDS = 0.6
"""Short calls are repeated for this long, and the best time counts."""


@dataclass(frozen=True)
class Line:
    """One row of the report. `work` names it, and is unique in its suite."""

    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool = True
    memory: str = ""


@dataclass(frozen=True)
class Timing:
    """A call's best time, its result, and its peak memory beyond what was in use before."""

    seconds: float
    result: Any
    megabytes: float


@dataclass(frozen=True)
class Scaled:
    """A peer's call on a share of the rows, for a peer whose time is proportional to them."""

    call: Call
    share: float


def measure(call: Call, check: Callable[[Any], None] = lambda _: None) -> Timing:
    """Run a call, check its result, and then repeat it if it is short."""
    before = _reset_peak()
    first, result = _timed(call)
    megabytes = _status("VmHWM") - before
    check(result)
    times = [first]
    # A first call may pay for imports and caches, which only a long one can shrug off.
    while sum(times[1:]) < REPEAT_SECONDS and first < 5 and len(times) < 200:
        times.append(_timed(call)[0])
    return Timing(min(times), result, megabytes)


def compare(
    work: str,
    ours: Call,
    peers: Mapping[str, Call | Scaled],
    agree: Callable[[Any, Any], None],
    target: float | None = None,
) -> Line:
    """Time whyfast and each peer. `agree(ours, theirs)` raises if their results differ."""
    mine = measure(ours)
    seconds = {}
    for name, peer in peers.items():
        call, share = (peer.call, peer.share) if isinstance(peer, Scaled) else (peer, 1.0)
        label = name if share == 1 else f"{name}, scaled from {100 * share:.2g}% of the rows"
        seconds[label] = measure(call, lambda theirs: agree(mine.result, theirs)).seconds / share
        print(f"    {label}: {duration(seconds[label])}", file=sys.stderr)
    fastest = min(seconds, key=seconds.__getitem__)
    return ratio_line(work, mine, fastest, seconds[fastest], target)


def ratio_line(work: str, ours: Timing, peer: str, seconds: float, target: float | None) -> Line:
    """The line for whyfast's timing against a peer's."""
    ratio = seconds / ours.seconds
    return Line(
        work,
        duration(ours.seconds),
        f"{duration(seconds)} ({peer})",
        times(ratio),
        f"{target:g}×" if target else "",
        met=ratio >= (target or 0),
        memory=f"{ours.megabytes:,.0f} MB",
    )


def limit_line(work: str, value: float, limit: float, unit: str) -> Line:
    """The line for a figure that must stay under a limit."""
    return Line(work, f"{value:,.0f}{unit}", target=f"under {limit:,g}{unit}", met=value < limit)


def close(tolerance: float) -> Callable[[Any, Any], None]:
    """Agreement of a result's values with a peer's first rows, as a share of the largest value."""

    def agree(ours: Any, theirs: Any) -> None:
        expected = np.asarray(theirs)
        found = np.asarray(ours)[: len(expected)]
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(found).max())

    return agree


def duration(seconds: float) -> str:
    """A time to three digits."""
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def times(ratio: float) -> str:
    """A ratio, rounded to what a timing can tell."""
    return f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 0.05 else 2}f}×"


def _timed(call: Call) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def _reset_peak() -> float:
    """Give freed memory back, restart Linux's count of the peak, and return what is in use."""
    gc.collect()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def _status(field: str) -> float:
    if sys.platform != "linux":
        return float("nan")
    found = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[0]) * 1024 / 1e6
