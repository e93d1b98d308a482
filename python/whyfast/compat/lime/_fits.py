"""What lime's explainers share: translating their options, and unpacking native results."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice, check_int
from whyfast._methods.lime.result import LocalFit
from whyfast._models import get_classes
from whyfast.compat._unsupported import UnsupportedError, check_unsupported
from whyfast.errors import InputError

_SELECTIONS = {"forward_selection": "forward", "highest_weights": "highest", "lasso_path": "lasso"}
_MAX_FORWARD_FEATURES = 6
"""The largest `num_features` for which "auto" uses forward selection."""


class Fit(NamedTuple):
    """The local linear models of one input, one for each of k outputs.

    Attributes:
        weights: (k, p).
        intercepts: (k,), as are the other fields.
    """

    weights: Floats
    intercepts: Floats
    scores: Floats
    local_predictions: Floats
    predictions: Floats


def split_fits(result: LocalFit, model: Any) -> list[Fit]:
    """Split a result by input. A binary classifier's first class is derived from its second."""
    full = result.full()
    weights = np.moveaxis(full.weights, 2, 1)
    arrays = [weights, full.base_values, full.fidelity, full.local_predictions, full.predictions]
    is_single_probability = full.output == "probability" and weights.shape[1] == 1
    if is_single_probability and len(get_classes(getattr(model, "__self__", model))) == 2:
        first = [0 - weights, 1 - arrays[1], arrays[2], 1 - arrays[3], 1 - arrays[4]]
        arrays = [np.concatenate(pair, axis=1) for pair in zip(first, arrays, strict=True)]
    return [Fit(*row) for row in zip(*arrays, strict=True)]


def check_probabilities(fit: Fit, predict: Callable[[], Any]) -> None:
    """Refuse a classifier that gives labels: a single output is allowed only as a column."""
    if len(fit.predictions) == 1 and np.ndim(predict()) != 2:
        raise UnsupportedError(
            "For classification, the model must give a probability for each class. Pass its "
            'predict_proba, or use mode="regression".'
        )


class Explainer:
    """The base class of lime's three explainers."""

    def __init__(
        self, kernel: Any, verbose: bool, feature_selection: str, random_state: Any
    ) -> None:
        check_unsupported("lime", kernel=kernel)
        check_choice("feature_selection", feature_selection, ("auto", "none", *_SELECTIONS))
        self.verbose, self.feature_selection = verbose, feature_selection
        self.random_state = check_random_state(random_state)

    def _options(
        self, num_features: int, width: int, num_samples: int, model_regressor: Any
    ) -> dict[str, Any]:
        """Return the native options for an input of `width` features, with the seed."""
        if model_regressor is not None and not _is_plain_ridge(model_regressor):
            raise UnsupportedError(
                "whyfast's lime fits a ridge regression with alpha=1. Leave `model_regressor` out."
            )
        max_features, name = check_int("num_features", num_features), self.feature_selection
        if name == "auto":
            is_few = max_features <= _MAX_FORWARD_FEATURES
            name = "forward_selection" if is_few else "highest_weights"
        options = {"budget": num_samples, "seed": draw_seed(self.random_state)}
        if name == "none" or max_features >= width:
            return options
        return options | {"max_features": max_features, "selection": _SELECTIONS[name]}

    def _fill(
        self,
        explanation: Any,
        fit: Fit,
        labels: Iterable[int],
        top_labels: int | None,
        num_features: int,
        ids: Any = None,
    ) -> None:
        """Write the fits of the chosen labels into an explanation; `ids` renumbers features."""
        outputs = len(fit.predictions)
        if top_labels:
            # The likeliest comes last, so that `score` and `local_pred` are its own.
            labels = [*fit.predictions.argsort()[-top_labels:]]
            explanation.top_labels = labels[::-1]
        for label in labels:
            if not -outputs <= label < outputs:
                raise InputError(
                    f"The label {label} is not among the model's {outputs} outputs. Set `labels`."
                )
            weights = fit.weights[label]
            order = (-np.abs(weights)).argsort(kind="stable")
            order = order if self.feature_selection == "none" else order[:num_features]
            order = order[weights[order] != 0] if self.feature_selection == "lasso_path" else order
            named = order if ids is None else ids[order]
            explanation.local_exp[label] = [*zip(named, weights[order], strict=True)]
            explanation.intercept[label] = fit.intercepts[label]
            explanation.score = float(fit.scores[label])
            explanation.local_pred = np.array([fit.local_predictions[label]])
            if self.verbose:
                print("Intercept", fit.intercepts[label])
                print("Prediction_local", explanation.local_pred)
                print("Right:", fit.predictions[label])


def draw_seed(generator: Any) -> int:
    """Draw a seed. Only NumPy's global generator moves on, so a seeded explainer repeats itself."""
    if generator is check_random_state(None):
        return int(generator.randint(2**31))
    state, seed = generator.get_state(legacy=False), generator.randint(2**31)
    generator.set_state(state)
    return int(seed)


def check_distance(given: Any, supported: str) -> None:
    if given != supported:
        raise UnsupportedError(f"whyfast's lime supports only distance_metric={supported!r} here.")


def _is_plain_ridge(regressor: Any) -> bool:
    from sklearn.linear_model import Ridge

    if type(regressor) is not Ridge:
        return False
    return bool(regressor.alpha == 1 and regressor.fit_intercept and not regressor.positive)
