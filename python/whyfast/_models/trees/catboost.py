"""Import CatBoost models."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data
from whyfast._models.adapter import Output, OutputLinks, Predictor
from whyfast._models.column_spec import NUMBER, TEXT, UNKNOWN, ColumnSpec
from whyfast._models.levels import hash_label, placeholder_hash
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.booster import BoosterAdapter, Objective, ParsedBooster, has_codes
from whyfast._models.trees.ensemble import NativeTrees, fold_into_trees
from whyfast._tables import Column
from whyfast.errors import UnreadableModelError

MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
_LABEL_TYPES = {"Boolean": bool, "Integer": int, "Float": float}

# The ranges to search for the integers behind a category's hashes, most likely first.
_INTEGER_LABELS = (range(-16, 256), range(256, 4096), range(4096, 2**17))


class _Feature(NamedTuple):
    """A feature of a model. `drop_unused_features` leaves gaps between their columns."""

    column: int
    name: str
    kind: Literal["number", "category", "text", "embedding"]
    hashes: list[int]
    has_all_hashes: bool
    has_statistics: bool


class CatBoostAdapter(BoosterAdapter):
    """A classifier, regressor or ranker, or their base class, whose `predict` returns margins."""

    package = "catboost"

    @property
    def is_bare(self) -> bool:
        bases = {base.__name__ for base in type(self.model).__mro__}
        return not bases & {"CatBoostClassifier", "CatBoostRegressor"}

    @cached_property
    def _notes(self) -> dict[str, Any]:
        dump = self.model._object._serialize_model()
        return dict(json.loads(_core.importers.describe_catboost(dump)))

    def _metadata(self, key: str) -> dict[str, Any]:
        return dict(json.loads(self.model.get_metadata().get(key, "{}")))

    @cached_property
    def _loss(self) -> str:
        """A sum of models has no training parameters, and stores its loss separately."""
        loss = self._metadata("params").get("loss_function") or self._metadata("loss_function")
        return str(loss.get("type", ""))

    @cached_property
    def _present_classes(self) -> list[int] | None:
        """The indices of the classes that have a margin, if others were declared but absent."""
        if not self._loss.startswith("MultiClass"):
            return None
        indices = [int(i) for i in self._metadata("class_params").get("class_to_label", ())]
        return indices if 0 < len(indices) < len(self.model.classes_) else None

    @property
    def _width(self) -> int:
        """The number of training columns; 0 for a sum of models or a loaded model."""
        return getattr(self.model, "n_features_in_", None) or 0

    def read_objective(self) -> Objective:
        margins = np.size(self.model.get_scale_and_bias()[1])
        return Objective(*_core.importers.catboost_objective(self._loss), margins)

    def has_custom_objective(self) -> bool:
        return self._loss.startswith("PythonUserDefined")

    def labels(self) -> list[Any] | None:
        """Return the classes seen in training. A regressor's `classes_` is empty."""
        classes = np.asarray(self.model.classes_)[self._present_classes or slice(None)].tolist()
        return classes or ([0, 1] if self.objective.classifies else None)

    def is_multilabel(self) -> bool:
        return self._loss in MULTILABEL_LOSSES

    def names(self) -> list[str] | None:
        names: list[str] = self.model.feature_names_
        if all(name in ("", str(i)) for i, name in enumerate(names)):
            return None
        return given_names(features_of(self._notes)) if "".join(names).isdecimal() else names

    def column_specs(self) -> list[ColumnSpec] | None:
        return catboost_columns(features_of(self._notes), self._width)

    def output_of(self, method: str) -> Output | None:
        return "raw" if self.is_bare else super().output_of(method)

    def predictor(self, output: Output) -> Predictor | None:
        """Return the model's function, without the columns of classes absent from training."""
        predict = super().predictor(output)
        if predict is None or (self._present_classes is None and not self._needs_pool):
            return predict
        return partial(self._predict_adjusted, predict)

    def _predict_adjusted(self, predict: Predictor, data: Data) -> Any:
        return self._drop_absent_classes(predict(self._as_pool(data)))

    def _drop_absent_classes(self, predictions: Any) -> Any:
        present = self._present_classes
        is_padded = present and np.shape(predictions)[1:] == (len(self.model.classes_),)
        return predictions[:, present] if is_padded else predictions

    @cached_property
    def _needs_pool(self) -> bool:
        """Whether dropped features would make it look for categories in the wrong columns."""
        if not self.model.get_cat_feature_indices() and not self.model.get_text_feature_indices():
            return False
        features = features_of(self._notes)
        return given_names(features) is not None and _has_gaps(features)

    def _as_pool(self, data: Data) -> Any:
        """CatBoost matches the columns of a `Pool` by their names."""
        if not self._needs_pool or list(getattr(data, "columns", ())) != self.names():
            return data
        kinds = [feature.kind for feature in features_of(self._notes)]
        categories, texts = (
            [i for i, each in enumerate(kinds) if each == kind] for kind in ("category", "text")
        )
        pool = sys.modules["catboost"].Pool
        return pool(data, cat_features=categories or None, text_features=texts or None)

    def predict_margins(self, data: Data) -> Any:
        if self.is_bare:
            return self._drop_absent_classes(self.model.predict(data))
        return self._drop_absent_classes(self.model.predict(data, prediction_type="RawFormulaVal"))

    def predict_linked(self, data: Data) -> Any:
        if not self.is_bare:
            return self.model.predict(data)
        if self.is_classifier():
            return self.model.predict(data, prediction_type="Probability")
        if self.has_link:
            kind = self._loss if self.objective.link is None else "Exponent"
            return self.model.predict(data, prediction_type=kind)
        return self.predict_margins(data)

    def import_trees(self, X: StepInput) -> NativeTrees:
        dump = self.model._object._serialize_model()
        parsed = ParsedBooster.of(_core.importers.read_catboost(dump, X.graph.job))
        return catboost_trees(parsed, X, self.output_links(), self._width)


