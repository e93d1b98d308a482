"""Which features a plot shows, and in which order."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._base.validation import check_choice, check_int
from whyfast._results.result import format_count
from whyfast._results.sliceable import Sliceable
from whyfast.errors import InputError
from whyfast.plot._inputs import feature_index

Order: TypeAlias = str | Sequence[str | int] | Integers
"""Features by "importance", as in the "table", or the names or positions of those to show."""


class Ranking(NamedTuple):
    """The indices of the features that are shown, in order, and of the others."""

    shown: Integers
    others: Integers

    @classmethod
    def from_scores(
        cls, names: Sequence[str], scores: Floats, max_features: int | None, order: Order
    ) -> "Ranking":
        """Take the first `max_features` in the given order; all of them for None."""
        if isinstance(order, str):
            check_choice("order", order, ("importance", "table"))
            ranked = np.argsort(-scores if order == "importance" else scores * 0, kind="stable")
        else:
            ranked = np.array([*dict.fromkeys(feature_index(names, key, "order") for key in order)])
        if not len(ranked):
            raise InputError("There is nothing to draw: no feature is chosen.")
        shown = ranked[: None if max_features is None else check_int("max_features", max_features)]
        return cls(shown, np.setdiff1d(np.arange(len(names)), shown))

    @classmethod
    def from_attributions(
        cls,
        result: Sliceable,
        max_features: int | None,
        order: Order,
        rest: bool = True,
        weights: Floats | None = None,
    ) -> "Ranking":
        """Rank by mean absolute attribution. `rest` says whether the others are summed."""
        sizes = np.average(np.abs(result.values), axis=0, weights=weights)
        return cls.from_scores(result.feature_names, sizes, max_features, order).absorb_rest(rest)

    def absorb_rest(self, rest: bool) -> "Ranking":
        """Show a single remaining feature by its name, rather than as a sum of one."""
        if rest and len(self.others) == 1:
            return Ranking(np.append(self.shown, self.others), self.others[:0])
        return self

    @property
    def rest_label(self) -> str:
        return format_count(len(self.others), "other feature")

    @property
    def note(self) -> str:
        """A caption, if features are left out."""
        total = len(self.shown) + len(self.others)
        return f"{len(self.shown):,} of {total:,} features" if len(self.others) else ""

    def labels(self, names: Sequence[str]) -> list[str]:
        """Return the names of the features shown, then the label of any others."""
        return [names[i] for i in self.shown] + [self.rest_label] * bool(len(self.others))

    def gather(self, values: Floats) -> Floats:
        """Return the columns of the features shown, then the sum of any others."""
        if not len(self.others):
            return values[:, self.shown]
        return np.column_stack([values[:, self.shown], values[:, self.others].sum(axis=1)])
