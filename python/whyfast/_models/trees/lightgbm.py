"""Import LightGBM boosters and their scikit-learn wrappers."""

import ctypes
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data
from whyfast._base.validation import format_list
from whyfast._models.adapter import OutputLinks
from whyfast._models.column_spec import NUMBER, ColumnSpec, spec_from_levels
from whyfast._models.level_pairing import MAX_COMPARED_VALUES, ColumnEvidence, LevelPairing
from whyfast._models.pipeline import StepInput
from whyfast._models.pipeline.steps import cast_to
from whyfast._models.trees.booster import BoosterAdapter, Objective, ParsedBooster, has_codes
from whyfast._models.trees.ensemble import NativeTrees, fold_into_trees
from whyfast._tables.column import is_missing
from whyfast.errors import InputError, ModelError, UnreadableModelError

_MAX_SINGLE_THREAD_TREES = 1000
_DUMP_BYTES = 2**25
"""The initial buffer size, enough for nearly any model. Untouched pages cost nothing."""


class LightGBMAdapter(BoosterAdapter):
    """Wrappers and boosters both predict with, and save, the trees up to the best iteration."""

    package = "lightgbm"

    @property
    def is_bare(self) -> bool:
        return not hasattr(self.model, "fit")

    @property
    def _booster(self) -> Any:
        return self.model if self.is_bare else self.model.booster_

    def _first_iteration(self) -> str:
        """Return the model's text with one iteration. Threads woken for it would spin for 5 ms."""
        with ExitStack() as limits:
            with suppress(Exception):  # The limit only saves time, and needs private names.
                limits.enter_context(self.on_one_thread())
            return str(self._booster.model_to_string(num_iteration=1))

    @cached_property
    def _header(self) -> dict[str, str]:
        lines = self._first_iteration().partition("\n\n")[0].splitlines()
        return {key: value for key, _, value in (line.partition("=") for line in lines)}

    def read_objective(self) -> Objective:
        meaning = _core.importers.lightgbm_objective(self._header.get("objective", ""))
        return Objective(*(meaning or (None, False)), int(self._header["num_tree_per_iteration"]))

    def has_custom_objective(self) -> bool:
        return self._header.get("objective", "custom") == "custom"

    def names(self) -> list[str] | None:
        return given_names(self._booster.feature_name())

    def column_specs(self) -> list[ColumnSpec] | None:
        booster, text = self._booster, self._first_iteration().encode()
        return lightgbm_columns(text, booster.num_feature(), booster.pandas_categorical)

    def predict_margins(self, data: Data) -> Any:
        """A random forest's raw score is a sum, but its prediction uses the mean."""
        margins = self.model.predict(data, raw_score=True)
        if "average_output" not in self._header:
            return margins
        best = self._booster.best_iteration
        return margins / (best if best > 0 else self._booster.current_iteration())

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        """Use one thread, unless the model is large enough for threads to speed up the dump."""
        library, previous = sys.modules["lightgbm.basic"]._LIB, ctypes.c_int()
        library.LGBM_GetMaxThreads(ctypes.byref(previous))
        # The limit is the whole process's, so only a call that lowers it may raise it again.
        lowers = previous.value != 1 and self._booster.num_trees() <= _MAX_SINGLE_THREAD_TREES
        try:
            if lowers:
                library.LGBM_SetMaxThreads(1)
            yield
        finally:
            if lowers:
                library.LGBM_SetMaxThreads(previous)

    def import_trees(self, X: StepInput) -> NativeTrees:
        # A wrapper hands its own parameters to `predict`. A bare booster does not.
        settings = {} if self.is_bare else vars(self.model).get("_other_params", {})
        if str(settings.get("pred_early_stop")).lower() in ("true", "+"):
            raise UnreadableModelError("With pred_early_stop, a row may skip some of the trees.")
        parsed = ParsedBooster.of(_core.importers.read_lightgbm(self._dump(), X.graph.job))
        # A wrapper converts objects to float64, before its booster would make them float32.
        X = X if self.is_bare or X.form == "frame" else X.to_numeric()
        return _import_trees(parsed, X, self.output_links(), self._booster.pandas_categorical)

    def _dump(self) -> bytes:
        """Return the text of `model_to_string`, which serialises a model over 1 MB twice."""
        basic, booster = sys.modules["lightgbm.basic"], self._booster
        length = ctypes.c_int64(_DUMP_BYTES)
        while True:
            buffer = np.empty(length.value, np.uint8)
            capacity, start = ctypes.c_int64(len(buffer)), ctypes.c_void_p(buffer.ctypes.data)
            basic._safe_call(
                basic._LIB.LGBM_BoosterSaveModelToString(
                    booster._handle,
                    0,
                    booster.best_iteration,
                    0,
                    capacity,
                    ctypes.byref(length),
                    start,
                )
            )
            if length.value <= len(buffer):
                return buffer[: length.value - 1].tobytes()


