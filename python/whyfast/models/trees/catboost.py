"""CatBoost's models."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from whyfast import _core
from whyfast.errors import UnreadableModelError
from whyfast.models.circuit import Feed
from whyfast.models.circuit.wires import OBJECT
from whyfast.models.estimator import Output, Scales
from whyfast.models.expected import NUMBER, TEXT, Expected
from whyfast.models.trees.booster import Booster, Objective, Saved
from whyfast.models.trees.structure import Trees, trees_over
from whyfast.typing import Data

MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")

# Where to look for the integers behind a category's hashes, the likeliest first.
_INTEGER_LABELS = (range(-16, 256), range(256, 4096), range(4096, 2**17))


class CatBoost(Booster):
    """A classifier, regressor or ranker, or their base class, whose `predict` gives margins."""

    package = "catboost"

    @property
    def is_bare(self) -> bool:
        """Whether it is of the base class."""
        bases = {base.__name__ for base in type(self.model).__mro__}
        return not bases & {"CatBoostClassifier", "CatBoostRegressor"}

    @cached_property
    def _loss(self) -> str:
        settings = json.loads(self.model.get_metadata().get("params", "{}"))
        return str(settings.get("loss_function", {}).get("type", ""))

    def find_objective(self) -> Objective:
        """The loss function in its metadata."""
        margins = np.size(self.model.get_scale_and_bias()[1])
        return Objective(*_core.importers.catboost_objective(self._loss), margins)

    def labels(self) -> list[Any] | None:
        """Its classes, of which a regressor has an empty list."""
        found = np.asarray(self.model.classes_).tolist()
        return found or ([0, 1] if self.objective.classifies else None)

    def is_multilabel(self) -> bool:
        """Whether it has several targets."""
        return self._loss in MULTILABEL_LOSSES

    def names(self) -> list[str] | None:
        """The columns that it was fitted on."""
        return given_names(self.model.feature_names_)

    def expected(self) -> list[Expected] | None:
        """What it knows of each of its columns."""
        texts = [*self.model.get_cat_feature_indices(), *self.model.get_text_feature_indices()]
        return catboost_columns(len(self.model.feature_names_), texts)

    def output_of(self, method: str) -> Output | None:
        """The output that one of its methods gives."""
        return "raw" if self.is_bare else super().output_of(method)

    def margins(self, data: Data) -> Any:
        """The model's own raw output."""
        if self.is_bare:
            return self.model.predict(data)
        return self.model.predict(data, prediction_type="RawFormulaVal")

    def linked(self, data: Data) -> Any:
        """The model's own prediction or probabilities."""
        if not self.is_bare:
            return self.model.predict(data)
        if self.is_classifier():
            return self.model.predict(data, prediction_type="Probability")
        if self.has_link:
            kind = self._loss if self.objective.link is None else "Exponent"
            return self.model.predict(data, prediction_type=kind)
        return self.margins(data)

    def read(self, feed: Feed) -> Trees:
        """Its trees."""
        dump = self.model._object._serialize_model()
        saved = Saved.of(_core.importers.read_catboost(dump, feed.circuit.job))
        return catboost_trees(saved, feed, self.scales())


def given_names(names: list[str]) -> list[str] | None:
    """The names, unless CatBoost made them up."""
    return None if all(name in ("", str(at)) for at, name in enumerate(names)) else names


def catboost_columns(width: int, texts: list[int]) -> list[Expected]:
    """What a model knows of its columns: it takes a category, even an integer, by its text."""
    return [TEXT if at in texts else NUMBER for at in range(width)]


def catboost_trees(saved: Saved, feed: Feed, scales: Scales) -> Trees:
    """The structure of a saved model."""
    feed.require_width(saved.ensemble.features)
    for at, hashes in saved.notes["categories"]:
        if feed.wires[at].dtype == OBJECT and feed.wires[at].shape == "steps":
            feed = feed.recoded({at: _hash})
        else:
            known = _integers_behind(hashes)
            feed = feed.recoded({at: _lookup(known)}, known=list(known))
    share = saved.notes["threshold"] or 0.5
    if scales.cut is not None:
        share = float(share) if str(share).replace(".", "", 1).isdecimal() else math.nan
        scales = replace(scales, cut=math.log(share / (1 - share)) if 0 < share < 1 else None)
    return trees_over(feed, saved.ensemble, scales)


def _hash(label: Any) -> float | None:
    """CatBoost takes text and whole numbers. Whole numbers reach here as floats."""
    if isinstance(label, Integral) or (isinstance(label, float) and label.is_integer()):
        label = str(int(label))
    return _core.importers.catboost_hashes([label])[0] if isinstance(label, str) else None


def _lookup(known: dict[float, float]) -> Callable[[Any], float | None]:
    return lambda number: None if math.isnan(number) else known.get(number, math.inf)


def _integers_behind(hashes: Iterable[int]) -> dict[float, float]:
    """The whole number that has each hash, since the model keeps no labels."""
    wanted = set(hashes)
    found: dict[float, float] = {}
    for numbers in _INTEGER_LABELS:
        pairs = zip(numbers, _core.importers.catboost_hashes([*map(str, numbers)]), strict=True)
        found |= {number: code for number, code in pairs if code in wanted}
        if wanted == set(found.values()):
            return found
    raise UnreadableModelError(
        "CatBoost reads a column of large integers as categories. Give it the type category."
    )
