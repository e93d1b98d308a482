"""Find a model's adapter, without importing any library that the user has not imported."""

import os
from collections.abc import Callable
from typing import Any

from whyfast._models import survival
from whyfast._models.adapter import (
    FATAL_ERRORS,
    OUTPUT_OF_METHOD,
    BlackBoxAdapter,
    FunctionAdapter,
    ModelAdapter,
    Output,
    as_unreadable,
)
from whyfast._models.glassbox import ExplainableBoostingAdapter, GlassBoxLinearAdapter
from whyfast._models.linear import LinearAdapter, NaiveBayesAdapter, PLSAdapter, is_linear
from whyfast._models.mean import mean_adapter, members_of
from whyfast._models.meta import ensembles
from whyfast._models.meta.base import MetaAdapter
from whyfast._models.meta.calibration import CalibratedAdapter
from whyfast._models.meta.threshold_and_target import ThresholdAdapter, TransformedTargetAdapter
from whyfast._models.mlp import MLPAdapter
from whyfast._models.overrides import overridden_method
from whyfast._models.pipeline.adapter import PipelineAdapter
from whyfast._models.statsmodels import statsmodels_adapter
from whyfast._models.svm import KernelRidgeAdapter, SVMAdapter
from whyfast._models.torch import TorchAdapter, is_module
from whyfast._models.trees import adaboost, ngboost, sklearn
from whyfast._models.trees.arrays import ArrayTreesAdapter
from whyfast._models.trees.catboost import CatBoostAdapter
from whyfast._models.trees.ebm import EBMAdapter
from whyfast._models.trees.lightgbm import LightGBMAdapter
from whyfast._models.trees.saved_model import load_model
from whyfast._models.trees.xgboost import XGBoostAdapter
from whyfast.errors import InputTypeError, UnreadableModelError


def get_adapter(model: Any) -> tuple[ModelAdapter, Output | None]:
    """Return the model's adapter and, for a bound method such as `predict_proba`, its output."""
    if (members := members_of(model)) is not None:
        return mean_adapter(members, get_adapter)
    owner, method = getattr(model, "__self__", None), getattr(model, "__name__", "")
    if is_module(module := owner if method == "forward" else model):
        return TorchAdapter(module), None
    if owner is not None and method in OUTPUT_OF_METHOD:
        adapter = _adapter_for(owner)
        # A method that returns none of the known outputs is treated as a plain function.
        if (output := adapter.output_of(method)) is not None:
            return adapter, output
    if isinstance(model, str | os.PathLike):
        return get_adapter(load_model(model))
    if isinstance(model, ModelAdapter):
        return model, None
    if not isinstance(model, type) and any(hasattr(model, name) for name in OUTPUT_OF_METHOD):
        return _adapter_for(model), None
    if type(model).__name__ == "ShapleyExplainer":
        raise InputTypeError("model is an explainer. Pass its model, explainer.model.")
    if callable(model) and not isinstance(model, type):
        return FunctionAdapter(model), None
    raise InputTypeError(
        "model must be a fitted estimator, a Pipeline, a booster, the path of a saved one, a "
        f"PyTorch module, a function of a table, or a list of these, not {type(model).__name__}."
    )


def _adapter_for(model: Any) -> ModelAdapter:
    try:
        adapter = _lookup_adapter(model)
        if adapter.model is not model:
            # This adapts an inner model, whose overrides have been checked already.
            method = overridden_method(model, "sklearn")
        else:
            method = None if type(adapter) is ModelAdapter else adapter.find_override()
    except FATAL_ERRORS:
        raise
    except Exception as error:
        return BlackBoxAdapter(model, as_unreadable(model, error))
    if method is not None:
        reason = f"{type(model).__name__} has a {method} of its own."
        return BlackBoxAdapter(model, UnreadableModelError(reason))
    return adapter


def _lookup_adapter(model: Any) -> ModelAdapter:
    for base in type(model).__mro__:
        key = base.__module__.partition(".")[0], base.__name__
        make, fitted_attribute = _ADAPTERS.get(key, (None, None))
        if make and (fitted_attribute is None or hasattr(model, fitted_attribute)):
            return make(model)
    return LinearAdapter(model) if is_linear(model) else ModelAdapter(model)


def _pipeline(model: Any) -> ModelAdapter:
    return PipelineAdapter(
        model, _adapter_for(model.steps[-1][1]), [step for _, step in model.steps[:-1]]
    )


def _search(model: Any) -> ModelAdapter:
    return PipelineAdapter(model, _adapter_for(model.best_estimator_))


def _frozen(model: Any) -> ModelAdapter:
    return _adapter_for(model.estimator)


def _meta(
    kind: Callable[[Any, Callable[[Any], ModelAdapter]], MetaAdapter],
) -> Callable[[Any], ModelAdapter]:
    return lambda model: kind(model, _adapter_for)


def _bagging(model: Any) -> ModelAdapter:
    if sklearn.is_plain_tree(model.estimators_[0]):
        return sklearn.ForestAdapter(model)
    return ensembles.BaggingAdapter(model, _adapter_for)


