"""Import scikit-learn's trees, forests, bagging, gradient boosting and isolation forests.

The core reads their node arrays in place, so Python does only a few operations for each tree.
"""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import (
    ModelAdapter,
    Output,
    OutputLinks,
    Predictor,
    link_of_loss,
    margin_scale,
)
from whyfast._models.column_spec import NUMBER, ColumnSpec, infer_input_specs
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.ensemble import NativeTrees, fold_into_trees
from whyfast._models.trees.openmp import one_thread
from whyfast.errors import UnreadableModelError

_Uint32s = NDArray[np.uint32]

_FIELDS = (
    "left_child",
    "right_child",
    "feature",
    "threshold",
    "missing_go_to_left",
    "weighted_n_node_samples",
)
HISTOGRAM_FIELDS = ("left", "right", "feature_idx", "num_threshold", "missing_go_to_left", "count")
_HASHED_SPLIT = 2
_MAX_HASHES = 2**22


class NodeArrays(NamedTuple):
    nodes: NDArray[Any]
    values: Floats
    first_output: int = 0
    features: _Uint32s | None = None
    sets: tuple[_Uint32s, _Uint32s] | None = None

    @property
    def records(self) -> NDArray[np.uint8]:
        """The nodes as bytes, which the core reads in place."""
        return self.nodes.view(np.uint8)

    def scaled(self, factor: float) -> "NodeArrays":
        return self._replace(values=factor * self.values)


def is_plain_tree(model: Any) -> bool:
    return type(model).__module__ == "sklearn.tree._classes"


def read_trees(
    X: StepInput,
    trees: list[NodeArrays],
    intercepts: Any,
    weight: float,
    value_indices: Sequence[int] = (0,),
) -> "_core.importers.Ensemble":
    """Import trees over the columns of `X`. Each adds `weight` times some of its leaf's values."""
    record: Any = trees[0].nodes.dtype
    is_float32 = "left_child" in record.fields
    layout = [record.fields[name] for name in (_FIELDS if is_float32 else HISTOGRAM_FIELDS)]
    fields = [(offset, dtype.itemsize, dtype.kind == "f") for dtype, offset in layout]
    return _core.importers.read_arrays(
        trees,
        (record.itemsize, fields, is_float32),
        features=len(X.columns),
        intercepts=np.ravel(intercepts).tolist(),
        value_indices=value_indices,
        weight=weight,
        job=X.graph.job,
    )


class SklearnTreesAdapter(ModelAdapter):
    """A model made of scikit-learn's trees."""

    def column_specs(self) -> list[ColumnSpec] | None:
        numbers = [NUMBER] * int(self.model.n_features_in_)
        specs = infer_input_specs(getattr(self.model, "_preprocessor", None), numbers) or numbers
        return [spec if spec.kind == "category" else NUMBER for spec in specs]

    def _apply_encoder(self, X: StepInput) -> StepInput:
        """Apply the model's internal category encoder, which moves categories to the front."""
        X.require_width(self.model.n_features_in_)
        if getattr(self.model, "_preprocessor", None) is None:
            return X.to_numeric()
        from whyfast._models.pipeline.transformers import trace_transformer

        return trace_transformer(self.model._preprocessor, X)

    def _validate_input(self, X: StepInput) -> StepInput:
        """Return what a `Tree` receives: finite numbers in the original order, NaN if allowed."""
        from sklearn.utils import get_tags

        X = self._apply_encoder(X)
        if (encoder := getattr(self.model, "_preprocessor", None)) is not None:
            chosen = encoder._transformer_to_input_indices
            X = X.select(np.argsort([i for name, *_ in encoder.transformers for i in chosen[name]]))
        missing = get_tags(self.model).input_tags.allow_nan and X.form != "sparse"
        X.require_range(float(np.finfo(np.float32).max), missing=missing)
        return X


