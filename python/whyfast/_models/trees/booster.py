"""The base adapter for XGBoost, LightGBM and CatBoost: additive margins and an objective's link."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import (
    ModelAdapter,
    NativeModel,
    Output,
    OutputLinks,
    Predictor,
    margin_scale,
)
from whyfast._models.combination import weighted_sum
from whyfast._models.offset_predictors import OffsetPredictor, adding_offset
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.ensemble import NativeTrees
from whyfast._tables import Column
from whyfast.errors import InputError


class Objective(NamedTuple):
    link: "_core.link.Link | None"
    classifies: bool
    margins: int


@dataclass(frozen=True)
class ParsedBooster:
    """A booster that the core has parsed from its library's serialised form."""

    ensemble: "_core.importers.Ensemble"
    objective: Objective
    names: list[str]
    notes: dict[str, Any]

    @classmethod
    def of(cls, parts: Any) -> "ParsedBooster":
        ensemble, (link, classifies), names, notes = parts
        objective = Objective(link, classifies, ensemble.n_margins)
        return cls(ensemble, objective, names, json.loads(notes))


def has_codes(column: Column) -> bool:
    """Whether a column has a frame's categorical dtype, whose codes a booster can use."""
    return type(column.dtype).__name__.startswith(("Categorical", "Enum", "Dictionary"))


class BoosterAdapter(ModelAdapter, ABC):
    """A booster, either bare or in a scikit-learn-style wrapper."""

    is_additive = True

    @property
    def is_linear(self) -> bool:
        """Whether it boosts coefficients rather than trees."""
        return False

    @property
    @abstractmethod
    def is_bare(self) -> bool:
        """Whether it has no wrapper, and so no `classes_` or `predict_proba`."""

    @cached_property
    def objective(self) -> Objective:
        return self.read_objective()

    @abstractmethod
    def read_objective(self) -> Objective:
        """Read the objective from the model."""

    @abstractmethod
    def predict_margins(self, data: Data) -> Any:
        """Predict the raw output with the model's library."""

    @abstractmethod
    def import_trees(self, X: StepInput) -> NativeTrees:
        """Import the trees, with one margin for each of the library's."""

    def predict_linked(self, data: Data) -> Any:
        """Predict the output after the link with the model's library."""
        return self.model.predict(data)

    @property
    def has_link(self) -> bool:
        return not self.is_classifier() and self.objective.link != _core.link.Link.identity()

    def classes(self) -> list[Any] | None:
        labels = self.labels()
        return [[0, 1]] * self.objective.margins if labels and self.is_multilabel() else labels

    def labels(self) -> list[Any] | None:
        """Return a wrapper's classes, or 0, 1, ... for a bare classifier."""
        if not self.is_bare:
            return super().classes()
        return list(range(max(self.objective.margins, 2))) if self.objective.classifies else None

    def output_of(self, method: str) -> Output | None:
        """A bare classifier's `predict` returns probabilities."""
        if self.is_bare and self.is_classifier():
            return "probability" if self.objective.link else None
        return super().output_of(method)

    def is_multilabel(self) -> bool:
        return False

    def is_classifier(self) -> bool:
        return self.classes() is not None

    def predictor(self, output: Output) -> Predictor | None:
        if output == "raw":
            # Using the prediction lets verification confirm that the objective has no link.
            has_link = self.is_classifier() or self.has_link
            return self.predict_margins if has_link else self.predict_linked
        if output == "label" and self._is_two_class_softmax:
            # XGBoost's wrapper takes the two probabilities for two targets.
            return self._predict_labels
        if not self.is_bare or output == "path_length":
            return super().predictor(output)
        if not self.is_classifier():
            return None if output == "probability" else self.predict_linked
        if output == "probability":
            return None if self.objective.link is None else self.predict_linked
        return self._predict_labels

    def n_offsets(self) -> int:
        return self.objective.margins

    def offset_predictor(self, output: Output) -> OffsetPredictor:
        """Add the offsets to the margins, as LightGBM does with its `init_score` in training."""
        identity = _core.link.Link.identity()
        margins = adding_offset(self.predict_margins, identity)
        if output == "label" and self.is_classifier():
            return lambda data, offset: self._labels_of(margins(data, offset))
        if (link := identity if output == "raw" else self.objective.link) is None:
            raise InputError(
                'The link of this objective is unknown. With offset, use output="raw".'
            )
        return adding_offset(self.predict_margins, link)

    def has_custom_objective(self) -> bool:
        """Whether it was fitted with a user-defined loss, whose link is unknown."""
        return callable(getattr(self.model, "objective", None))

    def raw_scale(self) -> str | None:
        scale = margin_scale(self.objective.link)
        if scale != "identity":
            return scale
        return "margin" if self.is_classifier() else None

    def prediction_scale(self) -> str:
        """With a custom objective, `predict` returns margins."""
        return "unknown" if self.has_custom_objective() else "identity"

    def output_links(self) -> OutputLinks:
        return OutputLinks.of(self.objective.link, classifies=self.is_classifier())

    def import_margins(self, X: StepInput) -> NativeModel:
        """Import the model, with one margin for each of the library's."""
        return self.import_trees(X)

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        """Import the margins. A two-class softmax is the sigmoid of their difference."""
        margins = self.import_margins(X)
        if output != "probability" or not self._is_two_class_softmax:
            return margins
        difference = weighted_sum([(margins, np.array([[-1.0], [1.0]]))])
        links = OutputLinks.of(_core.link.Link.logistic(1.0), classifies=True)
        return replace(difference, output_links=links)

    @property
    def _is_two_class_softmax(self) -> bool:
        return self.objective.margins == 2 and self.objective.link == _core.link.Link.softmax()

    def _predict_labels(self, data: Data, **options: Any) -> Any:
        return self._labels_of(np.asarray(self.predict_margins(data, **options)))

    def _labels_of(self, margins: Floats) -> Any:
        margins = margins.reshape(len(margins), -1)
        indices = margins.argmax(axis=1) if margins.shape[1] > 1 else margins[:, 0] > 0
        return np.array(self.classes())[indices.astype(np.intp)]