def features_of(notes: dict[str, Any]) -> list[_Feature]:
    return [_Feature(**feature) for feature in notes["features"]]


def with_stated_loss(parsed: ParsedBooster, metadata: dict[str, Any]) -> ParsedBooster:
    """Set the loss of a sum of models, whose JSON file stores it as a nested JSON string."""
    stated = json.loads(metadata.get("loss_function", "{}"))
    loss, power = stated.get("type", ""), stated.get("params", {}).get("variance_power")
    objective = Objective(*_core.importers.catboost_objective(loss), parsed.ensemble.n_margins)
    notes = parsed.notes | {"loss": loss, "variance_power": power}
    return replace(parsed, objective=objective, notes=notes)


def class_labels(settings: dict[str, Any] | None) -> list[Any] | None:
    """Return the label of each class that a saved model saw in training."""
    if not settings:
        return None
    indices = [int(i) for i in settings.get("class_to_label") or ()]
    names = settings.get("class_names")
    labels = ([names[i] for i in indices] or names) if names else indices
    convert = _LABEL_TYPES.get(settings.get("class_label_type", ""))
    return [*map(convert, labels)] if convert else labels


def _has_gaps(features: list[_Feature]) -> bool:
    return bool(features) and features[-1].column >= len(features)


def given_names(features: list[_Feature]) -> list[str] | None:
    """Return the names, or None if CatBoost generated them."""
    is_unnamed = all(feature.name in ("", str(feature.column)) for feature in features)
    return None if is_unnamed else [feature.name for feature in features]


def catboost_columns(features: list[_Feature], width: int = 0) -> list[ColumnSpec]:
    """Return a model's column specs. `width` is the number of training columns, if known.

    A dropped feature's name is lost, so it keeps its position only in a model without names.
    """
    if given_names(features) or not features:
        return [_column_spec(feature) for feature in features]
    columns = [replace(UNKNOWN, is_used=False)] * max(width, features[-1].column + 1)
    for feature in features:
        columns[feature.column] = _column_spec(feature)
    return columns


def _column_spec(feature: _Feature) -> ColumnSpec:
    """CatBoost hashes every category, even an integer, as text.

    For a one-hot category it stores only the labels that a split uses, which may be few.
    """
    if feature.kind == "category":
        hashes = frozenset(feature.hashes)
        # The key of a combination of several categories does not give their hashes back.
        spec = (
            replace(TEXT, hashes=hashes)
            if feature.has_all_hashes or not feature.has_statistics
            else TEXT
        )
        if not hashes:
            return spec
        has_seen = partial(_contains_labels, hashes)
        return replace(spec, has_seen=has_seen, has_all_levels=feature.has_all_hashes)
    return {"number": NUMBER, "embedding": UNKNOWN}.get(feature.kind, TEXT)