def given_names(names: list[str]) -> list[str] | None:
    """Return the names, or None if LightGBM generated them."""
    return None if all(name == f"Column_{i}" for i, name in enumerate(names)) else names


def lightgbm_columns(text: bytes, width: int, stored: list[list[Any]] | None) -> list[ColumnSpec]:
    if not stored:
        return [NUMBER] * width
    found = re.search(rb"^feature_infos=(.*)$", text, re.MULTILINE)
    pairing = _pairing(stored, found[1].decode().split() if found else [], width)
    levels = pairing.most_likely()
    return [replace(spec_from_levels(levels.get(i)), pairing=(pairing, i)) for i in range(width)]


def lightgbm_trees(parsed: ParsedBooster, X: StepInput, links: OutputLinks) -> NativeTrees:
    """Import a model file. A text column may replace a category whose levels the file stores."""
    stored, categorical = parsed.notes["categories"], X.categories()
    if not stored or X.form != "frame":
        return _import_trees(parsed, X, links, stored)
    X.require_width(width := parsed.ensemble.n_features)
    evidence = {i: ColumnEvidence((), False) for i in range(width)} | {
        i: ColumnEvidence(column.levels[:MAX_COMPARED_VALUES], True)
        for i, column in categorical.items()
    }
    paired = _pairing(stored, parsed.notes["feature_infos"], width).resolve(evidence)
    names = X.graph.schema.names
    for i, levels in paired.items():
        if i not in categorical or not _have_same_type(categorical[i].levels, levels):
            raise InputError(
                f"The model was fitted with {names[i]!r} as a category of the levels "
                f"{format_list(levels, 5)}. Give the column that type."
            )
    for i, column in categorical.items():
        if i not in paired and has_codes(column):
            raise InputError(
                f"The model was fitted with {names[i]!r} as numbers, not as a category. Give the "
                "column that type."
            )
    X = X.recode({i: _level_encoder(levels) for i, levels in paired.items()})
    return fold_into_trees(X, parsed.ensemble, links)


def _import_trees(
    parsed: ParsedBooster, X: StepInput, links: OutputLinks, stored: list[list[Any]] | None
) -> NativeTrees:
    """Import the trees as LightGBM applies them: the nth level list encodes the nth category."""
    declared = {i: column for i, column in X.categories().items() if has_codes(column)}
    if stored is None:
        stored = [list(column.levels) for column in declared.values()]
    if X.form == "frame" and len(stored) != len(declared):
        raise UnreadableModelError(
            f"The model was fitted on {len(stored)} columns of type category, but the table has "
            f"{len(declared)}. Give each column the type that it had in training."
        )
    if X.form != "frame" and X.array_type != np.float64:
        X = cast_to(X, np.float32)
    X = X.recode({i: _level_encoder(levels) for i, levels in zip(declared, stored, strict=False)})
    return fold_into_trees(X, parsed.ensemble, links)


def _pairing(stored: list[list[Any]], feature_infos: list[str], width: int) -> LevelPairing:
    if len(feature_infos) != width or len(stored) > width:
        raise ModelError("The model is damaged: its categories do not fit its features.")
    return LevelPairing(stored, feature_infos)


def _have_same_type(given: Sequence[Any], known: Sequence[Any]) -> bool:
    """Whether both are text or both are not, since no text equals a number."""
    kinds = [{isinstance(x, str) for x in levels if not is_missing(x)} for levels in (given, known)]
    return kinds[0] <= kinds[1] or not kinds[1]


def _level_encoder(labels: Sequence[Any]) -> Callable[[Any], float]:
    """Map a level to its index among the training levels, and any other to missing."""
    codes = {label: float(code) for code, label in enumerate(labels)}
    return lambda label: codes.get(label, math.nan)
