"""Warn in the first seconds of long work on a model that has to be called.

Each job has a `Forecast`, which extrapolates its progress. The wrapper that calls a black box tells
the forecast why, so work on an imported model never warns.
"""

import sys
import time
import warnings
from contextvars import ContextVar
from types import FrameType

from whyfast.errors import SlowPathWarning

LONG_SECONDS = 60.0
"""Work that is expected to take longer is warned of."""

OBSERVED_SECONDS = 1.5
"""How long progress is measured before it is extrapolated."""

_MAX_GUESSED_SHARE = 0.75
_MODEL_ADVICE = (
    "the model is called rather than read. {} To shorten it, pass a model that whyfast reads "
    "(docs/models.md lists them), fewer rows, a smaller background or a lower budget."
)
_STEP_ADVICE = (
    "of the model's preprocessing. {} To shorten it, pass fewer rows or a smaller background, or "
    "join those columns with groups."
)


class Forecast:
    """The expected duration of a job of `total` units. Entering it makes it the current one.

    Args:
        title: The job's name.
        total: Its units of work.
        parts: The job consists of this many jobs of equal size, so the first of them can warn.
    """

    __slots__ = (
        "_done",
        "_first",
        "_has_warned",
        "_outer",
        "_parts",
        "_reason",
        "_rows",
        "_started",
        "_title",
        "_token",
        "_total",
        "_typical_rows",
    )

    def __init__(self, title: str, total: float, parts: int = 1) -> None:
        self._title, self._total = title, total
        self._typical_rows, self._parts = 0, parts
        self._reason, self._rows, self._done, self._has_warned = "", 0, 0.0, False
        self._started = time.monotonic()
        self._first: tuple[float, float] | None = None
        self._outer: Forecast = _current.get() or self

    def __enter__(self) -> "Forecast":
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def advance(self, units: float) -> None:
        """Record finished work, and warn if the whole will take long."""
        self._done += units
        if not self._reason or self._outer._has_warned or self._done >= self._total:
            return
        repeats = 1 if self._outer is self else self._outer._parts
        seconds = self._expected_seconds()
        if seconds * repeats > LONG_SECONDS:
            self._outer._has_warned = True
            duration = format_duration(seconds * repeats)
            _warn(f"{self._title} will take about {duration}, because {self._reason}")

    def _expected_seconds(self) -> float:
        """Extrapolate the rate since the first progress, which leaves out a model's warm-up."""
        now, share = time.monotonic(), self._done / self._total
        if self._typical_rows:
            share = max(share, min(self._rows / self._typical_rows, _MAX_GUESSED_SHARE))
        elapsed = now - self._started
        if self._first is None:
            self._first = (now, share) if share else None
            return elapsed
        observed, gained = now - self._first[0], share - self._first[1]
        if observed < OBSERVED_SECONDS or gained <= 0:
            return elapsed
        return elapsed + (1 - share) * observed / gained


_current: ContextVar[Forecast | None] = ContextVar("whyfast_forecast", default=None)


def record_model_call(reason: str, rows: int, *, is_step: bool = False) -> None:
    """Tell the current job that a model, or a step of it, is called, and why, as a sentence."""
    if (forecast := _current.get()) is not None:
        forecast._reason = (_STEP_ADVICE if is_step else _MODEL_ADVICE).format(reason)
        forecast._rows += rows


def expect_model_rows(rows: int) -> None:
    """Tell the current job of about this many more rows for the model to predict.

    Work that reports progress only as it ends is forecast from the rows predicted until then.
    """
    if (forecast := _current.get()) is not None:
        forecast._typical_rows += rows


def forecast_from_progress() -> None:
    """Tell the current job that the expected rows are done, and its progress now sets the pace."""
    if (forecast := _current.get()) is not None:
        forecast._typical_rows, forecast._first = 0, None


def warn_of_failed_import(reason: str) -> None:
    """Warn at once, whatever the time, that a model which should have been read is called."""
    _warn(
        f"{reason} So the model is called rather than read, which is right but much slower. Check "
        "that its library's version is supported, and that nothing has changed its predictions."
    )


def _warn(message: str) -> None:
    """Issue a `SlowPathWarning` at the user's line that called whyfast."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("whyfast."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SlowPathWarning, stacklevel=level)


def format_duration(seconds: float) -> str:
    """Round to a unit of which there are at least two."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
