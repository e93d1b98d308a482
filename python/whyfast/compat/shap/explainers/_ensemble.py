"""`TreeExplainer.model`: a tree model's predictions, and its nodes as arrays."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from whyfast._base.validation import check_choice
from whyfast._models import infer_column_specs, with_offset
from whyfast._models.adapter import ModelAdapter
from whyfast._models.consistency import Fingerprint
from whyfast._models.mean import MeanAdapter
from whyfast._models.meta import ensembles
from whyfast._models.outputs import choose_output
from whyfast._models.pipeline.adapter import PipelineAdapter
from whyfast._models.registry import get_adapter
from whyfast._models.trees.arrays import ArrayTrees, ArrayTreesAdapter
from whyfast._models.trees.booster import BoosterAdapter
from whyfast._models.trees.ebm import EBMAdapter
from whyfast._models.trees.ngboost import NGBoostParameter
from whyfast._models.trees.sklearn import ForestAdapter, SklearnTreesAdapter
from whyfast._models.trees.xgboost import XGBoostAdapter
from whyfast._tables import read_like
from whyfast.compat.shap._algorithms.tree_ensemble import TreeEnsembleView
from whyfast.compat.shap._algorithms.value_functions import MaskedPredictor, loss
from whyfast.compat.shap.explainers._rows import InputRows, squeeze_output, table_kind
from whyfast.compat.shap.explainers._single_tree import (
    NODE_ARRAYS,
    SingleTree,
    as_array_trees,
    tree_of_nodes,
)
from whyfast.compat.shap.utils._exceptions import InvalidModelError
from whyfast.errors import InputError, InputTypeError

_OUTPUTS = ("raw", "margin", "probability", "predict_proba", "predict", "log_loss", "logloss")
_SUMS = (ensembles.VotingAdapter, ensembles.BaggingAdapter, ensembles.MultiOutputAdapter)


def tree_estimator(model: Any) -> Any:
    """Return the adapter of a tree model, or of the one that ends a Pipeline; else None."""
    try:
        estimator, bound = get_adapter(model)
    except InputTypeError:
        return None
    while isinstance(estimator, PipelineAdapter):
        estimator = estimator.final
    return estimator if bound is None and _is_trees(estimator) else None


def _is_trees(adapter: ModelAdapter) -> bool:
    """Whether it is a tree model, or a list, a vote or a set of outputs of such models."""
    if isinstance(adapter, PipelineAdapter):
        return _is_trees(adapter.final)
    if isinstance(adapter, MeanAdapter):
        return all(map(_is_trees, adapter.members))
    if isinstance(adapter, _SUMS):
        return all(_is_trees(adapter.adapter_of(member)) for member in adapter.members())
    if isinstance(adapter, BoosterAdapter):
        return not adapter.is_linear
    return isinstance(adapter, SklearnTreesAdapter | EBMAdapter | ArrayTreesAdapter)


class TreeEnsemble:
    """A tree model on one of shap's scales.

    Besides `trees`, it has each array of a `SingleTree` for all trees at once, padded with -1.
    """

    _latest: tuple[Any, Any, TreeEnsembleView, TreeEnsembleView] | None = None
    """The last background and options of `read`, the whole model's trees, and the result."""

    fingerprint: Fingerprint | None = None
    """The model's fingerprint when it was first imported."""

    _all_rounds: Any = None
    """An early-stopped XGBoost model with the rounds after its best one, for `tree_limit`."""

    def __init__(
        self, model: Any, data: Any = None, data_missing: Any = None, model_output: Any = "raw"
    ) -> None:
        self.original_model, self.data = model, data
        if hasattr(model, "base_models") and not isinstance(model_output, str):
            model, model_output = NGBoostParameter(model, model_output), "raw"
        elif hasattr(model, "base_models") and model_output == "raw":
            model = NGBoostParameter(model, 0)
        self.native = as_array_trees(model) or getattr(model, "detector_", model)
        self._estimator: Any = tree_estimator(self.native)
        if self._estimator is None:
            raise InvalidModelError(
                f"TreeExplainer cannot read a {type(model).__name__}. It takes fitted trees "
                "of scikit-learn, XGBoost, LightGBM and CatBoost; for others use shap.Explainer."
            )
        check_choice("model_output", model_output, _OUTPUTS)
        self.model_output = {"margin": "raw", "logloss": "log_loss"}.get(model_output, model_output)
        adapter = self._estimator
        if isinstance(adapter, XGBoostAdapter) and adapter.model is self.native:
            self.native, self._all_rounds = _best_and_all_rounds(adapter)
        self.model_type = adapter.package if isinstance(adapter, BoosterAdapter) else "internal"
        self.names = get_adapter(self.native)[0].names()
        self.classifies = adapter.is_classifier()

    @property
    def scale(self) -> str | None:
        """The native name of the scale; None for the one on which the trees add up."""
        if self.model_output == "raw":
            return None
        return "probability" if self.classifies else "prediction"

    @cached_property
    def has_both_classes(self) -> bool:
        """Whether shap gives two outputs where the native code gives the second class's alone."""
        classes = self._estimator.classes() if self.classifies else ()
        is_pair = len(classes) == 2 and np.ndim(classes) == 1
        if not is_pair or self.model_output == "log_loss":
            return False
        is_mean = isinstance(self._estimator, ForestAdapter) or (
            choose_output(self._estimator, None, additive=True) == "probability"
        )
        return is_mean or self.model_output == "predict_proba"

    @property
    def is_log_odds(self) -> bool:
        return self.scale is None and self.classifies and self._estimator.scale("raw") == "log-odds"

    @property
    def stopped_early(self) -> bool:
        """Whether it has more trees than count by default."""
        return self._all_rounds is not None

    @property
    def num_outputs(self) -> int:
        return 2 if self.has_both_classes else self._read.model.core.outputs

    @property
    def tree_limit(self) -> int | None:
        """The number of an XGBoost model's trees that count."""
        return self._read.n_trees() if self.model_type == "xgboost" else None

    @property
    def base_offset(self) -> Any:
        """What is added to the trees' sum."""
        return np.array(self._read.node_arrays()[0])

    @cached_property
    def trees(self) -> list[SingleTree]:
        """The trees. A binary classifier's hold the values of its second class."""
        return [tree_of_nodes(nodes) for nodes in self._read.node_arrays()[1]]

    def __getattr__(self, name: str) -> Any:
        """Stack one array of all trees."""
        if name not in (*NODE_ARRAYS, "values"):
            raise AttributeError(f"whyfast's TreeEnsemble has no {name!r}.")
        per_tree = [getattr(tree, name) for tree in self.trees]
        shape = len(per_tree), *max(array.shape for array in per_tree)
        padded = np.full(shape, -1, per_tree[0].dtype)
        for row, array in zip(padded, per_tree, strict=True):
            row[: len(array)] = array
        return vars(self).setdefault(name, padded)

    def __getstate__(self) -> dict[str, Any]:
        """Drop the native objects."""
        self.require_same_model()
        dropped = ("_read", "_latest", "fingerprint")
        return {name: value for name, value in vars(self).items() if name not in dropped}

    def require_same_model(self) -> None:
        """Refuse to import again a model that has changed since the first time."""
        if self.fingerprint is not None:
            self.fingerprint.verify()

    def predict(self, X: Any, y: Any = None, tree_limit: int | None = None) -> Any:
        """Return the model's output on its scale; for "log_loss", the loss against y."""
        rows = InputRows.from_data(X, self.names)
        if self.scale is None:
            outputs = self.read(rows.table, None, tree_limit).predict()
        else:
            predictor = self.predictor(rows.table, rows.table)
            outputs = predictor.predict(predictor.background)
        if self.model_output == "log_loss":
            pairs = zip(outputs, self.labels(y, len(outputs)), strict=True)
            losses = [loss(row[None], label, classifies=self.classifies) for row, label in pairs]
            outputs = np.array(losses)
        outputs = np.hstack([1 - outputs, outputs]) if self.has_both_classes else outputs
        return squeeze_output(outputs)[0 if rows.is_single else slice(None)]

    def read(
        self, X: Any, background: Any, tree_limit: int | None, *, background_covers: bool = False
    ) -> TreeEnsembleView:
        """Import the trees, or reuse them. As in shap, LightGBM's limit counts rounds."""
        key = table_kind(X), tree_limit, background_covers
        if self._latest is not None and self._latest[0] is background and self._latest[1] == key:
            *_, full, trees = self._latest
            table = with_offset(read_like(full.table.schema, X), self.native, X, None)
            # Many more rows than the trees were checked on are worth another check.
            is_compatible = len(table) <= 4 * len(full.table)
            is_compatible = is_compatible and table.n_offsets == full.table.n_offsets
            is_compatible = is_compatible and full.table.schema.has_same_encoding(table.schema)
            if is_compatible and full.model.accepts_values(table):
                return replace(trees, table=table)
        self.require_same_model()
        model = self.native if tree_limit is None or not self.stopped_early else self._all_rounds
        trees = full = TreeEnsembleView.from_model(model, X, background)
        self.fingerprint = self.fingerprint or full.model.fingerprint
        if tree_limit is not None and tree_limit >= 0:
            per_round = trees.model.core.outputs if self.model_type == "lightgbm" else 1
            trees = trees.first_trees(tree_limit * per_round)
        trees = trees.with_background_covers() if background_covers else trees
        self._latest = background, key, full, trees
        return trees

    def predictor(self, X: Any, background: Any) -> MaskedPredictor:
        """Return the model on its scale, for rows of X masked with a background."""
        self.require_same_model()
        predictor = MaskedPredictor.from_model(self.native, X, background, output=self.scale)
        self.fingerprint = self.fingerprint or predictor.model.fingerprint
        return predictor

    def labels(self, y: Any, count: int) -> Any:
        """Return each row's target: its class index, or its numeric value."""
        if y is None or np.shape(y) != (count,):
            raise InputError(
                f'model_output="log_loss" needs y, with a label for each of {count} rows.'
            )
        if not self.classifies:
            return np.asarray(y, np.float64)
        classes = self._estimator.classes()
        return np.array([classes.index(label) for label in np.asarray(y).tolist()])

    def any_row(self) -> Any:
        """Return a row that the model accepts, for results that do not depend on the row."""
        if self.data is not None:
            return self.data.tocsr()[:1] if hasattr(self.data, "tocsr") else self.data[:1]
        row = np.zeros((1, _n_features(self.native)))
        if self.model_type == "catboost" and (
            levels := self._estimator.model.get_cat_feature_indices()
        ):
            row = row.astype(object)
            row[:, levels] = "0"
        return row

    @cached_property
    def _read(self) -> TreeEnsembleView:
        with ignoring_name_warnings():
            return self.read(self.any_row(), None, None)


@contextmanager
def ignoring_name_warnings() -> Iterator[None]:
    """Silence scikit-learn's warning about a made-up row that has no feature names."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield


def _n_features(model: Any) -> int:
    if isinstance(model, ArrayTrees):
        return model.min_width
    if specs := infer_column_specs(model):
        return len(specs)
    for name in ("num_features", "num_feature"):
        if hasattr(model, name):
            return int(getattr(model, name)())
    return len(getattr(model, "feature_names_", ())) or int(model.n_features_in_)


def _best_and_all_rounds(adapter: XGBoostAdapter) -> tuple[Any, Any]:
    """Return the model up to its best round, as shap explains it; and with all, if it has more."""
    model = adapter.model
    booster = model if adapter.is_bare else model.get_booster()
    best = booster.attr("best_iteration")
    if best is None or int(best) + 1 >= booster.num_boosted_rounds():
        return model, None
    if adapter.is_bare:
        return booster[: int(best) + 1], booster
    # A slice forgets its best round.
    whole = copy.copy(model)
    whole._Booster = booster[:]
    return model, whole
