"""The thread count and progress bar of one call."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.slow_path import Forecast
from whyfast._base.validation import check_int

QUIET_SECONDS = 2.0
_BLAS_BYTES = 33 << 20


@contextmanager
def open_job(
    title: str, total: float, *, threads: int | None, progress: bool | None, **expected: int
) -> Iterator[_core.Job]:
    """Open a job for the Rust core, which reports up to `total` units of progress.

    With `progress=None`, a bar appears after two seconds in a terminal or a notebook. True shows
    it at once and anywhere, False never. `expected` has further arguments of `Forecast`.
    """
    threads = None if threads is None else check_int("threads", threads, 1, 1024)
    _start_blas()
    with Forecast(title, total, **expected) as forecast:
        if not (_is_interactive() if progress is None else progress):
            yield _core.Job(threads, forecast.advance)
            return
        bar = _DelayedBar(title, total, delay=0.0 if progress else QUIET_SECONDS)

        def advance(units: float) -> None:
            forecast.advance(units)
            bar.advance(units)

        try:
            yield _core.Job(threads, advance)
        finally:
            bar.close()


@cache
def _start_blas() -> None:
    """Have NumPy's OpenBLAS map its buffer now, or raise `MemoryError`.

    It does so on first use, and ends the process if a cap on memory leaves no room by then.
    """
    np.empty(_BLAS_BYTES, np.uint8)
    np.linalg.inv(np.eye(2))


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _DelayedBar:
    def __init__(self, title: str, total: float, delay: float) -> None:
        self._title = title
        self._total = total
        self._show_at = time.monotonic() + delay
        self._done = 0.0
        self._tqdm: Any = None

    def advance(self, units: float) -> None:
        self._done = min(self._done + units, self._total)
        if self._tqdm is not None:
            self._tqdm.update(self._done - self._tqdm.n)
        elif time.monotonic() >= self._show_at:
            from tqdm import tqdm

            self._tqdm = tqdm(
                desc=self._title,
                total=self._total,
                initial=self._done,
                leave=False,
                bar_format="{l_bar}{bar}| {remaining} left",
            )

    def close(self) -> None:
        if self._tqdm is not None:
            self._tqdm.close()
