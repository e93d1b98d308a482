"""The result of `stability`."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Floats, Frame, Integers
from whyfast._results.by_feature import ByFeature, feature_field
from whyfast._results.plain import to_plain
from whyfast._results.result import format_count, format_table

_SHOWN = 10


class Swap(NamedTuple):
    """Two features that trade places; or one feature twice, if its sign changes.

    Attributes:
        share: The weighted share of rows and pairs of models in which each model has one of the
            two among its top reasons, and lacks the other.
    """

    first: str
    second: str
    share: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReasonStability(ByFeature):
    """How far m models agree on the rows' top reasons, and on the ranking of the features.

    Attributes:
        top: The number of reasons that were compared.
        direction: Their direction.
        row_agreement: For each row, the share of the pairs of models that have the same set of top
            reasons, (n,).
        agreement_by_rank: The weighted mean of that for the top 1, 2, ... reasons, (top,).
        agreement_error: The standard error of the last, from the choice of rows.
        unanimous: The weighted share of the rows on which all models agree.
        overlap: The mean share of a row's top reasons that two models have in common.
        swaps: The features that trade places, the most frequent first.
        importances: Each model's mean absolute SHAP values, (m, p).
        ranks: Their ranks from 1, (m, p).
        values: The mean of the models' SHAP values, (n, p).
        spreads: Their standard deviation between the models, (n, p).
    """

    top: int
    direction: str
    row_agreement: Floats
    agreement_by_rank: Floats
    agreement_error: float
    unanimous: float
    overlap: float
    swaps: list[Swap]
    importances: Floats = feature_field(axis=1)
    ranks: Integers = feature_field(axis=1)
    values: Floats = feature_field(axis=1)
    spreads: Floats = feature_field(axis=1)

    @property
    def agreement(self) -> float:
        """The chance that two of the models give a row the same top reasons."""
        return float(self.agreement_by_rank[-1])

    @property
    def ranking_agreement(self) -> float:
        """The share of the pairs of models that have the same `top` most important features."""
        return float(np.mean([(a == b).all() for a, b in combinations(self.ranks <= self.top, 2)]))

    @property
    def rank_correlation(self) -> float:
        """The mean Spearman correlation of two models' importances; NaN if one's are all equal."""
        from scipy.stats import rankdata

        centred = rankdata(self.importances, axis=1) - (len(self) + 1) / 2
        with np.errstate(invalid="ignore"):
            unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
        return float((unit @ unit.T)[np.triu_indices(len(unit), 1)].mean())

    def order(self) -> Integers:
        """Return the features' positions, the most important on average first."""
        return np.argsort(-self.importances.mean(axis=0), kind="stable")

    def rivals(self) -> list[Swap | None]:
        """Return each feature's most frequent swap, with that feature first."""
        best: dict[str, Swap] = {}
        for first, second, share in self.swaps:
            best.setdefault(first, Swap(first, second, share))
            best.setdefault(second, Swap(second, first, share))
        return [best.get(name) for name in self.feature_names]

    def notes(self) -> list[str]:
        """Describe each feature's ranks and its most frequent swap."""
        notes = []
        for ranks, rival in zip(self.ranks.T, self.rivals(), strict=True):
            best, worst = ranks.min(), ranks.max()
            note = f"rank {best}" if best == worst else f"ranks {best} to {worst}"
            if rival is not None:
                is_same_feature = rival.first == rival.second
                swap = "changes sign" if is_same_feature else f"trades places with {rival.second}"
                note += f"; {swap} in {rival.share:.1%} of rows"
            notes.append(note)
        return notes

    def to_frame(self) -> Frame:
        """Return a row for each feature, the most important first."""
        ranked = self[self.order()]
        rivals = ranked.rivals()
        return self.container.frame(
            {
                "feature": ranked.feature_names,
                "importance": ranked.importances.mean(axis=0),
                "spread": ranked.importances.std(axis=0, ddof=1),
                "best_rank": ranked.ranks.min(axis=0),
                "worst_rank": ranked.ranks.max(axis=0),
                "trades_with": [rival and rival.second for rival in rivals],
                "trade_share": [rival.share if rival else 0.0 for rival in rivals],
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the labels, the measures of agreement and the rows of `to_frame`, for JSON."""
        names = (
            "top",
            "agreement",
            "unanimous",
            "overlap",
            "ranking_agreement",
            "rank_correlation",
        )
        measures: dict[str, Any] = to_plain({name: getattr(self, name) for name in names})
        return super().to_dict() | measures

    def __repr__(self) -> str:
        shown = self[self.order()[:_SHOWN]]
        sizes = (f"{size:.4g}" for size in shown.importances.mean(axis=0))
        lines = list(zip(shown.feature_names, sizes, shown.notes(), strict=True))
        return (
            f"Stability of {len(self.ranks)} models on {format_count(len(self.values), 'row')}, "
            f"{self.output_label}\n"
            f"Two models give the same top {format_count(self.top, 'reason')} in "
            f"{self.agreement:.1%} of rows, and all do in {self.unanimous:.1%}.\n"
            f"Their rankings correlate by {self.rank_correlation:.2f}.\n"
            f"{format_table(lines, '<><')}"
        )
