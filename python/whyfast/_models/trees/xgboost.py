"""Import XGBoost boosters and their scikit-learn wrappers."""

import ctypes
import json
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import NativeModel, Output, OutputLinks
from whyfast._models.column_spec import NUMBER, ColumnSpec
from whyfast._models.offset_predictors import OffsetPredictor, flat_if_single
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.booster import BoosterAdapter, Objective, ParsedBooster, has_codes
from whyfast._models.trees.ensemble import NativeTrees, fold_into_trees
from whyfast._models.trees.openmp import one_thread
from whyfast._models.trees.xgboost_linear import LinearBooster
from whyfast._tables import Column, Schema
from whyfast._tables.column import is_missing
from whyfast.errors import InputError, UnreadableModelError

# Keyed by the type numbers in XGBoost's saved format.
_LEVEL_DTYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=9))


class XGBoostAdapter(BoosterAdapter):
    """A wrapper predicts with the trees up to its best iteration, and a bare booster with all."""

    package = "xgboost"

    @property
    def is_bare(self) -> bool:
        return not hasattr(self.model, "get_booster")

    @property
    def _booster(self) -> Any:
        return self.model if self.is_bare else self.model.get_booster()

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return dict(json.loads(self._booster.save_config())["learner"])

    @property
    def is_linear(self) -> bool:
        return bool(self._settings["gradient_booster"]["name"] == "gblinear")

    def read_objective(self) -> Objective:
        name, shape = self._settings["objective"]["name"], self._settings["learner_model_param"]
        targets = int(shape["num_target"])
        meaning = _core.importers.xgboost_objective(name, targets)
        return Objective(*(meaning or (None, False)), max(int(shape["num_class"]), targets))

    def is_multilabel(self) -> bool:
        return int(self._settings["learner_model_param"]["num_target"]) > 1

    def names(self) -> list[str] | None:
        return self._booster.feature_names or None

    def output_of(self, method: str) -> Output | None:
        is_linked = self._settings["objective"]["name"] not in ("binary:logitraw", "multi:softmax")
        return super().output_of(method) if is_linked or not self.is_bare else None

    def offset_predictor(self, output: Output) -> OffsetPredictor:
        predict: Any = self.predictor(output)
        return lambda data, offset: predict(data, base_margin=flat_if_single(offset))

    def replaced_intercepts(self) -> Floats:
        """A `base_margin` takes the place of `base_score`."""
        if self.is_linear:
            return LinearBooster.of(self._booster).base_scores
        return np.array(self._parse(_core.Job(1)).ensemble.intercepts)

    def predict_margins(self, data: Data, **options: Any) -> Any:
        predict = self._predict if self.is_bare else self.model.predict
        return predict(data, output_margin=True, **options)

    def predict_linked(self, data: Data, **options: Any) -> Any:
        if not self.is_bare:
            return self.model.predict(data, **options)
        from scipy.special import expit, softmax

        # These two objectives predict margins or labels, not probabilities.
        match self._settings["objective"]["name"]:
            case "binary:logitraw":
                return expit(self.predict_margins(data, **options))
            case "multi:softmax":
                return softmax(self.predict_margins(data, **options), axis=1)
        return self._predict(data, **options)

    def _predict(self, data: Data, base_margin: Floats | None = None, **options: bool) -> Any:
        matrix = sys.modules["xgboost"].DMatrix(
            data, base_margin=base_margin, enable_categorical=True
        )
        # The columns are in the model's order already, and an array has no names to validate.
        return self.model.predict(matrix, validate_features=False, **options)

    def on_one_thread(self) -> AbstractContextManager[Any]:
        return one_thread(self.package)

    def column_specs(self) -> list[ColumnSpec] | None:
        try:
            return xgboost_columns(self._parse(_core.Job(1)))
        except UnreadableModelError:
            return super().column_specs()

    def input_schema(self, schema: Schema) -> Schema:
        """Return the schema unchanged, or raise if the model would misread its category codes."""
        if merged := [i for i, column in enumerate(schema.columns) if _has_shifted_codes(column)]:
            with suppress(UnreadableModelError):
                known = _stored_categories(self._parse(_core.Job(1)))
                for i in set(merged) - known.keys():
                    raise _shifted_codes_error(schema.columns[i])
        return schema

    def _parse(self, job: _core.Job) -> ParsedBooster:
        return ParsedBooster.of(_core.importers.read_xgboost(self._dump(), not self.is_bare, job))

    def _dump(self) -> bytes:
        """Return the bytes of `save_raw`, without its zeroed buffer and two copies."""
        core, length, start = sys.modules["xgboost.core"], ctypes.c_uint64(), ctypes.c_void_p()
        core._check_call(
            core._LIB.XGBoosterSaveModelToBuffer(
                self._booster.handle,
                b'{"format": "ubj"}',
                ctypes.byref(length),
                ctypes.byref(start),
            )
        )
        return bytes((ctypes.c_char * length.value).from_address(start.value or 0))

    def import_margins(self, X: StepInput) -> NativeModel:
        if not self.is_linear:
            return self.import_trees(X)
        marker = getattr(self.model, "missing", None)
        return LinearBooster.of(self._booster).to_native(X, self.output_links(), marker)

    def import_trees(self, X: StepInput) -> NativeTrees:
        parsed = self._parse(X.graph.job)
        marker = getattr(self.model, "missing", None)
        return xgboost_trees(parsed, X, self.output_links(), marker, allow_inf=not self.is_bare)


