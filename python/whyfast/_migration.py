"""Opening the pickles of release 0.1.0, whose classes have since moved or changed."""

import pkgutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

MOVED_CLASSES = {
    "batch.explainer:Recipe": "whyfast._migration._Recipe",
    "batch.inputs:Inputs": "types.SimpleNamespace",
    "batch.inputs:_Input": "types.SimpleNamespace",
    "batch.explainer:BatchExplainer": "whyfast._batch.explainer.BatchExplainer",
    "glassbox.bayes:NaiveBayes": "whyfast.glassbox._naive_bayes.NaiveBayes",
    "glassbox.linear:LinearRegression": "whyfast.glassbox._linear.LinearRegression",
    "glassbox.linear:LogisticRegression": "whyfast.glassbox._linear.LogisticRegression",
    "glassbox.rules.books:OneRuleClassifier": "whyfast.glassbox._rules.rule_classifiers.OneRuleClassifier",
    "glassbox.rules.books:RuleListClassifier": "whyfast.glassbox._rules.rule_classifiers.RuleListClassifier",
    "glassbox.rules.books:RuleSetClassifier": "whyfast.glassbox._rules.rule_classifiers.RuleSetClassifier",
    "glassbox.rules.rulefit:RuleFitClassifier": "whyfast.glassbox._rules.rulefit.RuleFitClassifier",
    "glassbox.rules.rulefit:RuleFitRegressor": "whyfast.glassbox._rules.rulefit.RuleFitRegressor",
    "glassbox.rules.trees:DecisionTreeClassifier": "whyfast.glassbox._rules.trees.DecisionTreeClassifier",
    "glassbox.rules.trees:DecisionTreeRegressor": "whyfast.glassbox._rules.trees.DecisionTreeRegressor",
    "glassbox.sparse:SparseLinearRegression": "whyfast.glassbox._sparse.SparseLinearRegression",
    "glassbox.sparse:SparseLogisticRegression": "whyfast.glassbox._sparse.SparseLogisticRegression",
    "methods.shapley.engine:Sampling": "whyfast._methods.shapley.engine.SamplingOptions",
    "methods.shapley.explainer:ShapleyExplainer": "whyfast._methods.shapley.explainer.ShapleyExplainer",
    "methods.shapley.trees:PlainTrees": "whyfast._models.trees.arrays.ArrayTrees",
    "models.estimator:Estimator": "whyfast._models.adapter.ModelAdapter",
    "models.linear:LinearEstimator": "whyfast._models.linear.LinearAdapter",
    "models.trees.booster:Objective": "whyfast._models.trees.booster.Objective",
    "models.trees.catboost:CatBoost": "whyfast._models.trees.catboost.CatBoostAdapter",
    "models.trees.files:SavedModel": "whyfast._models.trees.saved_model.SavedModel",
    "models.trees.lightgbm:LightGBM": "whyfast._models.trees.lightgbm.LightGBMAdapter",
    "models.trees.sklearn:Forest": "whyfast._models.trees.sklearn.ForestAdapter",
    "models.trees.sklearn:GradientBoosting": "whyfast._models.trees.sklearn.GradientBoostingAdapter",
    "models.trees.sklearn:HistGradientBoosting": "whyfast._models.trees.sklearn.HistGradientBoostingAdapter",
    "models.trees.sklearn:IsolationForest": "whyfast._models.trees.sklearn.IsolationForestAdapter",
    "models.trees.xgboost:XGBoost": "whyfast._models.trees.xgboost.XGBoostAdapter",
    "models.wrapper:Wrapper": "whyfast._models.pipeline.adapter.PipelineAdapter",
    "nn.attributions.selectors:Predictor": "whyfast.nn._attribution.l2x_networks.Predictor",
    "nn.attributions.selectors:Scorer": "whyfast.nn._attribution.l2x_networks.Scorer",
    "nn.attributions.selectors:_Encoder": "whyfast.nn._attribution.l2x_networks._Encoder",
    "nn.inputs:Inputs": "whyfast.nn._base.inputs.Inputs",
    "nn.layers:Layer": "whyfast.nn._base.layers.Layer",
    "parts.words:Words": "whyfast._maskers.text.TextMasker",
    "regression.design:Design": "whyfast._regression.design.DesignInfo",
    "regression.design:Term": "whyfast._regression.design.DesignTerm",
    "results.coefficients:Coefficients": "whyfast.glassbox._coefficients.Coefficients",
    "results.likelihoods:Bells": "whyfast.glassbox._likelihoods.GaussianLikelihood",
    "results.likelihoods:Likelihoods": "whyfast.glassbox._likelihoods.Likelihoods",
    "results.likelihoods:Shares": "whyfast.glassbox._likelihoods.CategoricalLikelihood",
    "results.nn.selection:Design": "whyfast.nn._attribution.l2x_result.SelectorSpec",
    "results.nn.selection:Selector": "whyfast.nn._attribution.l2x_result.Selector",
    "results.rule_models:Slope": "whyfast.glassbox._rules.results.LinearTerm",
    "results.rule_models:Term": "whyfast.glassbox._rules.results.Term",
    "results.rules:Condition": "whyfast._results.rules.Condition",
    "results.rules:Rule": "whyfast._results.rules.Rule",
    "results.selection:PenaltyPath": "whyfast.glassbox._sparse_results.PenaltyPath",
    "results.selection:Stability": "whyfast.glassbox._sparse_results.Stability",
    "results.surrogate_tree:TreeNode": "whyfast._results.surrogate_tree.TreeNode",
    "tables.arrays:Dense": "whyfast._tables.arrays.DenseBackend",
    "tables.arrays:Sparse": "whyfast._tables.arrays.SparseBackend",
    "tables.arrow_frames:ArrowFrames": "whyfast._tables.arrow_frames.ArrowBackend",
    "tables.column:Cells": "whyfast._tables.column.ColumnData",
    "tables.column:Column": "whyfast._tables.column.Column",
    "tables.features:Feature": "whyfast._tables.features.Feature",
    "tables.pandas_frames:PandasFrames": "whyfast._tables.pandas_frames.PandasBackend",
    "tables.table:Schema": "whyfast._tables.table.Schema",
    "tables.table:Table": "whyfast._tables.table.Table",
}
"""Each class that such a pickle may name, by its module within whyfast, and where it is now."""

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "models.wrapper:Wrapper": {"adds_up": "is_additive", "additive_scale": "additive_output"},
    "tables.arrow_frames:ArrowFrames": {"backend": "library"},
    "tables.column:Column": {"settled": "n_initial_levels"},
    "tables.table:Schema": {"container": "backend", "places": "positions"},
}
"""For some of those, the attributes that have other names now."""

