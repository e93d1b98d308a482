"""Import whyfast's linear and additive glass boxes, which take categories and dates unencoded."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._models.adapter import (
    ModelAdapter,
    NativeModel,
    Output,
    OutputLinks,
    Predictor,
    links_by_scale,
)
from whyfast._models.combination import concatenate
from whyfast._models.linear import NativeLinear
from whyfast._models.pipeline import StepInput
from whyfast._models.pipeline.graph import NO_BREAKPOINTS, Step, Values
from whyfast._models.trees.ensemble import fold_into_trees
from whyfast._models.trees.sklearn import read_trees
from whyfast._models.trees.term_tables import TermAxis, term_tree
from whyfast._tables import Column
from whyfast._tables.column import FLOAT64, MICROSECONDS_A_DAY, is_missing
from whyfast.errors import UnreadableModelError


class GlassBoxLinearAdapter(ModelAdapter):
    """A coefficient for each numeric column, each date column (per day), and each level."""

    is_additive = True
    package = "whyfast"

    def raw_scale(self) -> str | None:
        """A classifier is a logistic regression."""
        if not (classes := self.classes()):
            return None
        return "log-odds" if len(classes) == 2 else "softmax margin"

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        """Import the coefficients: one set for each class if there are more than two."""
        model, links = self.model, _core.link.Link
        X.require_width(model.n_features_in_)
        rows = zip(np.atleast_2d(model.coef_), np.ravel(model.intercept_), strict=True)
        margins = concatenate([self._margin(X.fork(), *row) for row in rows])
        link = links.logistic(1.0) if margins.margins == 1 else links.softmax()
        return replace(
            margins,
            output_links=self.output_links_with(link if self.classes() else links.identity()),
        )

    def _margin(self, X: StepInput, coefficients: Floats, intercept: float) -> NativeLinear:
        """Import one margin. A category is encoded as the coefficient of its level."""
        design = self.model._design
        terms: defaultdict[int, dict[int | None, float]] = defaultdict(dict)
        for term, weight in zip(design.terms, coefficients.tolist(), strict=True):
            terms[term.column][term.code] = weight
        columns, weights, codings = list(X.columns), [1.0] * len(X.columns), {}
        for i, (column, derived) in enumerate(zip(design.schema.columns, columns, strict=True)):
            _require_same_kind(X, i, column)
            if column.kind == "category":
                codings[i] = _level_weights(column.levels, terms[i], design.references.get(i))
            elif column.kind == "date":
                columns[i] = replace(derived, dtype=FLOAT64)
                weights[i] = terms[i][None] / MICROSECONDS_A_DAY
            else:
                weights[i] = terms[i][None]
        for position, term in enumerate(design.terms):
            if term.fill is not None:
                number = [X.columns[term.column]]
                columns += X.graph.add_step(_MissingIndicator(), number)
                [columns[term.column]] = X.graph.add_step(_Fill(term.fill), number)
                weights.append(coefficients[position + 1])
        X = replace(X, columns=columns).recode(codings)
        return NativeLinear.from_input(X, np.c_[weights], intercept, OutputLinks.only("raw"))


class _Fill(Step):
    def __init__(self, fill: float) -> None:
        self.fill = fill

    def apply(self, inputs: list[Values]) -> list[Values]:
        numbers = inputs[0].astype(np.float64)
        return [np.where(np.isnan(numbers), self.fill, numbers)]


class _MissingIndicator(Step):
    transform_type = "steps"

    def apply(self, inputs: list[Values]) -> list[Values]:
        return [np.isnan(inputs[0].astype(np.float64)).astype(np.float64)]

    def input_breakpoints(self, later: list[Floats]) -> list[Floats]:
        return [NO_BREAKPOINTS]


class ExplainableBoostingAdapter(ModelAdapter):
    """A table of scores for each feature and each pair, which becomes a tree."""

    is_additive = True
    package = "whyfast"

    @property
    def has_link(self) -> bool:
        return self.raw_scale() == "log"

    def raw_scale(self) -> str:
        return self.model.summary_.scale

    def predictor(self, output: Output) -> Predictor | None:
        return self.model.margins if output == "raw" else super().predictor(output)

    def n_offsets(self) -> int:
        return len(self.model.summary_.intercepts)

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        """Import the terms. A level is encoded as the rank of its bin along the pairs' axes."""
        shapes = self.model.summary_
        X.require_width(self.model.n_features_in_)
        orders = [np.arange(len(bins)) for bins in shapes.bins]
        for term in shapes.terms:
            for bins, indices in zip(term.bins, term.indices, strict=True):
                if bins.column.is_categorical:
                    orders[bins.position] = np.argsort(indices, kind="stable")
        for i, bins in enumerate(shapes.bins):
            _require_same_kind(X, i, bins.column)
            if bins.column.is_categorical:
                labels = [*map(bins.column.label, bins.values.tolist())]
                numbers = [label for label in labels if isinstance(label, int | float)]
                X = X.recode({i: _level_ranks(labels, np.argsort(orders[i]))}, numbers)
        columns = [replace(x, dtype=FLOAT64) if x.dtype.kind == "M" else x for x in X.columns]
        X = replace(X, columns=columns) if columns != list(X.columns) else X

        def axis(bins: Any, indices: Any) -> TermAxis:
            order, shares = orders[bins.position], shapes.terms[bins.position].shares
            is_levels = bins.column.is_categorical
            bounds = np.arange(len(bins) - 1) + 0.5 if is_levels else np.append(bins.values, np.inf)
            return TermAxis(bins.position, indices[order], bounds, shares[order])

        trees = [term_tree([*map(axis, x.bins, x.indices)], x.scores) for x in shapes.terms]
        ensemble = read_trees(X, trees, shapes.intercepts, 1.0, range(self.n_offsets()))
        link = links_by_scale()[shapes.scale]
        return fold_into_trees(X, ensemble, self.output_links_with(link))


def _require_same_kind(X: StepInput, i: int, fitted: Column) -> None:
    derived = X.columns[i]
    kinds = {
        fitted.kind,
        X.graph.schema.columns[derived.source].kind if derived.is_raw else "float",
    }
    if len(kinds) > 1 and kinds & {"category", "date"}:
        raise UnreadableModelError(f"{fitted.name!r} has another type than in fitting.")


def _level_ranks(labels: list[Any], ranks: Any) -> Callable[[Any], float]:
    """Map a level to the rank of its bin. The last two bins are for other and missing values."""
    *of_labels, other, missing = ranks.tolist()
    of_label = dict(zip(labels, of_labels, strict=True))
    return lambda label: missing if is_missing(label) else of_label.get(label, other)


def _level_weights(
    levels: tuple[Any, ...], weights: dict[int | None, float], reference: int | None
) -> Callable[[Any], float | None]:
    """Map a level to its coefficient. An unknown level is invalid if there is a reference level."""
    codes = {level: code for code, level in enumerate(levels)}
    known, unknown = (weights, 0.0) if reference is None else (weights | {reference: 0.0}, None)
    return lambda label: known.get(len(levels) if is_missing(label) else codes.get(label), unknown)
