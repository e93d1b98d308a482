"""LightGBM's boosters and their scikit-learn wrappers."""

import ctypes
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from whyfast import _core
from whyfast.errors import UnreadableModelError
from whyfast.models.circuit import Feed
from whyfast.models.circuit.stages import rounded
from whyfast.models.estimator import Scales
from whyfast.models.expected import NUMBER, UNKNOWN, Expected
from whyfast.models.trees.booster import Booster, Objective, Saved, has_codes
from whyfast.models.trees.structure import Trees, trees_over
from whyfast.typing import Data

_BRIEF_TREES = 1000
_DUMP_BYTES = 2**25
"""Room for nearly any model's text. What is not written to costs nothing."""


class LightGBM(Booster):
    """Both predict with the trees up to the best iteration, which are also those that they save."""

    package = "lightgbm"

    @property
    def is_bare(self) -> bool:
        """Whether it is a `Booster`."""
        return not hasattr(self.model, "fit")

    @property
    def _booster(self) -> Any:
        return self.model if self.is_bare else self.model.booster_

    @cached_property
    def _header(self) -> dict[str, str]:
        lines = self._booster.model_to_string(num_iteration=1).partition("\n\n")[0].splitlines()
        return {key: value for key, _, value in (line.partition("=") for line in lines)}

    def find_objective(self) -> Objective:
        """The objective in its header."""
        meaning = _core.importers.lightgbm_objective(self._header.get("objective", ""))
        return Objective(*(meaning or (None, False)), int(self._header["num_tree_per_iteration"]))

    def names(self) -> list[str] | None:
        """The columns that it was fitted on."""
        return given_names(self._booster.feature_name())

    def expected(self) -> list[Expected] | None:
        """What it knows of each of its columns."""
        booster = self._booster
        text = booster.model_to_string(num_iteration=1).encode()
        return lightgbm_columns(text, booster.num_feature(), booster.pandas_categorical)

    def margins(self, data: Data) -> Any:
        """The model's own raw output. A random forest's is a sum, which its prediction averages."""
        margins = self.model.predict(data, raw_score=True)
        if "average_output" not in self._header:
            return margins
        best = self._booster.best_iteration
        return margins / (best if best > 0 else self._booster.current_iteration())

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        """Keep its threads asleep, unless it is large enough for them to shorten the dump."""
        library, before = sys.modules["lightgbm.basic"]._LIB, ctypes.c_int()
        library.LGBM_GetMaxThreads(ctypes.byref(before))
        # The limit is the whole process's, so only a call that lowers it may raise it again.
        lowers = before.value != 1 and self._booster.num_trees() <= _BRIEF_TREES
        try:
            if lowers:
                library.LGBM_SetMaxThreads(1)
            yield
        finally:
            if lowers:
                library.LGBM_SetMaxThreads(before)

    def read(self, feed: Feed) -> Trees:
        """Its trees."""
        saved = Saved.of(_core.importers.read_lightgbm(self._dump(), feed.circuit.job))
        notes = saved.notes | {"categories": self._booster.pandas_categorical}
        return lightgbm_trees(replace(saved, notes=notes), feed, self.scales())

    def _dump(self) -> bytes:
        """The text of `model_to_string`, which would make one over a megabyte twice."""
        basic, booster = sys.modules["lightgbm.basic"], self._booster
        length = ctypes.c_int64(_DUMP_BYTES)
        while True:
            buffer = np.empty(length.value, np.uint8)
            room, start = ctypes.c_int64(len(buffer)), ctypes.c_void_p(buffer.ctypes.data)
            basic._safe_call(
                basic._LIB.LGBM_BoosterSaveModelToString(
                    booster._handle, 0, booster.best_iteration, 0, room, ctypes.byref(length), start
                )
            )
            if length.value <= len(buffer):
                return buffer[: length.value - 1].tobytes()


def given_names(names: list[str]) -> list[str] | None:
    """The names, unless LightGBM made them up."""
    return None if all(name == f"Column_{at}" for at, name in enumerate(names)) else names


def lightgbm_columns(text: bytes, width: int, stored: list[list[Any]] | None) -> list[Expected]:
    """What a model knows of its columns. It stores levels in order, but not whose they are."""
    found = re.search(rb"\[categorical_feature: ([\d,]*)\]", text)
    places = sorted(map(int, re.findall(rb"\d+", found[1]))) if found else []
    if stored and len(stored) != len(places):
        return [UNKNOWN] * width
    levels = dict(zip(places, stored or (), strict=False))
    return [
        Expected("category", tuple(levels[at]), needs_dtype=True) if at in levels else NUMBER
        for at in range(width)
    ]


def lightgbm_trees(saved: Saved, feed: Feed, scales: Scales) -> Trees:
    """The structure of a saved model."""
    labelled, stored = feed.categories(), saved.notes["categories"]
    declared = {at: column for at, column in labelled.items() if has_codes(column)}
    if stored is None:
        stored = [column.levels for column in declared.values()]
    elif len(declared) < len(stored):
        # A file has no library to insist on the type, and the labels say enough.
        declared = labelled
    if feed.form == "frame" and len(stored) != len(declared):
        raise UnreadableModelError(
            f"The model was fitted on {len(stored)} columns of type category, but the table has "
            f"{len(declared)}. Give each column the type that it had in training."
        )
    if feed.form != "frame" and feed.dtype != np.float64:
        feed = rounded(feed, np.float32)
    feed = feed.recoded({at: _coding(own) for at, own in zip(declared, stored, strict=False)})
    return trees_over(feed, saved.ensemble, scales)


def _coding(labels: Sequence[Any]) -> Callable[[Any], float]:
    """A level's place among those seen in training. Any other counts as missing."""
    codes = {label: float(code) for code, label in enumerate(labels)}
    return lambda label: codes.get(label, math.nan)