def _adaboost(model: Any) -> ModelAdapter:
    if not sklearn.is_plain_tree(model.estimators_[0]):
        return adaboost.AdaBoostAdapter(model, _adapter_for)
    return adaboost.AdaBoostTreesAdapter(model)


def _catboost(model: Any) -> ModelAdapter:
    return CatBoostAdapter(model) if model.is_fitted() else ModelAdapter(model)


# For the package and name of a base class: its adapter, and an attribute that is set by fitting.
_ADAPTERS: dict[tuple[str, str], tuple[Callable[[Any], ModelAdapter], str | None]] = {
    ("sklearn", "Pipeline"): (_pipeline, None),
    ("sklearn", "BaseSearchCV"): (_search, "best_estimator_"),
    ("sklearn", "FrozenEstimator"): (_frozen, None),
    ("sklearn", "BaseDecisionTree"): (sklearn.ForestAdapter, "tree_"),
    ("sklearn", "BaseForest"): (sklearn.ForestAdapter, "estimators_"),
    ("sklearn", "BaggingRegressor"): (_bagging, "estimators_"),
    ("sklearn", "BaggingClassifier"): (_bagging, "estimators_"),
    ("sklearn", "BaseGradientBoosting"): (sklearn.GradientBoostingAdapter, "estimators_"),
    ("sklearn", "BaseHistGradientBoosting"): (sklearn.HistGradientBoostingAdapter, "_predictors"),
    ("sklearn", "IsolationForest"): (sklearn.IsolationForestAdapter, "estimators_"),
    ("sklearn", "BaseWeightBoosting"): (_adaboost, "estimators_"),
    ("sklearn", "_PLS"): (PLSAdapter, "coef_"),
    ("sklearn", "MultinomialNB"): (NaiveBayesAdapter, "feature_log_prob_"),
    ("sklearn", "ComplementNB"): (NaiveBayesAdapter, "feature_log_prob_"),
    ("sklearn", "BaseMultilayerPerceptron"): (MLPAdapter, "coefs_"),
    ("sklearn", "BaseLibSVM"): (SVMAdapter, "support_"),
    ("sklearn", "KernelRidge"): (KernelRidgeAdapter, "dual_coef_"),
    ("sklearn", "_BaseVoting"): (_meta(ensembles.VotingAdapter), "estimators_"),
    ("sklearn", "_BaseStacking"): (_meta(ensembles.StackingAdapter), "stack_method_"),
    ("sklearn", "OneVsRestClassifier"): (_meta(ensembles.OneVsRestAdapter), "estimators_"),
    ("sklearn", "_MultiOutputEstimator"): (_meta(ensembles.MultiOutputAdapter), "estimators_"),
    ("sklearn", "CalibratedClassifierCV"): (_meta(CalibratedAdapter), "calibrated_classifiers_"),
    ("sklearn", "BaseThresholdClassifier"): (_meta(ThresholdAdapter), "classes_"),
    ("sklearn", "TransformedTargetRegressor"): (_meta(TransformedTargetAdapter), "regressor_"),
    ("whyfast", "LinearModelBase"): (GlassBoxLinearAdapter, "coef_"),
    ("whyfast", "ArrayTrees"): (ArrayTreesAdapter, None),
    ("whyfast", "ExplainableBoostingBase"): (ExplainableBoostingAdapter, "summary_"),
    ("xgboost", "XGBModel"): (XGBoostAdapter, None),
    ("xgboost", "Booster"): (XGBoostAdapter, None),
    ("lightgbm", "LGBMModel"): (LightGBMAdapter, None),
    ("lightgbm", "Booster"): (LightGBMAdapter, None),
    ("catboost", "CatBoost"): (_catboost, None),
    ("statsmodels", "ResultsWrapper"): (statsmodels_adapter, "params"),
    ("statsmodels", "Results"): (statsmodels_adapter, "params"),
    ("interpret", "EBMModel"): (EBMAdapter, "term_scores_"),
    ("ngboost", "NGBoost"): (ngboost.NGBoostAdapter, "base_models"),
    ("whyfast", "NGBoostParameter"): (ngboost.ParameterAdapter, None),
    ("sksurv", "SurvivalTree"): (survival.SurvivalForestAdapter, "tree_"),
    ("sksurv", "_BaseSurvivalForest"): (survival.SurvivalForestAdapter, "estimators_"),
    ("sksurv", "GradientBoostingSurvivalAnalysis"): (survival.BoostingAdapter, "estimators_"),
    ("sksurv", "ComponentwiseGradientBoostingSurvivalAnalysis"): (
        survival.ComponentwiseAdapter,
        "estimators_",
    ),
    ("sksurv", "CoxPHSurvivalAnalysis"): (survival.CoxAdapter, "coef_"),
    ("sksurv", "CoxnetSurvivalAnalysis"): (survival.CoxnetAdapter, "coef_"),
}
