"""`TreeExplainer`: native TreeSHAP, in the shapes that shap gives for each library."""

import time
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

import whyfast as wf
from whyfast._methods.shapley.strategies import SamplingOptions
from whyfast._tables.containers import hides_rows
from whyfast.compat._unsupported import check_unsupported
from whyfast.compat.shap import links
from whyfast.compat.shap._algorithms.bounded_cost import (
    MAX_LINKED_ROWS,
    SHAP_BACKGROUND_ROWS,
    BoundedExplainer,
)
from whyfast.compat.shap._algorithms.sampled_background import for_whole_background, sampled_rows
from whyfast.compat.shap._algorithms.value_functions import loss
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap.explainers._ensemble import (
    TreeEnsemble as TreeEnsemble,
    ignoring_name_warnings,
    tree_estimator,
)
from whyfast.compat.shap.explainers._explainer import Explainer
from whyfast.compat.shap.explainers._messages import in_shap_terms
from whyfast.compat.shap.explainers._pool import explain_pool
from whyfast.compat.shap.explainers._rows import (
    InputRows,
    ShapArrays,
    squeeze_output,
    table_kind,
    with_model_names,
)
from whyfast.compat.shap.explainers._single_tree import SingleTree as SingleTree, as_array_trees
from whyfast.compat.shap.maskers import Independent
from whyfast.compat.shap.utils._exceptions import (
    ExplainerError,
    InvalidFeaturePerturbationError,
    InvalidMaskerError,
)
from whyfast.compat.shap.utils._general import is_frame
from whyfast.errors import InputError

_PERMUTATIONS, _MIN_BUDGET = 2, 4096
"""A scale on which the trees do not add up is sampled, with these permutations a background row."""