def xgboost_trees(
    parsed: ParsedBooster,
    X: StepInput,
    links: OutputLinks,
    marker: float | None = None,
    *,
    allow_inf: bool = False,
) -> NativeTrees:
    """Import a parsed model. `marker` is its `missing=` parameter, if any."""
    ensemble, graph = parsed.ensemble, X.graph
    X.require_width(ensemble.n_features)
    is_transformed = not X.is_plain and not all(derived.is_raw for derived in X.columns)
    if graph.schema.backend.is_sparse and is_transformed:
        raise UnreadableModelError(
            "XGBoost tells stored zeros from absent ones after a transformer."
        )
    marker = None if marker is None or math.isnan(marker) else marker
    if graph.schema.is_mixed and marker != 0:
        raise InputError(
            "XGBoost takes the absent cells of a sparse table for missing, and a dense table's "
            "zeros for zeros. Pass X and the background both sparse or both dense."
        )
    if marker is not None or X.form == "sparse":
        ensemble = ensemble.with_missing_marker(marker, X.form == "sparse", graph.job)
    known = _stored_categories(parsed)
    categorical = X.categories()
    if X.form == "frame" and (not_categorical := sorted(known.keys() - categorical.keys())):
        name = graph.schema.names[X.columns[not_categorical[0]].source]
        raise UnreadableModelError(
            f"The model was fitted with {name!r} as a category. Give it that type."
        )
    _check_codes(parsed, X, {i: column for i, column in categorical.items() if i not in known})
    coded = {i: column for i, column in categorical.items() if i in known or has_codes(column)}
    X = X.recode({i: _level_encoder(column, known.get(i)) for i, column in coded.items()})
    if not allow_inf and not (marker is not None and math.isinf(marker)):
        X.require_range(float(np.finfo(np.float32).max), missing=True)
    return fold_into_trees(X, ensemble, links, np.float32)


