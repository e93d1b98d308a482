"""Import scikit-survival's trees, forests, boosters and Cox models, for the score of `predict`."""

from typing import Any

import numpy as np

from whyfast import _core
from whyfast._models.adapter import ModelAdapter, Output, OutputLinks, Predictor
from whyfast._models.column_spec import NUMBER, ColumnSpec
from whyfast._models.linear import LinearAdapter, NativeLinear
from whyfast._models.mean import MeanAdapter
from whyfast._models.pipeline import StepInput
from whyfast._models.pipeline.adapter import PipelineAdapter
from whyfast._models.trees.ensemble import NativeTrees, fold_into_trees
from whyfast._models.trees.sklearn import (
    ForestAdapter,
    GradientBoostingAdapter,
    NodeArrays,
    node_arrays,
    read_trees,
)


class SurvivalForestAdapter(ForestAdapter):
    """A leaf's risk score is its cumulative hazard, summed over the times of events."""

    package = "sksurv"

    def fast_predictor(self, output: Output) -> None:
        """The trees' own predictions are whole curves."""

    def to_native(self, X: StepInput, output: Output) -> NativeTrees:
        X, members = self._validate_input(X), getattr(self.model, "estimators_", [self.model])
        trees = [node_arrays(member.tree_)._replace(values=_risks(member)) for member in members]
        ensemble = read_trees(X, trees, [0.0], 1 / len(trees))
        return fold_into_trees(X, ensemble, OutputLinks.for_regressor())


class BoostingAdapter(GradientBoostingAdapter):
    """Additive in the log hazard ratio for the Cox loss, and otherwise in the log of the time."""

    package = "sksurv"

    def predictor(self, output: Output) -> Predictor | None:
        if output == "raw" and self.has_link:
            return lambda data: np.log(self.model.predict(data))
        return super().predictor(output)

    def _link(self) -> "_core.link.Link":
        return _link_of(self.model)

    def _trees(self) -> list[NodeArrays]:
        """Dropout gives each stage a factor."""
        trees = super()._trees()
        factors = getattr(self.model, "_scale", np.ones(len(trees)))
        return [tree.scaled(factor) for tree, factor in zip(trees, factors, strict=False)]


class CoxAdapter(LinearAdapter):
    """A linear model of the log hazard ratio, without an intercept."""

    package = "sksurv"

    def column_specs(self) -> list[ColumnSpec] | None:
        return [NUMBER] * int(self.model.n_features_in_)

    def to_native(self, X: StepInput, output: Output) -> NativeLinear:
        return NativeLinear.from_input(X, self.model.coef_[:, None], 0.0, self.output_links())


class CoxnetAdapter(CoxAdapter):
    """A path of penalised Cox models, of which `predict` uses the last."""

    def to_native(self, X: StepInput, output: Output) -> NativeLinear:
        weights, intercept = self.model.coef_[:, -1:], -self.model.offset_[-1]
        return NativeLinear.from_input(X, weights, intercept, self.output_links())


class ComponentwiseAdapter(CoxAdapter):
    """Boosted least squares, whose first coefficient is the intercept."""

    def to_native(self, X: StepInput, output: Output) -> NativeLinear:
        intercept, weights = np.split(self.model.coef_, [1])
        return NativeLinear.from_input(X, weights[:, None], intercept, self.output_links())

    def _link(self) -> "_core.link.Link":
        return _link_of(self.model)


def risk_sign(adapter: ModelAdapter) -> int | None:
    """Return 1 if a model predicts a risk, -1 if a time, and None if it is no survival model."""
    if isinstance(adapter, PipelineAdapter):
        return risk_sign(adapter.final)
    if isinstance(adapter, MeanAdapter):
        signs = {risk_sign(member) for member in adapter.members}
        return signs.pop() if len(signs) == 1 else None
    if all(base.__name__ != "SurvivalAnalysisMixin" for base in type(adapter.model).__mro__):
        return None
    return 1 if getattr(adapter.model, "_predict_risk_score", True) else -1


def _link_of(booster: Any) -> "_core.link.Link":
    links = _core.link.Link
    return links.identity() if booster.loss == "coxph" else links.exponential(1.0)


def _risks(member: Any) -> Any:
    """With `low_memory`, the nodes hold the score itself."""
    tree = member.tree_
    if member.low_memory:
        return tree.value[:, 0, 0].copy()
    risks, is_leaf = np.zeros(tree.node_count), tree.children_left < 0
    risks[is_leaf] = tree.value[is_leaf, :, 0] @ member.is_event_time_
    return risks
