"""Import statsmodels' linear models and GLMs, whose raw output is the linear predictor.

A model of a 0/1 outcome is a classifier. As in its own `predict`, an offset or exposure that was
given in fitting is left out.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import (
    ModelAdapter,
    NativeModel,
    Output,
    OutputLinks,
    Predictor,
    link_by_name,
    margin_scale,
)
from whyfast._models.column_spec import NUMBER, ColumnSpec
from whyfast._models.formula import formula_columns, formula_levels, import_formula
from whyfast._models.linear import NativeLinear
from whyfast._models.offset_predictors import OffsetPredictor, passing_offset
from whyfast._models.overrides import overridden_method
from whyfast._models.pipeline import StepInput

_LINK_OF_MODEL = {
    **dict.fromkeys(["OLS", "WLS", "GLS", "GLSAR", "QuantReg", "RLM", "MixedLM"], "Identity"),
    **dict.fromkeys(["Poisson", "NegativeBinomial", "NegativeBinomialP"], "Log"),
    "GeneralizedPoisson": "Log",
    "Logit": "Logit",
    "Probit": "Probit",
    "MNLogit": "Softmax",
}
_PROBABILITY_MODELS = {"BinaryModel", "Binomial", "OrderedModel"}


def statsmodels_adapter(results: Any) -> ModelAdapter:
    """Return the adapter of a fitted model's results."""
    name = type(results.model).__name__
    if name in ("GLM", "GEE"):
        return LinearResultsAdapter(results, type(results.model.family.link).__name__)
    if name in _LINK_OF_MODEL:
        return LinearResultsAdapter(results, _LINK_OF_MODEL[name])
    return ResultsAdapter(results)


class ResultsAdapter(ModelAdapter):
    """The results of any model of statsmodels, which can be called."""

    package = "statsmodels"

    @property
    def title(self) -> str:
        return type(self.model.model).__name__

    def prediction_scale(self) -> str:
        parts = (self.model.model, getattr(self.model.model, "family", None))
        bases = {base.__name__ for part in parts for base in type(part).__mro__}
        return "probability" if bases & _PROBABILITY_MODELS else "identity"

    def offset_predictor(self, output: Output) -> OffsetPredictor:
        """The results' `predict` passes its keywords to that of their model."""
        predict = self.predictor(output)
        assert predict is not None
        return passing_offset(predict, self.model.model.predict) or super().offset_predictor(output)

    def find_override(self) -> str | None:
        """A wrapper passes `predict` to its results, and they pass it to their model."""
        owners = (self.model, getattr(self.model, "_results", self.model), self.model.model)
        return next(filter(None, (overridden_method(each, self.package) for each in owners)), None)


class LinearResultsAdapter(ResultsAdapter):
    """Coefficients of the columns or of a formula's terms, and a link, by its class's name."""

    is_additive = True

    def __init__(self, model: Any, link_name: str) -> None:
        super().__init__(model)
        self._link_name = link_name.lower()

    @property
    def has_link(self) -> bool:
        return not self.is_classifier() and self._link_name != "identity"

    def names(self) -> list[str] | None:
        if self._has_formula:
            return formula_columns(self.model)
        columns = getattr(getattr(self.model.model.data, "orig_exog", None), "columns", None)
        return None if columns is None else [str(name) for name in columns]

    def column_specs(self) -> list[ColumnSpec] | None:
        return None if self._has_formula else [NUMBER] * len(self._weights())

    def levels_of(self, name: str) -> tuple[Any, ...]:
        """Return the levels that the formula knows of a column, if any."""
        return formula_levels(self.model, name) if self._has_formula else ()

    def classes(self) -> list[Any] | None:
        return self._classes

    def is_classifier(self) -> bool:
        return self._classes is not None

    def output_of(self, method: str) -> Output | None:
        return "probability" if self.is_classifier() else "prediction"

    def raw_scale(self) -> str | None:
        return margin_scale(self._link())

    def predictor(self, output: Output) -> Predictor | None:
        predict = self.model.predict
        if output == "raw" and self._link_name != "identity":
            return partial(predict, which="linear")
        if output == "label" and self.is_classifier():
            return self._predict_labels
        is_offered = output != "path_length" and (output != "probability" or self.is_classifier())
        return predict if is_offered else None

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        weights = self._weights()
        links = OutputLinks.of(self._link(), classifies=self.is_classifier())
        if self.is_classifier() and self._link() is None:
            # With other links, the probability need not pass a half where the margin passes 0.
            links = OutputLinks.only("raw", 0.0 if self._link_name == "probit" else None)
        if (
            self._link_name == "softmax"
            and output == "probability"
            and len(self._classes or ()) == 2
        ):
            links = OutputLinks.of(_core.link.Link.logistic(1.0), classifies=True)
            weights = weights[:, 1:]
        if self._has_formula:
            return import_formula(self.model, X, weights, links, output)
        return NativeLinear.from_input(X, weights, 0.0, links)

    @property
    def _has_formula(self) -> bool:
        return hasattr(self.model.model, "formula")

    @cached_property
    def _classes(self) -> list[Any] | None:
        if self._link_name == "softmax":
            return list(range(self._weights().shape[1]))
        if self.prediction_scale() != "probability":
            return None
        outcomes = self.model.model.endog
        is_binary = outcomes is None or ((outcomes == 0) | (outcomes == 1)).all()
        return [0, 1] if is_binary else None

    def _weights(self) -> Floats:
        """Return (terms, margins). Dispersions follow the coefficients, and class 0 has none."""
        parameters = np.asarray(self.model.params, np.float64)
        if self._link_name == "softmax":
            return np.insert(parameters, 0, 0.0, axis=1)
        model = self.model.model
        count = getattr(model, "k_fe", len(parameters) - getattr(model, "k_extra", 0))
        return parameters[:count, None]

    def _link(self) -> "_core.link.Link | None":
        return link_by_name(self._link_name)

    def _predict_labels(self, data: Data, **options: Any) -> Any:
        probabilities = np.asarray(self.model.predict(data, **options))
        if probabilities.ndim > 1:
            return probabilities.argmax(axis=1)
        return (probabilities > 0.5).astype(np.intp)