class ForestAdapter(SklearnTreesAdapter):
    def on_one_thread(self) -> AbstractContextManager[Any]:
        """Avoid starting joblib's workers."""
        from joblib import parallel_config

        config: AbstractContextManager[Any] = parallel_config(backend="sequential")
        return config

    def fast_predictor(self, output: Output) -> Predictor | None:
        """Average the trees' predictions, if that reproduces a forest of the first two trees.

        For a few rows, scikit-learn spends far longer dispatching each tree than traversing it.
        """
        model = self.model
        is_simple = getattr(model, "n_outputs_", 0) == 1 and not getattr(model, "_preprocessor", 0)
        if not is_simple or output == "label" or len(getattr(model, "estimators_", ())) < 8:
            return None
        pair = copy.copy(model)
        pair.estimators_, pair.n_estimators = model.estimators_[:2], 2
        predict_pair, predict_all = ForestAdapter(pair).predictor(output), self.predictor(output)
        assert predict_pair is not None
        assert predict_all is not None

        def predict(data: Data) -> Any:
            expected, rows = predict_pair(data), pair._validate_X_predict(data)
            each = [tree.tree_.predict(rows).reshape(expected.shape) for tree in model.estimators_]
            is_mean = np.array_equal((each[0] + each[1]) / 2, expected)
            return sum(each) / len(each) if is_mean else predict_all(data)

        return predict

    def to_native(self, X: StepInput, output: Output) -> NativeTrees:
        """Import the trees. A classifier's leaves hold the class fractions."""
        model, members = self.model, getattr(self.model, "estimators_", [self.model])
        if members[0] is not model and not is_plain_tree(members[0]):
            raise UnreadableModelError(f"{type(model).__name__} is not made of plain trees.")
        if hasattr(model, "estimators_features_") and getattr(members[0], "_preprocessor", None):
            raise UnreadableModelError("Each of the trees codes its categories in its own way.")
        X = self._validate_input(X)
        subsets = getattr(model, "estimators_features_", [None] * len(members))
        trees = [
            node_arrays(m.tree_, features=used) for m, used in zip(members, subsets, strict=True)
        ]
        counts = members[0].tree_.n_classes
        if any((member.tree_.n_classes != counts).any() for member in members):
            raise UnreadableModelError("Some of the trees have not seen every class.")
        kept = [
            target * int(counts.max()) + label
            for target, count in enumerate(counts.tolist())
            for label in range(count == 2, count)
        ]
        ensemble = read_trees(X, trees, np.zeros(len(kept)), 1 / len(trees), kept)
        links = OutputLinks.of(_core.link.Link.identity(), classifies=self.is_classifier())
        return fold_into_trees(
            X, ensemble, replace(links, threshold=0.5) if self.is_classifier() else links
        )


class _BoostingAdapter(SklearnTreesAdapter):
    is_additive = True

    @property
    def has_link(self) -> bool:
        return not self.is_classifier() and self._link() != _core.link.Link.identity()

    def predictor(self, output: Output) -> Predictor | None:
        if output == "raw" and self.has_link:
            return lambda data: self.model._loss.link.link(self.model.predict(data))
        return super().predictor(output)

    def raw_scale(self) -> str:
        return margin_scale(self._link())

    def _link(self) -> "_core.link.Link | None":
        return link_of_loss(self.model._loss)

    def _output_links(self) -> OutputLinks:
        return OutputLinks.of(self._link(), classifies=self.is_classifier())


class GradientBoostingAdapter(_BoostingAdapter):
    """Stages of regression trees added to a constant."""

    def to_native(self, X: StepInput, output: Output) -> NativeTrees:
        model, X = self.model, self._validate_input(X)
        start = np.zeros(model.estimators_.shape[1])
        if model.init_ != "zero":
            is_dummy = type(model.init_).__module__ == "sklearn.dummy"
            if not is_dummy or model.init_.strategy == "stratified":
                raise UnreadableModelError("The boosting starts from a model, not from a constant.")
            start = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
        ensemble = read_trees(X, self._trees(), start, model.learning_rate)
        return fold_into_trees(X, ensemble, self._output_links())

    def _trees(self) -> list[NodeArrays]:
        stages = np.ndenumerate(self.model.estimators_)
        return [node_arrays(tree.tree_, margin) for (_, margin), tree in stages]


