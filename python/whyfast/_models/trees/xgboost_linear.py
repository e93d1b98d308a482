"""Import XGBoost's linear booster, `gblinear`, in which a missing value adds nothing."""

import json
import math
import sys
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from whyfast._base.typing import Floats
from whyfast._models.adapter import OutputLinks
from whyfast._models.linear import NativeLinear
from whyfast._models.pipeline import StepInput
from whyfast._models.pipeline.graph import Step, Values
from whyfast.errors import UnreadableModelError


class LinearBooster(NamedTuple):
    """The weights, (columns, margins), and for each margin a bias and a base score."""

    weights: Any
    biases: Floats
    base_scores: Floats

    @classmethod
    def of(cls, booster: Any) -> Self:
        saved = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        weights = np.array(saved["weights"], np.float32).reshape(booster.num_features() + 1, -1)
        # How a stored base score becomes a margin depends on the objective and the version.
        zeros = sys.modules["xgboost"].DMatrix(np.zeros((1, booster.num_features())))
        margins = booster.predict(zeros, output_margin=True, validate_features=False)
        biases = weights[-1].astype(np.float64)
        return cls(weights[:-1], biases, np.ravel(margins) - biases)

    def to_native(self, X: StepInput, links: OutputLinks, marker: float | None) -> NativeLinear:
        """Import the model. `marker` is its `missing=` parameter, if any."""
        if marker and not math.isnan(marker):
            raise UnreadableModelError(f"With missing={marker}, a linear booster is not linear.")
        if X.categories():
            raise UnreadableModelError("A linear booster takes categories as their codes.")
        X = X.to_numeric()
        X.require_range(float(np.finfo(np.float32).max), missing=True)
        X = replace(X, columns=X.graph.add_step(_MissingAsZero(), X.columns))
        return NativeLinear.from_input(X, self.weights, self.biases + self.base_scores, links)


class _MissingAsZero(Step):
    def apply(self, inputs: list[Values]) -> list[Values]:
        return [np.where(np.isnan(values), 0.0, values) for values in inputs]
