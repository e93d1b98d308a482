"""Each column's distribution in the two tables, on shared bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._tables import Column, Table

_BINS = 10
_SAMPLE_ROWS, _SAMPLE_CELLS = 2048, 2**21
"""The cuts are quantiles of so many evenly spaced rows of each table. All rows are counted."""

_RARE = 0.005
"""Rarer levels, such as whole texts, get no bin: their shares differ by chance alone."""

_MIN_SHARE = 1e-4
"""What an empty bin counts as in the population stability index."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Distribution:
    """A column's weighted histogram in X and in the reference.

    Attributes:
        column: The column.
        bins: A label for each bin: about ten quantile ranges, or the most common levels and
            "(other)". The last is "missing", if any value is.
        shares: The share of X in each.
        reference_shares: The share of the reference.
        mean: The mean of the values that are present in X; NaN for a category.
        reference_mean: The same in the reference.
    """

    column: Column
    bins: list[str]
    shares: Floats
    reference_shares: Floats
    mean: float
    reference_mean: float

    @property
    def psi(self) -> float:
        """The population stability index, Σ (a − b) ln(a / b) over the bins' two shares."""
        a, b = (np.maximum(shares, _MIN_SHARE) for shares in (self.shares, self.reference_shares))
        return float((a - b) @ np.log(a / b))

    @property
    def summary(self) -> str:
        """The change in words: of the mean, or of the share of a level or of missing values."""
        if self.bins == ["(other)"]:
            return "no value is common"
        changes = np.abs(self.shares - self.reference_shares)
        if not changes.any() and not abs(self.mean - self.reference_mean) > 0:
            return "unchanged"
        i = int(changes.round(12).argmax())
        means = [self.reference_mean, self.mean]
        if self.column.is_categorical or self.bins[i] == "missing" or not np.isfinite(means).all():
            return f"{self.bins[i]}: {self.reference_shares[i]:.1%} → {self.shares[i]:.1%}"
        if self.column.kind == "date":
            return "mean " + " → ".join(self.column.text(mean)[:10] for mean in means)
        return "mean " + " → ".join(f"{x:,.0f}" if abs(x) >= 1e4 else f"{x:.4g}" for x in means)

    def __repr__(self) -> str:
        return f"Distribution of {self.column.name}: {self.summary}, PSI {self.psi:.2g}"


class Histograms:
    """Counts the rows of X and of the reference, in any number of chunks.

    The bins follow `tables`, whose codes all chunks must share.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        self._columns = tables[0].schema.columns
        size = max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(self._columns)), 64)
        spaced = (np.linspace(0, len(x) - 1, min(len(x), size)).astype(np.intp) for x in tables)
        sample = np.vstack([x.matrix(rows) for x, rows in zip(tables, spaced, strict=True)])
        ordered = np.sort(sample.T.copy(), axis=1)
        self._cuts = [_cuts(*each) for each in zip(self._columns, ordered, strict=True)]
        self._weights = [np.zeros((2, len(cuts) + 2)) for cuts in self._cuts]
        self._sums = np.zeros((len(self._columns), 2))

    def add(self, side: int, table: Table, weights: Floats, job: _core.Job) -> None:
        """Count rows of X (0) or of the reference (1). All weights of a side sum to 1."""
        counted = _core.review.histograms(table.source(), self._cuts, weights, job)
        for j, (by_bin, total) in enumerate(counted):
            self._weights[j][side] += by_bin
            self._sums[j, side] += total

    def distributions(self) -> dict[str, Distribution]:
        each = zip(self._columns, self._cuts, self._weights, self._sums, strict=True)
        return {column.name: _distribution(column, *counted) for column, *counted in each}


def _cuts(column: Column, ordered: Floats) -> Floats:
    """Return the upper ends of the bins. Beyond the last are levels that only later chunks have."""
    if column.is_categorical:
        return np.arange(float(len(column.levels) if column.kind == "category" else 2))
    present = ordered[np.isfinite(ordered)]
    distinct = present[np.flatnonzero(present[1:] != present[:-1])]
    if len(distinct) < _BINS:
        return distinct
    cuts = np.unique(present[np.arange(1, _BINS) * len(present) // _BINS])
    return np.union1d(cuts[cuts < present[-1]], distinct[-1:] if cuts[-1] == present[-1] else [])


def _distribution(column: Column, cuts: Floats, weights: Floats, sums: Floats) -> Distribution:
    present, missing = weights[:, :-1], weights[:, -1:]
    with np.errstate(invalid="ignore"):
        means = sums / present.sum(axis=1)
    if column.is_categorical:
        kept = _common_levels(present[:, :-1])
        other = np.delete(present, kept, axis=1).sum(axis=1, keepdims=True)
        labels, present = (
            [*map(column.text, cuts[kept]), "(other)"],
            np.hstack([present[:, kept], other]),
        )
        means *= np.nan if column.kind == "category" else 1
    else:
        ends = [*map(column.text, cuts.tolist())]
        between = [f"({low}, {high}]" for low, high in pairwise(ends)]
        labels = [f"≤ {ends[0]}", *between, f"> {ends[-1]}"] if ends else ["present"]
    shares = np.hstack([present, missing])
    is_used = shares.any(axis=0)
    return Distribution(
        column=column,
        bins=[label for label, used in zip([*labels, "missing"], is_used, strict=True) if used],
        shares=shares[0, is_used],
        reference_shares=shares[1, is_used],
        mean=float(means[0]),
        reference_mean=float(means[1]),
    )


def _common_levels(weights: Floats) -> Integers:
    """Return the codes of the levels that are most common in either table, in order."""
    shares = weights.max(axis=0)
    return np.sort(np.argsort(-shares, kind="stable")[: min(_BINS, (shares >= _RARE).sum())])