class HistGradientBoostingAdapter(_BoostingAdapter):
    """Its trees compare in float64, and accept any value."""

    def on_one_thread(self) -> AbstractContextManager[Any]:
        return one_thread(self.package)

    def to_native(self, X: StepInput, output: Output) -> NativeTrees:
        X, trees = self._apply_encoder(X), []
        for iteration in self.model._predictors:
            for margin, tree in enumerate(iteration):
                nodes, sets = tree.nodes, None
                if len(tree.raw_left_cat_bitsets):
                    chosen = np.flatnonzero(nodes["is_categorical"]).astype(np.uint32)
                    sets = (chosen, tree.raw_left_cat_bitsets[nodes["bitset_idx"][chosen]].ravel())
                trees.append(NodeArrays(nodes, nodes["value"].copy(), margin, sets=sets))
        ensemble = read_trees(X, trees, self.model._baseline_prediction, 1.0)
        return fold_into_trees(X, ensemble, self._output_links())


class IsolationForestAdapter(SklearnTreesAdapter):
    """It is additive in the mean path length, which is short for an outlier."""

    additive_output = "path_length"

    def predictor(self, output: Output) -> Predictor | None:
        return self._path_lengths if output == "path_length" else super().predictor(output)

    def to_native(self, X: StepInput, output: Output) -> NativeTrees:
        """Import the trees. A leaf's value is its depth plus the expected remaining path length."""
        model, X = self.model, self._apply_encoder(X)
        if X.form == "sparse":
            # Its trees have no rule for NaN in a sparse matrix.
            X.require_range(np.inf, missing=False)
        is_subset = model._max_features != model.n_features_in_
        trees = [
            node_arrays(member.tree_, features=subset if is_subset else None)._replace(
                values=depth + rest - 1
            )
            for member, subset, depth, rest in zip(
                model.estimators_,
                model.estimators_features_,
                model._decision_path_lengths,
                model._average_path_length_per_tree,
                strict=True,
            )
        ]
        link = _core.link.Link
        score = link.isolation(self._expected_path_length(), model.offset_)
        links = OutputLinks({"path_length": link.identity(), "raw": score})
        return fold_into_trees(X, read_trees(X, trees, [0.0], 1 / len(trees)), links)

    def _expected_path_length(self) -> float:
        from sklearn.ensemble._iforest import _average_path_length

        return float(_average_path_length([self.model.max_samples_])[0])

    def _path_lengths(self, data: Data) -> Any:
        return -np.log2(-self.model.score_samples(data)) * self._expected_path_length()


def node_arrays(tree: Any, first_output: int = 0, features: Any = None) -> NodeArrays:
    """Take a `Tree`'s arrays. `features` are the ensemble's columns that it was fitted on."""
    state = tree.__getstate__()
    nodes, sets = state["nodes"], None
    if "split_kind" in nodes.dtype.names and (levels := int(tree._n_categories.max())) > 0:
        sets = _category_sets(nodes, levels)
    features = None if features is None else features.astype(np.uint32)
    return NodeArrays(nodes, state["values"].ravel(), first_output, features, sets)


def _category_sets(nodes: NDArray[Any], levels: int) -> tuple[_Uint32s, _Uint32s]:
    """Return the categorical split nodes, and for each a bitset of the codes that go left."""
    chosen = np.flatnonzero(nodes["split_kind"] > 0).astype(np.uint32)
    sets = nodes["left_cat_bitset"][chosen]
    if (nodes["split_kind"][chosen] == _HASHED_SPLIT).any():
        if len(chosen) * levels > _MAX_HASHES:
            raise UnreadableModelError("The trees split at random on too many categories.")
        # A random splitter keeps only a seed, and sends a code left by a bit of their joint hash.
        hashes = sets[:, :1] ^ np.arange(-(-levels // 32) * 32, dtype=np.uint32)
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
            hashes = (hashes ^ (hashes >> shift)) * np.uint32(factor)
        sets = np.packbits(hashes & 1 == 1, axis=1, bitorder="little").view("<u4")
    return chosen, sets.ravel()