def _check_codes(parsed: ParsedBooster, X: StepInput, columns: dict[int, Column]) -> None:
    """Reject categorical columns that the model has no labels for and would misread."""
    if not columns:
        return
    types = parsed.notes["feature_types"]
    wanted = [i in columns for i in range(parsed.ensemble.n_features)]
    breakpoints = parsed.ensemble.breakpoints(wanted, X.graph.job)
    for i, column in columns.items():
        if types and types[i] != "c":
            raise UnreadableModelError(
                f"The model was fitted with {column.name!r} as numbers. Give it a numeric type."
            )
        if not has_codes(column):
            raise UnreadableModelError(
                f"The model has no labels for {column.name!r}. Give it the type that it had in "
                "training."
            )
        # The last breakpoint lies just above the highest code that a split uses.
        lacks_levels = bool(types) and np.max(breakpoints[i], initial=0) > len(column.levels) + 0.5
        if lacks_levels or _has_shifted_codes(column):
            raise _shifted_codes_error(column)


def _has_shifted_codes(column: Column) -> bool:
    """Whether merging tables changed the codes of a later table's levels."""
    is_changed = column.n_initial_levels < len(column.levels) or column.is_reordered
    return is_changed and has_codes(column)


def _shifted_codes_error(column: Column) -> InputError:
    return InputError(
        f"This XGBoost model knows the levels of {column.name!r} only by their codes, and a table "
        "lacks some of them or orders them otherwise. Give the column, in X and in the background, "
        "the dtype that it had in training, with all its levels in the same order."
    )


def missing_marker(parsed: ParsedBooster) -> float | None:
    """Return the `missing=` of the wrapper that saved a file. From 2.0 on, it is not saved."""
    marker = json.loads(parsed.notes["scikit_learn"] or "{}").get("missing")
    return None if marker is None else float(marker)


def xgboost_columns(parsed: ParsedBooster) -> list[ColumnSpec]:
    """Return a parsed model's column specs. Before 3.1, it stores no category labels."""
    columns = [NUMBER] * parsed.ensemble.n_features
    for i, kind in enumerate(parsed.notes["feature_types"]):
        if kind == "c":
            columns[i] = ColumnSpec("category", needs_dtype=True)
    for i, stored in _stored_categories(parsed).items():
        # Up to 3.2, labels beyond ASCII are stored garbled, in signed bytes.
        is_garbled = "offsets" in stored and min(stored.get("values") or [0]) < 0
        levels = () if is_garbled else tuple(_training_labels(stored))
        columns[i] = ColumnSpec("category", levels, True, dtype=_level_dtype(stored))
    return columns


def _level_dtype(stored: dict[str, Any]) -> np.dtype[Any] | None:
    return None if "offsets" in stored else np.dtype(_LEVEL_DTYPES[stored["type"]])


def _stored_categories(parsed: ParsedBooster) -> dict[int, dict[str, Any]]:
    stored = enumerate(parsed.notes["categories"] or ())
    return {i: labels for i, labels in stored if labels.get("offsets") or labels.get("values")}


def _training_labels(stored: dict[str, Any], levels: Sequence[Any] = ()) -> list[Any]:
    """Return the training labels, which are `levels` if those would be stored identically."""
    if "offsets" not in stored:
        # Unsigned labels are stored as the signed ones with the same bits.
        numbers = np.array([int(label) % 2**64 for label in stored["values"]], np.uint64)
        return list(numbers.astype(_level_dtype(stored)).tolist())
    text = bytes(int(byte) % 256 for byte in stored.get("utf8_bytes", stored.get("values", ())))
    bounds = [int(offset) for offset in stored["offsets"]]
    # Up to 3.2, XGBoost cuts the labels' bytes by their lengths in characters.
    names = [str(level) for level in levels]
    if bounds[1:] == np.cumsum([*map(len, names)]).tolist() and "".join(names).encode().startswith(
        text
    ):
        return list(levels)
    return [text[start:end].decode(errors="replace") for start, end in pairwise(bounds)]


def _level_encoder(column: Column, stored: dict[str, Any] | None) -> Callable[[Any], float | None]:
    """Map a level to its index among the training labels if stored, else among `column.levels`."""
    labels = column.levels if stored is None else _training_labels(stored, column.levels)
    codes = {label: float(code) for code, label in enumerate(labels)}
    return lambda label: math.nan if is_missing(label) else codes.get(label)
