"""Load boosters from files. The core parses them, so no library is needed and none can crash.

There is no `predict` to verify the import against, so only known formats and versions are loaded.
"""

import codecs
import gzip
import json
import os
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import OutputLinks
from whyfast._models.column_spec import ColumnSpec
from whyfast._models.pipeline import StepInput
from whyfast._models.trees import catboost, lightgbm, xgboost
from whyfast._models.trees.booster import BoosterAdapter, Objective, ParsedBooster
from whyfast._models.trees.ensemble import NativeTrees
from whyfast.errors import InputError, ModelError, UnreadableModelError

_ADVICE = "Load the model with its library, and pass it with a background."
_OTHER_FILES = {
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the model with git lfs pull.",
    b"______LightGBM_Binary": "is a LightGBM Dataset, not a model. Save one with save_model.",
    codecs.BOM_UTF16_LE: "has been converted to UTF-16. Save it again with save_model.",
}
_CACHED_FILES = 10
"""Enough for the folds of a cross-validation, each of which a call looks at several times."""

_NON_FINITE = {"NaN": 0.0, "Infinity": 1e39, "-Infinity": -1e39}


class _ModelFile(NamedTuple):
    parsed: ParsedBooster
    names: list[str] | None
    import_trees: Callable[[ParsedBooster, StepInput, OutputLinks], NativeTrees]
    columns: list[ColumnSpec]
    labels: list[Any] | None = None
    is_multilabel: bool = False
    replaced_intercepts: Floats | float = 0.0


def load_model(path: "str | os.PathLike[str]") -> "SavedModel | list[SavedModel]":
    """Load a saved booster once, to pass as `model` to any number of calls.

    The file of a LightGBM `CVBooster` gives the list of its folds.
    """
    data = _read_file(Path(path))
    if not data.startswith(b'{"boosters"'):
        return SavedModel(data)
    try:
        folds = [text.encode() for text in json.loads(data)["boosters"]]
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"The CVBooster is damaged: {error}. Save it again.") from error
    return [SavedModel(fold) for fold in folds]


class SavedModel(BoosterAdapter):
    """A model file of XGBoost (JSON, UBJSON), LightGBM (text) or CatBoost (binary, JSON)."""

    is_bare = True

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._contents = _parse(data)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as the file's content."""
        return SavedModel, (self.model,)

    @property
    def title(self) -> str:
        return "The saved model"

    @property
    def notes(self) -> dict[str, Any]:
        """What the file says of the model beside its trees."""
        return self._contents.parsed.notes

    def has_custom_objective(self) -> bool:
        """Whether the file records a custom objective. XGBoost's files never do."""
        if self.model.startswith(b"tree"):
            header = self.model[: self.model.find(b"\nTree=")]
            return b"\nobjective=" not in header or b"\nobjective=custom" in header
        return str(self.notes.get("loss")).startswith("PythonUserDefined")

    def column_specs(self) -> list[ColumnSpec] | None:
        return self._contents.columns

    def read_objective(self) -> Objective:
        return self._contents.parsed.objective

    def names(self) -> list[str] | None:
        return self._contents.names

    def labels(self) -> list[Any] | None:
        """Return a classifier's labels if the file has them, and otherwise 0, 1, ..."""
        numbers = super().labels()
        stored = self._contents.labels
        is_complete = numbers and isinstance(stored, list) and len(stored) == len(numbers)
        return stored if is_complete else numbers

    def is_multilabel(self) -> bool:
        return self._contents.is_multilabel

    def replaced_intercepts(self) -> Floats | float:
        return self._contents.replaced_intercepts

    def predict_margins(self, data: Data) -> Any:
        raise UnreadableModelError(f"This output cannot be computed from the file. {_ADVICE}")

    def predict_linked(self, data: Data) -> Any:
        return self.predict_margins(data)

    def import_trees(self, X: StepInput) -> NativeTrees:
        return self._contents.import_trees(self._contents.parsed, X, self.output_links())