class TreeExplainer(Explainer):
    """TreeSHAP (Lundberg et al. 2020): SHAP values of a tree model.

    Args:
        model: A tree model, a Pipeline that ends in one, or shap's dictionary of trees.
        data: The background. Without it the values are path-dependent. A large one is sampled,
            with `error_std`, where exact values would be slow, unless it has `max_samples`.
        model_output: "raw", "probability", "predict_proba", "predict" or "log_loss". All but the
            first need a background, and are sampled where the trees do not add up on that scale.
        feature_perturbation: "interventional", or "tree_path_dependent" to take only the nodes'
            covers from the background.
        feature_names: The names of an array's columns.
        approximate: Has no effect, as in shap. Pass it to `shap_values`.
        link: The identity, or the logit for a classifier whose raw output is the log-odds.
        linearize_link: Has no meaning for the identity.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        model_output: str | int = "raw",
        feature_perturbation: str = "auto",
        feature_names: Any = None,
        approximate: bool | None = None,
        link: Callable[[Any], Any] | None = None,
        linearize_link: bool | None = None,
    ) -> None:
        if approximate is not None:
            message = "approximate has no effect in the constructor. Pass it to shap_values."
            warnings.warn(message, DeprecationWarning, stacklevel=2)
        super().__init__(model, data, feature_names=feature_names)
        if not isinstance(self.masker, Independent | None):
            raise InvalidMaskerError("TreeExplainer takes a background, or maskers.Independent.")
        self.feature_perturbation = _resolve_perturbation(feature_perturbation, data is not None)
        table: Any = None if self.masker is None else self.masker.table
        is_read = isinstance(model, TreeEnsemble)
        self.model = model if is_read else TreeEnsemble(model, table, None, model_output)
        is_applied = link is links.logit and self.model.is_log_odds
        check_unsupported(
            "TreeExplainer", link=not is_applied and link not in (None, links.identity)
        )
        if self.model.scale is not None and self.feature_perturbation != "interventional":
            raise InputError(f"model_output={model_output!r} needs a background, as `data`.")
        self._background = self.model.data = with_model_names(table, self.model.names)
        self.data = None if self.masker is None else self.masker.data
        self.model_output = model_output
        self._names = self.model.names
        if is_frame(table):
            self._names = self._names or [str(name) for name in self._background.columns]
            feature_names = list(table.columns) if feature_names is None else feature_names
        self.data_feature_names = feature_names
        self._natives: dict[Any, wf.ShapleyExplainer] = {}

    @cached_property
    def expected_value(self) -> Any:
        """The base value. For "log_loss", a function of the label."""
        if self.model.model_output == "log_loss":
            return self._expected_loss
        with ignoring_name_warnings():
            base = self._shap_arrays(InputRows.from_data(self.model.any_row())).base_values[0]
        return base if self.data is None or len(base) > 1 else base[0]

    def __call__(
        self,
        X: Any,
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        approximate: bool = False,
    ) -> Explanation:
        started, rows = time.perf_counter(), self._rows(X)
        arrays = self._explain(rows, y, None, interactions=interactions, approximate=approximate)
        values, bases = squeeze_output(arrays.values), squeeze_output(arrays.base_values)
        errors = squeeze_output(arrays.errors) if self.model.scale or arrays.is_sampled else None
        return Explanation(
            values[0] if rows.is_single else values,
            # shap repeats a single row's base value for each feature, and programs index into that.
            bases.repeat(values.shape[1], axis=0) if rows.is_single else bases,
            None if hides_rows(X) else rows.data,
            feature_names=rows.names or self.data_feature_names,
            output_names=self.output_names,
            error_std=errors[0] if errors is not None and rows.is_single else errors,
            compute_time=time.perf_counter() - started,
        )

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
        from_call: bool = False,
    ) -> Any:
        """Return the SHAP values, (n, p) or (n, p, k); without the first axis for one row.

        Args:
            X: The rows.
            y: Their labels, for "log_loss".
            tree_limit: How many of the first trees count.
            approximate: Compute Saabas values, from the splits on each row's own paths.
            check_additivity: The trees are always checked against the model's own predictions.
            from_call: Only silences a warning in shap.
        """
        rows = self._rows(X)
        arrays = self._explain(rows, y, tree_limit, approximate=approximate)
        return squeeze_output(arrays.values)[0 if rows.is_single else slice(None)]

    def shap_interaction_values(self, X: Any, y: Any = None, tree_limit: int | None = None) -> Any:
        """Return SHAP interaction values, (n, p, p) or (n, p, p, k); one row has no first axis."""
        rows = self._rows(X)
        arrays = self._explain(rows, y, tree_limit, interactions=True)
        return squeeze_output(arrays.values)[0 if rows.is_single else slice(None)]

    def assert_additivity(self, phi: Any, model_output: Any) -> None:
        """Raise unless the values, or a list of each output's, add up to the output within 1%."""
        values = np.stack(phi, axis=-1) if isinstance(phi, list) else phi
        if not np.allclose(self.expected_value + values.sum(axis=1), model_output, 0.01, 0.01):
            raise ExplainerError("The values and the base value do not add up to this output.")

    @staticmethod
    def supports_model_with_masker(model: Any, masker: Any) -> bool:
        """Whether the model is made of trees, and the masker is a plain background or absent."""
        is_trees = as_array_trees(model) or tree_estimator(model)
        return isinstance(masker, Independent | None) and bool(is_trees)

    def _rows(self, X: Any) -> InputRows:
        if self.data is None and hides_rows(X):
            return InputRows(X, X, X.get_feature_names())
        return InputRows.from_data(X, self._names)

    @in_shap_terms(background="data")
    def _explain(
        self,
        rows: InputRows,
        y: Any,
        tree_limit: int | None,
        *,
        interactions: bool = False,
        approximate: bool = False,
    ) -> ShapArrays:
        is_all = tree_limit is not None and tree_limit < 0 and not self.model.stopped_early
        limit = None if is_all else tree_limit
        if interactions:
            check_unsupported("interaction values", approximate=approximate)
        if self.model.scale is not None:
            where = f"TreeExplainer with model_output={self.model_output!r}"
            check_unsupported(where, approximate=approximate, tree_limit=limit)
            if self.model.model_output == "log_loss":
                check_unsupported(where, interactions=interactions)
                return self._explain_loss(rows, y)
        arrays = self._shap_arrays(rows, limit, interactions=interactions, approximate=approximate)
        if len(arrays.base_values):
            base = arrays.base_values[0].copy()
            if self.data is None and self.model.model_type != "internal":
                self.expected_value = base[0] if len(base) == 1 else list(base)
            else:
                self.expected_value = base if self.data is None or len(base) > 1 else base[0]
        return arrays

    def _shap_arrays(
        self,
        rows: InputRows,
        tree_limit: int | None = None,
        *,
        interactions: bool = False,
        approximate: bool = False,
    ) -> ShapArrays:
        if hides_rows(rows.table):
            where = "TreeExplainer, for a Pool with categories,"
            check_unsupported(where, approximate=approximate, tree_limit=tree_limit)
            return explain_pool(self.model.native, rows.table, interactions=interactions)
        is_path_dependent = approximate or self.feature_perturbation != "interventional"
        covers = self.data is not None and is_path_dependent
        result: Any
        if covers or approximate or tree_limit is not None:
            trees = self.model.read(
                rows.table, self._background, tree_limit, background_covers=covers
            )
            if approximate:
                result = trees.saabas_values()
            else:
                result = trees.shap_values(interactions=interactions)
        else:
            explainer = self._native_explainer(rows.table)
            result = explainer.interactions(rows.table) if interactions else explainer(rows.table)
            self.model.fingerprint = self.model.fingerprint or explainer._fingerprint
        arrays = rows.align_result(result)
        return arrays.both_classes() if self.model.has_both_classes else arrays

    def _native_explainer(self, X: Any) -> wf.ShapleyExplainer:
        form = table_kind(X) if self.data is None else None
        if form not in self._natives:
            self.model.require_same_model()
            sampling = {} if self.model.scale is None else self._sampling()
            make: Any = wf.ShapleyExplainer
            if self.masker is not None and self.masker.max_samples is None:
                make = partial(BoundedExplainer, seed=self.seed or 0)
            self._natives[form] = make(
                self.model.native, self._background, output=self.model.scale, **sampling
            )
        return self._natives[form]

    def _sampling(self) -> dict[str, Any]:
        count, width = self.masker.shape
        budget = 2 * width * _PERMUTATIONS * max(min(count, SHAP_BACKGROUND_ROWS), 2)
        return {"budget": max(budget, _MIN_BUDGET), "tolerance": 0.01, "seed": self.seed or 0}

    def _explain_loss(self, rows: InputRows, y: Any) -> ShapArrays:
        if y is None:
            raise InputError('model_output="log_loss" needs y, with a label for each row.')
        if not self.model.classifies or self.masker.shape[0] > MAX_LINKED_ROWS:
            return self._explain_loss_by_label(rows, y)
        self.model.require_same_model()
        explainer = wf.ShapleyExplainer(
            self.model.native, self._background, output="loss", **self._sampling()
        )
        result = explainer(rows.table, y=y)
        self.model.fingerprint = self.model.fingerprint or explainer._fingerprint
        return rows.align_result(result)

    def _explain_loss_by_label(self, rows: InputRows, y: Any) -> ShapArrays:
        """Use KernelSHAP, whose cost is bounded. A regressor's loss is the squared error."""
        predictor = self.model.predictor(rows.table, self._background)
        labels, matrix = self.model.labels(y, len(predictor.table)), predictor.table.matrix()
        values, errors = np.empty((2, *matrix.shape, 1))
        bases, background, outputs = np.empty((len(matrix), 1)), predictor.background, None
        kept = sampled_rows(len(background), SamplingOptions(**self._sampling()))
        if self.masker.max_samples is None and len(kept) < len(background):
            background, outputs = background[kept], predictor.predict(background)
        for label in np.unique(labels):
            loss_of = partial(loss, label=label, classifies=self.model.classifies)
            result = wf.shapley(
                lambda X, loss_of=loss_of: loss_of(predictor.predict(X)),
                matrix[chosen := labels == label],
                background=background,
                **self._sampling(),
            )
            if outputs is not None:
                base = loss_of(outputs).mean()
                result = for_whole_background(result, base, len(kept) / len(outputs))
            part = ShapArrays.from_result(result)
            values[chosen], bases[chosen], errors[chosen] = (
                part.values,
                part.base_values,
                part.errors,
            )
        return rows.align(ShapArrays(values, bases, errors), predictor.table.schema.names)

    def _expected_loss(self, y: Any) -> float:
        return float(self.model.predict(self._background, np.full(self.masker.shape[0], y)).mean())


def _resolve_perturbation(requested: str, has_background: bool) -> str:
    if requested not in ("auto", "interventional", "tree_path_dependent"):
        raise InvalidFeaturePerturbationError(
            'feature_perturbation must be "auto", "interventional" or "tree_path_dependent".'
        )
    if requested == "interventional" and not has_background:
        message = "Interventional values need a background, as `data`. These are path-dependent."
        warnings.warn(message, FutureWarning, stacklevel=3)
    is_interventional = has_background and requested != "tree_path_dependent"
    return "interventional" if is_interventional else "tree_path_dependent"
