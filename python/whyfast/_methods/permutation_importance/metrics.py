"""Parses the `metric` argument into native metrics and Python scorers."""

import inspect
from collections.abc import Mapping
from typing import Any

from whyfast._base.validation import check_choice, format_list
from whyfast._methods.permutation_importance import scorers
from whyfast._methods.permutation_importance.concordance import (
    concordance_metric,
    has_survival_times,
)
from whyfast._methods.permutation_importance.scorers import Metric, metric_from_scorer
from whyfast._methods.permutation_importance.targets import Targets
from whyfast._models.objective import refuse_ranking
from whyfast.errors import InputError, InputTypeError

_SCALES = {
    **dict.fromkeys(["r2", "mse", "rmse", "mae", "mape"], "prediction"),
    **dict.fromkeys(["accuracy", "balanced_accuracy", "precision", "recall", "f1"], "label"),
    "f1_macro": "label",
    **dict.fromkeys(["log_loss", "brier"], "probability"),
    **dict.fromkeys(["roc_auc", "average_precision"], "score"),
}
_LOSSES = {
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "log_loss": "log_loss",
    "brier_score": "brier",
}
_POSITIVE_CLASS_METRICS = ("precision", "recall", "f1", "average_precision")


def read_metrics(metric: Any, targets: Targets, output: str | None) -> list[Metric]:
    """Return the metrics that the `metric` argument names."""
    if output is not None:
        check_choice("output", output, ("label", "prediction", "probability", "raw"))
    metric = _default_metric(targets) if metric is None else metric
    if isinstance(metric, Mapping):
        named = [(str(name), item) for name, item in metric.items()]
    else:
        items = sorted(metric, key=str) if isinstance(metric, set) else metric
        items = items if isinstance(items, list | tuple) else [metric]
        named = [(_name(item), item) for item in items]
    if not named or len(dict(named)) < len(named):
        raise InputError("metric needs distinct names, and at least one. Pass them as a mapping.")
    return [_read_metric(name, item, targets, output) for name, item in named]


def _default_metric(targets: Targets) -> str:
    if has_survival_times(targets.model, targets.values):
        return "concordance"
    if targets.classifies():
        return "accuracy"
    refuse_ranking(
        targets.model,
        'Pass a metric of their order: "roc_auc" if y is 0 or 1, or a function (y_true, y_pred) '
        "that scores each query. docs/global.md has one for NDCG.",
    )
    return "r2"


def _name(metric: Any) -> str:
    function = getattr(metric, "_score_func", None) or getattr(metric, "func", metric)
    name = metric if isinstance(metric, str) else getattr(function, "__name__", "score")
    return "score" if name == "<lambda>" else name


def _read_metric(name: str, metric: Any, targets: Targets, output: str | None) -> Metric:
    if metric == "concordance":
        return concordance_metric(name, targets)
    if isinstance(metric, str):
        native = _native_metric(name, metric, targets)
        return native or metric_from_scorer(name, _named_scorer(metric), targets)
    if not callable(metric):
        raise InputTypeError(f"metric must be a name, a function or a scorer, not {metric!r}.")
    if _takes_predictions(metric):
        return scorers.metric_from_function(name, metric, targets, output)
    return metric_from_scorer(name, metric, targets)


def _native_metric(name: str, metric: str, targets: Targets) -> Metric | None:
    """Return the core's metric of this name, if it matches scikit-learn's definition here."""
    negated = metric.startswith("neg_") and metric[4:] in _LOSSES
    kernel = _LOSSES.get(metric[4:] if negated else metric, metric)
    kernel = "roc_auc" if kernel == "roc_auc_ovr" else kernel
    scale = _SCALES.get(kernel)
    if scale is None:
        return None
    is_classifier = not targets.is_function and targets.are_labels
    if scale == "prediction" and is_classifier:
        # scikit-learn takes a classifier's labels for its predictions.
        negated_names = (f"neg_{long}" for long, short in _LOSSES.items() if short == kernel)
        scorer_name = next(negated_names, kernel)
        return metric_from_scorer(name, _named_scorer(scorer_name), targets)
    if scale != "prediction":
        if targets.values.ndim > 1:
            return None
        if scale != "score" and not (is_classifier or targets.is_function):
            raise InputError(f'{metric!r} is a metric for classifiers. Try "r2", "mse" or "mae".')
        classes = targets.classes
        if kernel in _POSITIVE_CLASS_METRICS and len(classes) == 2 and classes[0] == 1:
            return None  # scikit-learn's positive class is 1, even where it comes first.
        if kernel in _POSITIVE_CLASS_METRICS and scale == "label" and len(classes) > 2:
            raise InputError(f"y has {len(classes)} classes. Use '{kernel}_macro' for {kernel!r}.")
    if scale == "score":
        # scikit-learn ranks by the margin, except for the ROC area of several classes.
        has_margin = hasattr(targets.model, "decision_function")
        prefers_margin = kernel != "roc_auc" or len(targets.classes) == 2
        has_probability = targets.has_logits or (
            is_classifier and targets.adapter.predictor("probability") is not None
        )
        scale = "probability" if has_probability and not (has_margin and prefers_margin) else "raw"
    direction = -1.0 if kernel in _LOSSES.values() else 1.0
    return Metric(name, scale, kernel, direction, -1.0 if negated else 1.0)


def _named_scorer(name: str) -> Any:
    from sklearn.metrics import get_scorer, get_scorer_names

    if name not in get_scorer_names():
        raise InputError(
            f"metric {name!r} is none of {format_list(_SCALES, 20)}, and no scikit-learn scorer."
        )
    return get_scorer(name)


def _takes_predictions(function: Any) -> bool:
    """Whether a function takes `(y_true, y_pred)` rather than `(model, X, y)`."""
    parameters = inspect.signature(function).parameters
    needed = [p for p in parameters.values() if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    return len(needed) < 3 and "estimator" not in parameters
