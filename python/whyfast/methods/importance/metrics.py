"""What the user means by a metric: one of the core's, or a judge written in Python.

A scikit-learn scorer is given the predictions through a stand-in for the model, so that it gains
from trees too. Only a scorer of unknown kind gets the model itself and the shuffled table.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast.errors import InputError, InputTypeError
from whyfast.methods.importance.outcomes import Outcomes
from whyfast.models.estimator import OUTPUT_OF_METHOD
from whyfast.options import listed, one_of
from whyfast.typing import Data, Floats

Judge = Callable[[Data, Any, Floats | None], Any]
"""From the outputs or the table of some rows, those rows and their weights, to scores."""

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
_OF_ONE_CLASS = ("precision", "recall", "f1", "average_precision")


@dataclass(frozen=True)
class Metric:
    """A way to score predictions.

    Attributes:
        name: What the result calls it.
        scale: The output that it needs, or None if it needs the table.
        kernel: The name of the core's metric, or else a judge.
        direction: 1 if the kernel's scores are better when higher, and otherwise -1.
        sign: The factor from the kernel's scores to those that `name` stands for.
    """

    name: str
    scale: str | None
    kernel: str | Judge
    direction: float = 1.0
    sign: float = 1.0


def read_metrics(metric: Any, outcomes: Outcomes, output: str | None) -> list[Metric]:
    """The metrics of the user's argument."""
    if output is not None:
        one_of("output", output, ("label", "prediction", "probability", "raw"))
    if metric is None:
        metric = "accuracy" if outcomes.are_labels else "r2"
    if isinstance(metric, Mapping):
        named = [(str(name), own) for name, own in metric.items()]
    else:
        several = sorted(metric, key=str) if isinstance(metric, set) else metric
        named = [
            (_name(own), own)
            for own in (several if isinstance(several, list | tuple) else [metric])
        ]
    if not named or len(dict(named)) < len(named):
        raise InputError("metric needs distinct names, and at least one. Pass them as a mapping.")
    return [_read(name, own, outcomes, output) for name, own in named]


def _name(metric: Any) -> str:
    function = getattr(metric, "_score_func", None) or getattr(metric, "func", metric)
    name = metric if isinstance(metric, str) else getattr(function, "__name__", "score")
    return "score" if name == "<lambda>" else name


def _read(name: str, metric: Any, outcomes: Outcomes, output: str | None) -> Metric:
    if isinstance(metric, str):
        return _native(name, metric, outcomes) or _scorer(name, _named_scorer(metric), outcomes)
    if not callable(metric):
        raise InputTypeError(f"metric must be a name, a function or a scorer, not {metric!r}.")
    if _takes_predictions(metric):
        return _function(name, metric, outcomes, output)
    return _scorer(name, metric, outcomes)


def _native(name: str, metric: str, outcomes: Outcomes) -> Metric | None:
    """The core's metric of a name, where it means what scikit-learn means by it."""
    negated = metric.startswith("neg_") and metric[4:] in _LOSSES
    kernel = _LOSSES.get(metric[4:] if negated else metric, metric)
    kernel = "roc_auc" if kernel == "roc_auc_ovr" else kernel
    scale = _SCALES.get(kernel)
    if scale is None:
        return None
    is_classifier = not outcomes.is_function and outcomes.are_labels
    if scale == "prediction" and is_classifier:
        # scikit-learn takes a classifier's labels for its predictions.
        long = next((f"neg_{long}" for long, short in _LOSSES.items() if short == kernel), kernel)
        return _scorer(name, _named_scorer(long), outcomes)
    if scale != "prediction":
        if outcomes.values.ndim > 1:
            return None
        if scale != "score" and not (is_classifier or outcomes.is_function):
            raise InputError(f'{metric!r} is a metric for classifiers. Try "r2", "mse" or "mae".')
        classes = outcomes.classes
        if kernel in _OF_ONE_CLASS and len(classes) == 2 and classes[0] == 1:
            return None  # scikit-learn's positive class is 1, even where it comes first.
        if kernel in _OF_ONE_CLASS and scale == "label" and len(classes) > 2:
            raise InputError(f"y has {len(classes)} classes. Use '{kernel}_macro' for {kernel!r}.")
    if scale == "score":
        has_margin = hasattr(outcomes.model, "decision_function") and metric != "roc_auc_ovr"
        is_multiclass_auc = kernel == "roc_auc" and len(outcomes.classes) > 2
        by_margin = has_margin and not (
            is_multiclass_auc and hasattr(outcomes.model, "predict_proba")
        )
        scale = "raw" if by_margin or not is_classifier else "probability"
    direction = -1.0 if kernel in _LOSSES.values() else 1.0
    return Metric(name, scale, kernel, direction, -1.0 if negated else 1.0)


