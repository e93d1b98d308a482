"""Import interpret's explainable boosting machines, with each term's table as one balanced tree."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from whyfast._base.typing import Data, Floats, Integers
from whyfast._models.adapter import ModelAdapter, Output, Predictor, link_by_name, margin_scale
from whyfast._models.column_spec import NUMBER, UNKNOWN, ColumnSpec
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.ensemble import NativeTrees, fold_into_trees
from whyfast._models.trees.sklearn import NodeArrays, read_trees
from whyfast._models.trees.term_tables import TermAxis, term_tree
from whyfast._tables.column import is_missing


class EBMAdapter(ModelAdapter):
    """A sum of terms of one or more features. Along each, bin 0 is missing and the last unknown."""

    is_additive = True
    package = "interpret"

    @property
    def has_link(self) -> bool:
        return not self.is_classifier() and self.model.link_ != "identity"

    def names(self) -> list[str] | None:
        """Return the names, or None if interpret generated them."""
        names = list(self.model.feature_names_in_)
        return None if all(name == f"feature_{i:04}" for i, name in enumerate(names)) else names

    def column_specs(self) -> list[ColumnSpec] | None:
        kinds = zip(self.model.feature_types_in_, self.model.bins_, strict=True)
        return [NUMBER if kind == "continuous" else _category_spec(bins) for kind, bins in kinds]

    def raw_scale(self) -> str:
        return margin_scale(link_by_name(self.model.link_))

    def predictor(self, output: Output) -> Predictor | None:
        if output == "raw" and self.has_link:
            return self._predict_margins
        return super().predictor(output)

    def n_offsets(self) -> int:
        return int(np.size(self.model.intercept_))

    def to_native(self, X: StepInput, output: Output) -> NativeTrees:
        model, intercepts = self.model, np.atleast_1d(self.model.intercept_)
        X.require_width(len(model.bins_))
        for i, bins in enumerate(model.bins_):
            if model.feature_types_in_[i] != "continuous":
                levels = bins[0] if bins else {}
                X = X.recode({i: _bin_encoder(levels)}, _numbers_among(levels))
        terms = zip(model.term_features_, model.term_scores_, model.bin_weights_, strict=True)
        trees = [self._term_tree(*term) for term in terms]
        ensemble = read_trees(X, trees, intercepts, 1.0, range(len(intercepts)))
        return fold_into_trees(X, ensemble, self.output_links_with(link_by_name(self.model.link_)))

    def _predict_margins(self, data: Data, init_score: Any = None) -> Any:
        return self.model._predict_score(data, init_score)

    def _term_tree(self, features: tuple[int, ...], scores: Floats, weights: Floats) -> NodeArrays:
        axes = []
        for axis, feature in enumerate(features):
            order, bounds = self._ordered_bins(feature, len(features), weights.shape[axis])
            counts = np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1).sum(axis=1)
            # Private training adds noise to the counts, which can make them negative.
            axes.append(TermAxis(feature, order, bounds, counts[order].clip(0)))
        return term_tree(axes, scores.reshape(*weights.shape, -1))

    def _ordered_bins(self, feature: int, degree: int, count: int) -> tuple[Integers, Floats]:
        """Return the bins in the order of their values, and the greatest value of each."""
        levels = self.model.bins_[feature]
        bins = levels[min(degree, len(levels)) - 1]
        if not isinstance(bins, dict):
            return np.r_[1 : count - 1, 0], np.append(np.nextafter(bins, -np.inf), np.inf)
        # A column is encoded once, with the bins of its main effect.
        order = np.zeros(max(levels[0].values(), default=0) + 2, np.intp)
        order[[*levels[0].values(), -1]] = [*(bins.get(k, count - 1) for k in levels[0]), count - 1]
        return order, np.arange(len(order) - 1) + 0.5


def _category_spec(bins: list[dict[str, int]]) -> ColumnSpec:
    """Levels are stored as text, so their type is unknown if they spell numbers or booleans."""
    levels = bins[0] if bins else {}
    is_text = len(_numbers_among(levels)) < len(levels.keys() - {"False", "True"})
    return ColumnSpec("category", tuple(levels)) if is_text else UNKNOWN


def _bin_encoder(bins: dict[str, int]) -> Callable[[Any], float]:
    """Map a level to its bin. interpret compares levels as text, and writes 1.0 and True as 1."""
    unknown = max(bins.values(), default=0) + 1

    def encode(label: Any) -> float:
        if is_missing(label):
            return 0
        if isinstance(label, float | bool | np.floating | np.bool_):
            label = repr(float(label) + 0.0).removesuffix(".0")
        return bins.get(str(label), unknown)

    return encode


def _numbers_among(levels: dict[str, int]) -> list[float]:
    numbers = []
    for level in levels:
        with suppress(ValueError):
            numbers.append(float(level))
    return [number for number in numbers if math.isfinite(number)]