def _contains_labels(hashes: frozenset[int], labels: Sequence[str]) -> list[bool]:
    return [code in hashes for code in _core.importers.catboost_hashes(list(labels))]


def catboost_trees(
    parsed: ParsedBooster, X: StepInput, links: OutputLinks, width: int = 0
) -> NativeTrees:
    """Import a parsed model. `width` is the number of training columns, if known."""
    features = features_of(parsed.notes)
    X = _drop_unused_columns(X, features, width)
    for i, column in X.categories().items():
        if features[i].kind == "number" and has_codes(column):
            raise UnreadableModelError(
                f"CatBoost was fitted with {column.name!r} as numbers, but it has type category."
            )
    X, ensemble = _hash_categories(X, features, parsed.ensemble)
    cutoff = parsed.notes["threshold"] or 0.5
    if links.threshold is not None:
        cutoff = float(cutoff) if str(cutoff).replace(".", "", 1).isdecimal() else math.nan
        links = replace(
            links, threshold=math.log(cutoff / (1 - cutoff)) if 0 < cutoff < 1 else None
        )
    return fold_into_trees(X, ensemble, links)


def _hash_categories(
    X: StepInput, features: list[_Feature], ensemble: "_core.importers.Ensemble"
) -> tuple[StepInput, "_core.importers.Ensemble"]:
    """Make each category reach the trees as its hash.

    Levels are hashed here. The core hashes a column of integers, which can hold any number, unless
    the trees only compare it with a few known ones.
    """
    integers = []
    for i, feature in enumerate(features):
        if feature.kind != "category":
            continue
        derived = X.columns[i]
        column = X.graph.schema.columns[derived.source]
        if derived.is_raw and _holds_floats(column):
            raise UnreadableModelError(
                f"CatBoost takes the category {column.name!r} as text or integers, not as floats."
            )
        if derived.transform_type == "steps":
            X = X.recode({i: _hash})
            continue
        is_listed = not feature.has_statistics or (feature.has_all_hashes and not derived.is_raw)
        if is_listed and (known := _invert_hashes(feature.hashes)) is not None:
            X = X.recode({i: _lookup(known)}, known=list(known))
        elif derived.is_raw:
            X.graph.takes_missing[derived.source] = False
            integers.append(i)
        else:
            raise UnreadableModelError(
                f"A transformer computes the integers that CatBoost reads as {column.name!r}."
            )
    return X, ensemble.hash_integers(integers, X.graph.job) if integers else ensemble


def _drop_unused_columns(X: StepInput, features: list[_Feature], width: int) -> StepInput:
    """Remove the columns of dropped features. A frame matched by name already lacks them."""
    count, has_gaps = len(X.columns), _has_gaps(features)
    if count == len(features) and (not has_gaps or (X.form == "frame" and given_names(features))):
        return X
    min_width = features[-1].column + 1
    # Features that were dropped from the end leave no trace.
    if count < min_width or not (has_gaps or count == width):
        X.require_width(min_width)
    return X.select([feature.column for feature in features])


def _holds_floats(column: Column) -> bool:
    return column.kind == "float" or any(isinstance(level, float) for level in column.levels)


def _hash(label: Any) -> float | None:
    """Hash a level, unless it is the placeholder of a hash. Integers arrive here as floats."""
    code = placeholder_hash(label)
    return hash_label(label) if code is None else code


def _lookup(known: dict[float, float]) -> Callable[[Any], float | None]:
    return lambda number: None if math.isnan(number) else known.get(number, math.inf)


def _invert_hashes(hashes: Iterable[int]) -> dict[float, float] | None:
    """Search for the integer behind each hash, since the model stores no labels."""
    wanted = set(hashes)
    found: dict[float, float] = {}
    for numbers in _INTEGER_LABELS:
        pairs = zip(numbers, _core.importers.catboost_hashes([*map(str, numbers)]), strict=True)
        found |= {number: code for number, code in pairs if code in wanted}
        if wanted == set(found.values()):
            return found
    return None