def _named_scorer(name: str) -> Any:
    from sklearn.metrics import get_scorer, get_scorer_names

    if name not in get_scorer_names():
        raise InputError(
            f"metric {name!r} is none of {listed(_SCALES, 20)}, and no scikit-learn scorer."
        )
    return get_scorer(name)


def _takes_predictions(function: Any) -> bool:
    """Whether a function takes `(y_true, y_pred)` rather than `(model, X, y)`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return True
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    is_scorer = hasattr(function, "_score_func") or (
        positional and positional[0].name == "estimator"
    )
    return not is_scorer and sum(p.default is p.empty for p in positional) < 3


def _weighted(weights: Floats | None) -> dict[str, Any]:
    return {} if weights is None else {"sample_weight": weights}


def _function(name: str, function: Any, outcomes: Outcomes, output: str | None) -> Metric:
    """A function of outcomes and predictions. Its direction is that in which the truth is best."""
    scale = output or "prediction"
    if scale in ("label", "prediction"):
        scale = (
            "label"
            if outcomes.are_labels or (output == "label" and outcomes.is_function)
            else "prediction"
        )
    if scale == "label" and outcomes.values.ndim > 1:
        direct = Metric(
            name,
            None,
            lambda table, rows, weights: function(
                outcomes.given(rows), outcomes.model.predict(table), **_weighted(weights)
            ),
        )
        return _directed(direct, lambda guess: function(outcomes.values, guess), outcomes.values)

    def judge(outputs: Floats, rows: Any, weights: Floats | None) -> Any:
        guess = outcomes.predicted_labels(outputs) if scale == "label" else _lean(outputs)
        return function(outcomes.given(rows), guess, **_weighted(weights))

    if scale == "label":
        perfect = outcomes.codes
    elif outcomes.are_labels or scale == "probability":
        count = len(outcomes.classes)
        perfect = outcomes.codes if count == 2 else (outcomes.codes == np.arange(count)) * 1.0
        perfect = 0.9 * perfect + 0.1 / count if scale == "probability" else 2 * perfect - 1
    else:
        perfect = outcomes.amounts
    return _directed(
        Metric(name, scale, judge), lambda guess: judge(guess, slice(None), None), perfect
    )


def _directed(metric: Metric, score: Callable[[Any], Any], perfect: Any) -> Metric:
    """The metric with the direction in which perfect predictions beat shuffled ones."""
    order = np.argsort(perfect.reshape(len(perfect), -1)[:, 0], kind="stable")
    opposed = np.empty_like(perfect)
    opposed[order] = perfect[order[::-1]]
    best, worst = score(perfect), score(opposed)
    if np.ndim(best) or isinstance(best, Mapping):
        raise InputError(f"The metric {metric.name!r} must return one number, not {best!r:.60}.")
    if not (best > worst or best < worst):
        raise InputError(
            f"The metric {metric.name!r} does not tell right predictions from wrong ones on these "
            "rows, so its direction is unknown. State it with sklearn.metrics.make_scorer."
        )
    return Metric(metric.name, metric.scale, metric.kernel, 1.0 if best > worst else -1.0)


def _lean(outputs: Floats) -> Floats:
    """A private copy of outputs, without an axis for a lone one."""
    return (outputs[:, 0] if outputs.shape[1] == 1 else outputs).copy()


def _scorer(name: str, scorer: Any, outcomes: Outcomes) -> Metric:
    """A function of a model, a table and outcomes, whose scores are better when higher."""
    methods = getattr(scorer, "_response_method", ())
    methods = [methods] if isinstance(methods, str) else list(methods)
    offered = [m for m in methods if hasattr(outcomes.model, m)] or methods
    is_classifier = outcomes.are_labels or (
        outcomes.is_function and _scores_classes(scorer, methods)
    )
    if (
        not offered
        or offered[0] not in OUTPUT_OF_METHOD
        or (is_classifier and outcomes.values.ndim > 1)
    ):
        return Metric(
            name,
            None,
            lambda table, rows, weights: scorer(
                outcomes.model, table, outcomes.given(rows), **_weighted(weights)
            ),
        )
    from whyfast.methods.importance.replay import Replay

    method = offered[0]
    scale = "label" if method == "predict" and is_classifier else OUTPUT_OF_METHOD[method]
    replay = Replay(method, np.array(outcomes.classes) if is_classifier else None)

    def judge(outputs: Floats, rows: Any, weights: Floats | None) -> Any:
        answer = outcomes.predicted_labels(outputs) if scale == "label" else _lean(outputs)
        if scale == "probability" and answer.ndim == 1:
            answer = np.column_stack([1 - answer, answer])
        return scorer(replay, answer, outcomes.given(rows), **_weighted(weights))

    return Metric(name, scale, judge)


def _scores_classes(scorer: Any, methods: list[str]) -> bool:
    """Whether a scikit-learn scorer is one for classifiers."""
    module = getattr(getattr(scorer, "_score_func", None), "__module__", "")
    return methods != ["predict"] or module == "sklearn.metrics._classification"
