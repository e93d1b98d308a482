"""Test the rules that a search proposes on held-out rows, and keep those that hold.

The k-th rule that is tested gets the share 1 / (k (k + 1)) of the significance level. The shares
sum to 1, and the order of the rules depends on the searched rows alone, so the chance of any false
slice stays below that level wherever the search stops (the weighted Bonferroni correction).
A rule that holds then loses the conditions that the held-out rows do not support.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from whyfast._base.typing import Booleans, Floats
from whyfast._results.rules import Condition, CoreCondition, Rule
from whyfast._tables import Table

_MAX_OVERLAP = 0.5
"""The share of a slice's weight that may lie in the slices before it."""

_NEEDLESS_P_VALUE = 0.05
"""A condition is dropped if the held-out rows that it excludes are not this surely better."""

_PATIENCE = 4
"""The search ends once this many rules in a row have been turned down."""


class Confirmed(NamedTuple):
    """A rule, which of all rows it covers, and its corrected p-value."""

    rule: Rule
    rows: Booleans
    p_value: float


@dataclass(frozen=True)
class Limits:
    max_slices: int
    min_rows: int
    significance: float


def standardized_excesses(losses: Floats, weights: Floats, is_searched: Booleans) -> Floats | None:
    """Return the losses less their mean, in standard deviations; None if they are all the same.

    The few highest are capped first. One huge loss would otherwise steer the search, and inflate a
    slice's variance so much that no test could confirm it. Only searched rows set the scale.
    """
    searched, weights = losses[is_searched], weights[is_searched]
    high = searched[searched > np.median(searched)]
    # Of a rare kind of error, at most half are capped.
    n_capped = min(int(len(searched) ** 0.5 / 4), len(high) // 2)
    cap = np.partition(high, -n_capped - 1)[-n_capped - 1] if len(high) else searched.max()
    capped = np.minimum(losses, cap) / (np.abs(searched).max() or 1.0)
    excesses = capped - np.average(capped[is_searched], weights=weights)
    deviation = np.sqrt(np.average(excesses[is_searched] ** 2, weights=weights))
    is_rounding = deviation <= 1e-12 * np.abs(capped[is_searched]).max()
    return None if is_rounding else excesses / deviation


class Confirmation:
    """Judges one rule after another. `slices` has those that hold."""

    def __init__(
        self,
        table: Table,
        losses: Floats,
        excesses: Floats,
        weights: Floats,
        is_held_out: Booleans,
        limits: Limits,
    ) -> None:
        self.slices: list[Confirmed] = []
        self._table, self._limits, self._losses, self._weights = table, limits, losses, weights
        self._overall_loss = np.average(losses, weights=weights)
        self._held_out = np.flatnonzero(is_held_out)
        self._excesses = excesses
        self._test = _ExcessTest(excesses[self._held_out], weights[self._held_out])
        self._in_slice, self._in_rule = np.zeros((2, len(table)), np.bool_)
        self._tests = self._refusals = 0

    def wants_more(self, conditions: list[CoreCondition]) -> bool:
        """Judge a rule, and return whether the search should go on."""
        rule = Rule.of(self._table.schema, conditions)
        passing = {c: c.passes(self._table.column(c.position)) for c in rule.conditions}
        # A rule must be weak on the rows that it adds to the earlier ones, as it was in the search.
        is_new, covered = ~self._in_rule, _all(passing.values())
        self._in_rule |= covered
        self._tests += 1
        self._refusals += 1
        if (p_value := self._corrected_p_value(covered & is_new)) <= self._limits.significance:
            while (needless := self._needless_condition(passing, is_new)) is not None:
                del passing[needless]
            covered = _all(passing.values())
            if self._is_worth_reporting(covered):
                rule = replace(rule, conditions=tuple(passing))
                self.slices.append(Confirmed(rule, covered, p_value))
                self._in_slice |= covered
                self._refusals = 0
        return len(self.slices) < self._limits.max_slices and self._refusals < _PATIENCE

    def _corrected_p_value(self, covered: Booleans) -> float:
        return self._test.p_value(covered[self._held_out]) * self._tests * (self._tests + 1)

    def _needless_condition(
        self, passing: dict[Condition, Booleans], is_new: Booleans
    ) -> Condition | None:
        """Return the condition that the held-out rows support least, if the rule holds without."""
        if len(passing) == 1:
            return None
        needless, highest = None, _NEEDLESS_P_VALUE
        for condition, passes in passing.items():
            wider = is_new & _all(each for other, each in passing.items() if other != condition)
            rows = self._held_out[wider[self._held_out]]
            p_value = _ExcessTest(self._excesses[rows], self._weights[rows]).p_value(passes[rows])
            if p_value > highest and self._corrected_p_value(wider) <= self._limits.significance:
                needless, highest = condition, p_value
        return needless

    def _is_worth_reporting(self, covered: Booleans) -> bool:
        rows = np.flatnonzero(covered)
        weights = self._weights[rows]
        return bool(
            np.count_nonzero(weights) >= self._limits.min_rows
            and weights @ self._in_slice[rows] <= _MAX_OVERLAP * weights.sum()
            and weights @ self._losses[rows] > self._overall_loss * weights.sum()
        )


def _all(masks: Iterable[Booleans]) -> Booleans:
    return reduce(operator.and_, masks)


class _ExcessTest:
    """The one-sided t-test that some rows have a higher weighted mean than the others.

    It takes the larger of two variances. Welch's is too small for a few rows that happen to agree,
    and the pooled one for rows that vary more than the others.
    """

    def __init__(self, values: Floats, weights: Floats) -> None:
        centred, squared = values - np.average(values, weights=weights), weights**2
        self._variance = np.average(centred**2, weights=weights)
        self._terms = np.array(
            [weights, weights * centred, squared, squared * centred, squared * centred**2]
        )
        self._totals = self._terms.sum(axis=1)

    def p_value(self, is_inside: Booleans) -> float:
        if not 1 < np.count_nonzero(is_inside) < len(is_inside) - 1:
            return 1.0
        inside = self._terms @ is_inside.astype(np.float64)
        weight, total, squared, linear, quadratic = np.array([inside, self._totals - inside]).T
        with np.errstate(all="ignore"):
            means, sizes = total / weight, weight**2 / squared
            welch = (quadratic - 2 * means * linear + means**2 * squared) / (weight**2 - squared)
            variance = max(welch.sum(), self._variance * (1 / sizes).sum())
            p_value = stdtr(sizes.min() - 1, (means[1] - means[0]) / np.sqrt(variance))
        return 1.0 if np.isnan(p_value) else float(p_value)
