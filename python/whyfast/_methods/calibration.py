"""Actual against predicted outcomes: in bins of rows, and along the ranking by prediction."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whyfast._base.typing import Floats, Integers


class Bins(NamedTuple):
    """Weighted means for each bin of rows, per unit of exposure.

    Attributes:
        shares: Each bin's share of the weight times the exposure.
        predicted_errors: The standard errors of `predicted`, from the choice of rows.
        bias_errors: The standard errors of `actual - predicted`.
    """

    rows: Integers
    shares: Floats
    predicted: Floats
    predicted_errors: Floats
    actual: Floats
    bias_errors: Floats


@dataclass(frozen=True)
class Predictions:
    """One output for n rows. All arrays are (n,).

    Attributes:
        predicted: The outputs, with any exposure.
        weights: The rows' weights, all positive.
        exposure: What a prediction is proportional to; 1 without an offset.
        actual: The true outcomes; NaN if they are unknown.
        variances: The variance of each outcome, if the model is right.
    """

    predicted: Floats
    weights: Floats
    exposure: Floats
    actual: Floats
    variances: Floats

    def in_bins(self, codes: Integers) -> Bins:
        """Average the rows of each code, from 0 to the greatest. Each must occur."""

        def total(values: Floats, power: int = 1) -> Floats:
            return np.asarray(np.bincount(codes, self.weights**power * values), np.float64)

        sizes = total(self.exposure)
        predicted = total(self.predicted) / sizes
        spread = total((self.predicted - predicted[codes] * self.exposure) ** 2, 2)
        # A bin without any of a rare event has tiny residuals, which say little of its variance.
        noise = np.maximum(total((self.actual - self.predicted) ** 2, 2), total(self.variances, 2))
        return Bins(
            rows=np.bincount(codes),
            shares=sizes / sizes.sum(),
            predicted=predicted,
            predicted_errors=np.sqrt(spread) / sizes,
            actual=total(self.actual) / sizes,
            bias_errors=np.sqrt(noise) / sizes,
        )

    def overall(self) -> Bins:
        """Average all rows, as one bin."""
        return self.in_bins(np.zeros(len(self.predicted), np.intp))

    def by_prediction(self, count: int) -> Bins:
        """Average up to `count` bins of equal share, the lowest predictions first."""
        ranks = self._ranks()
        sizes = np.bincount(ranks, self.weights * self.exposure)
        middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
        bins = np.minimum((middles * count).astype(np.intp), count - 1)
        return self.in_bins(np.unique(bins, return_inverse=True)[1][ranks])

    def gains(self) -> tuple[Floats, Floats]:
        """Return the cumulative shares of rows and of outcomes, the highest predictions first."""
        ranks = self._ranks()
        rows, outcomes = (
            np.append(0.0, np.bincount(ranks, self.weights * values)[::-1].cumsum())
            for values in (self.exposure, self.actual)
        )
        return rows / rows[-1], outcomes / outcomes[-1]

    def auc_error(self) -> float:
        """Return the standard error of the AUC, for outcomes of 0 and 1 (DeLong et al. 1988)."""
        ranks, variance = self._ranks(), 0.0
        sides = [self.weights * (self.actual == outcome) for outcome in (0, 1)]
        for side, other in (sides, sides[::-1]):
            side, by_rank = side / side.sum(), np.bincount(ranks, other / other.sum())
            below = (by_rank.cumsum() - by_rank / 2)[ranks]
            variance += side**2 @ (below - side @ below) ** 2
        return float(np.sqrt(variance))

    def _ranks(self) -> Integers:
        """Rank the predicted rates. Those that differ only by an exposure's rounding are tied."""
        rates = self.predicted / self.exposure
        distinct, positions = np.unique(rates, return_inverse=True)
        rounding = 0.0 if (self.exposure == 1).all() else 1e-6
        is_new = np.diff(distinct) > rounding * np.abs(distinct[1:])
        return np.append(0, is_new.cumsum())[positions]