_LOCK = threading.RLock()


@contextmanager
def released_modules() -> Iterator[None]:
    """Within the block, the old module paths resolve, so pickle and joblib can read old files."""
    with _LOCK:
        paths = {key.partition(":")[0] for key in MOVED_CLASSES}
        aliases = {
            f"whyfast.{path}": path for path in paths if f"whyfast.{path}" not in sys.modules
        }
        for name, path in aliases.items():
            sys.modules[name] = ModuleType(name)
            vars(sys.modules[name])["__getattr__"] = partial(_current_class, path)
        try:
            yield
        finally:
            for name in aliases:
                del sys.modules[name]


def _current_class(path: str, name: str) -> Any:
    if (key := f"{path}:{name}") not in MOVED_CLASSES:
        raise AttributeError(f"whyfast.{path}.{name} of release 0.1.0 cannot be loaded.")
    current = pkgutil.resolve_name(MOVED_CLASSES[key])
    if key not in RENAMED_ATTRIBUTES:
        return current

    def set_state(self: Any, state: dict[str, Any]) -> None:
        renamed = RENAMED_ATTRIBUTES[key]
        vars(self).update({renamed.get(old, old): value for old, value in state.items()})
        object.__setattr__(self, "__class__", current)

    return type(current)(current.__name__, (current,), {"__setstate__": set_state})


class _Recipe:
    """Turns into an `ExplainSpec`. In 0.1.0, its columns had a type, levels and no more."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        from whyfast._batch.row_options import JobSchema, RowOptions
        from whyfast._batch.spec import ExplainSpec
        from whyfast._conversion.column_type import ColumnType
        from whyfast._conversion.raw import raw_columns

        schema = JobSchema(
            tuple(
                ColumnType(x.name, x.dtype, x.levels, "declared", is_category=x.is_category)
                for x in state.pop("_inputs")._inputs
            ),
            RowOptions(),
        )
        if (background := state["background"]) is not None:
            state["background"] = schema.table(raw_columns(background, schema.names, "background"))
        vars(self).update(state, schema=schema, _linked=None)
        self.__class__ = ExplainSpec  # type: ignore[assignment]