def _read_file(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no model file at {str(path)!r}.")
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            # An editor may have added a byte order mark or blank lines.
            head = file.peek(16)
            start = head.removeprefix(codecs.BOM_UTF8).lstrip()
            if start.startswith((b"{", b"tree", b"CBM1")):
                file.read(len(head) - len(start))
                return file.read()
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ModelError(f"{path.name} is damaged: {error}. Save it again.") from error
    if not start:
        raise ModelError(f"{path.name} is empty. Save the model again.")
    for signature, problem in _OTHER_FILES.items():
        if start.startswith(signature):
            raise ModelError(f"{path.name} {problem}")
    raise ModelError(
        f"{path.name} is not a model that XGBoost (.json, .ubj), LightGBM or CatBoost saved with "
        "save_model, plain or gzipped. Load other files, such as pickles, yourself."
    )


@lru_cache(maxsize=_CACHED_FILES)
def _parse(data: bytes) -> _ModelFile:
    """Parse a file's content. Caching by content avoids repeat work and misses no edit."""
    job = _core.Job(1)
    try:
        if data.startswith(b"tree"):
            return _parse_lightgbm(data, job)
        if data.startswith(b"CBM1") or b'"features_info"' in data:
            return _parse_catboost(data, job)
        if b'"num_tree_per_iteration"' in data[:1000]:
            raise ModelError(
                "This is the JSON of LightGBM's dump_model, which LightGBM cannot load either. "
                "Save the model with save_model."
            )
        return _parse_xgboost(data, job)
    except UnreadableModelError as error:
        raise UnreadableModelError(f"{error} {_ADVICE}") from None
    except ModelError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ModelError(f"The model is damaged: {error}. Save it again.") from error


def _parse_lightgbm(data: bytes, job: _core.Job) -> _ModelFile:
    parsed = ParsedBooster.of(_core.importers.read_lightgbm(data, job))
    if parsed.notes["version"] not in ("v3", "v4"):
        raise UnreadableModelError("Only the files of LightGBM 3 and 4 are read.")
    columns = lightgbm.lightgbm_columns(
        data, parsed.ensemble.n_features, parsed.notes["categories"]
    )
    return _ModelFile(parsed, lightgbm.given_names(parsed.names), _lightgbm_trees, columns)


def _lightgbm_trees(parsed: ParsedBooster, X: StepInput, links: OutputLinks) -> NativeTrees:
    """A file truncated just before its levels looks like one from R or the command line."""
    if not parsed.notes["is_from_python"] and (columns := [*X.categories().values()]):
        raise InputError(
            f"The file lacks its last line, pandas_categorical, so it has no labels for "
            f"{columns[0].name!r}. Save it again from Python, or pass the codes as numbers."
        )
    return lightgbm.lightgbm_trees(parsed, X, links)


def _parse_catboost(data: bytes, job: _core.Job) -> _ModelFile:
    parsed = ParsedBooster.of(_core.importers.read_catboost(data, job))
    if not parsed.notes["loss"] and not data.startswith(b"CBM1"):
        parsed = catboost.with_stated_loss(parsed, json.loads(data).get("model_info", {}))
    features = catboost.features_of(parsed.notes)
    labels = catboost.class_labels(parsed.notes["classes"])
    is_multilabel = parsed.notes["loss"] in catboost.MULTILABEL_LOSSES
    names, columns = catboost.given_names(features), catboost.catboost_columns(features)
    return _ModelFile(parsed, names, catboost.catboost_trees, columns, labels, is_multilabel)


def _parse_xgboost(data: bytes, job: _core.Job) -> _ModelFile:
    if not data[1:2].isalpha() and any(word.encode() in data for word in _NON_FINITE):
        # XGBoost writes these words where JSON has none. NaN marks a threshold that is not used.
        data = json.dumps(json.loads(data, parse_constant=_NON_FINITE.get)).encode()
    parsed = ParsedBooster.of(_core.importers.read_xgboost(data, None, job))
    if not [1, 7] <= parsed.notes["version"] < [4]:
        raise UnreadableModelError("Only the files of XGBoost 1.7 to 3 are read.")
    return _ModelFile(
        parsed,
        parsed.names or None,
        partial(xgboost.xgboost_trees, marker=xgboost.missing_marker(parsed)),
        xgboost.xgboost_columns(parsed),
        None,
        parsed.notes["targets"] > 1,
        np.array(parsed.ensemble.intercepts),
    )
