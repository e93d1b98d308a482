"""Import NGBoost (Duan et al. 2020): each parameter of its distribution is a sum of trees.

The raw output is the combination of parameters from which the prediction follows: the location of
a symmetric distribution, the logarithm of a positive mean, or the logits of the classes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import NativeModel, Output, OutputLinks, Predictor, margin_scale
from whyfast._models.column_spec import NUMBER, ColumnSpec
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.ensemble import NativeTrees, fold_into_trees
from whyfast._models.trees.sklearn import (
    SklearnTreesAdapter,
    is_plain_tree,
    node_arrays,
    read_trees,
)
from whyfast.errors import UnreadableModelError

_SYMMETRIC = {"Normal", "Laplace", "T", "TFixedDf", "TFixedDfFixedVar"}
_LOG_MEAN = {"Poisson", "Exponential", "Gamma"}


class NGBoostAdapter(SklearnTreesAdapter):
    """A regressor, classifier or survival model."""

    is_additive = True
    package = "ngboost"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._families = {base.__name__ for base in model.Dist.__mro__}
        is_known = self._families & {"Categorical", "LogNormal", *_SYMMETRIC, *_LOG_MEAN}
        if not is_known or "NormalFixedMean" in self._families:
            name = model.Dist.__name__
            raise UnreadableModelError(f"The mean of NGBoost's {name} is not a sum of trees.")

    @property
    def has_link(self) -> bool:
        return not self.is_classifier() and not self._families & _SYMMETRIC

    def classes(self) -> list[Any] | None:
        if "Categorical" not in self._families:
            return None
        return super().classes() or list(range(self.model.Dist.n_params + 1))

    def column_specs(self) -> list[ColumnSpec] | None:
        return [NUMBER] * int(self.model.n_features)

    def raw_scale(self) -> str | None:
        return "log" if self.has_link else margin_scale(self._link())

    def predictor(self, output: Output) -> Predictor | None:
        if output == "raw" and (self.has_link or self.is_classifier()):
            return lambda data: _predict_parameters(self.model, data) @ self._weights()
        return super().predictor(output)

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        links = OutputLinks.of(self._link(), classifies=self.is_classifier())
        return _import_parameters(self.model, X, self._weights(), links)

    def _weights(self) -> Floats:
        """Return the weight of each parameter in each margin. The first class has the logit 0."""
        count = self.model.Dist.n_params
        if "Gamma" in self._families:
            return np.array([[1.0], [-1.0]])
        is_multiclass = self.is_classifier() and count > 1
        return np.eye(count, count + 1, 1) if is_multiclass else np.eye(count, 1)

    def _link(self) -> "_core.link.Link | None":
        """A log-normal mean also depends on the spread, so no link leads to it."""
        links = _core.link.Link
        if self.is_classifier():
            return links.logistic(1.0) if self.model.Dist.n_params == 1 else links.softmax()
        if self._families & _LOG_MEAN:
            return links.exponential(1.0)
        return None if self.has_link else links.identity()


@dataclass(frozen=True)
class NGBoostParameter:
    """A model of one parameter of an NGBoost model's distribution, as `pred_param` gives it."""

    booster: Any
    index: int

    @property
    def n_features_in_(self) -> int:
        return int(self.booster.n_features)

    def predict(self, X: Data) -> Floats:
        return _predict_parameters(self.booster, X)[:, self.index]


class ParameterAdapter(SklearnTreesAdapter):
    """The adapter of an `NGBoostParameter`."""

    package = "whyfast"

    def prediction_scale(self) -> str:
        return "unknown"

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        booster = self.model.booster
        weights = np.eye(booster.Dist.n_params)[:, [self.model.index]]
        return _import_parameters(booster, X, weights, OutputLinks.for_regressor())


def _predict_parameters(model: Any, data: Data) -> Floats:
    """Unlike `predict`, `pred_param` takes no frame."""
    return np.asarray(model.pred_param(data if hasattr(data, "tocsr") else np.asarray(data, float)))


def _import_parameters(
    model: Any, X: StepInput, weights: Floats, links: OutputLinks
) -> NativeTrees:
    """Import weighted sums of the parameters. Each round steps against its trees' predictions."""
    X.require_width(model.n_features)
    X = X.to_numeric()
    X.require_range(float(np.finfo(np.float32).max), missing=X.form != "sparse")
    trees = []
    for learners, step, used in zip(model.base_models, model.scalings, model.col_idxs, strict=True):
        for parameter, margin in np.argwhere(weights).tolist():
            if not is_plain_tree(learner := learners[parameter]):
                raise UnreadableModelError("NGBoost's base learner is not a decision tree.")
            tree = node_arrays(learner.tree_, margin, np.asarray(used))
            trees.append(tree.scaled(step * weights[parameter, margin]))
    ensemble = read_trees(X, trees, np.ravel(model.init_params) @ weights, -model.learning_rate)
    return fold_into_trees(X, ensemble, links)
