"""`partial_dependence` and `PartialDependenceDisplay`, computed by `whyfast.partial_dependence`.

scikit-learn first runs on a placeholder model, which costs no predictions. That checks the
arguments and builds the grid as the installed version does. A call that whyfast does not cover goes
to scikit-learn with the real model, for its result or its error.
"""

from collections.abc import Sequence
from functools import wraps
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier, is_regressor
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import Bunch
from sklearn.utils._param_validation import validate_params
from sklearn.utils.extmath import cartesian
from sklearn.utils.fixes import parse_version
from sklearn.utils.validation import _check_response_method, _check_sample_weight, check_is_fitted

from whyfast._base.typing import Floats
from whyfast._methods.effects import partial_dependence as native
from whyfast._models.consistency import allowing_random_models
from whyfast.compat.inspection._original import ORIGINAL, column_names, n_threads
from whyfast.errors import InputError

_MODEL_OPTIONS = ("kind", "method", "response_method", "sample_weight")
_RECURSES_ON_CATEGORIES = parse_version(sklearn.__version__).release < (1, 10)


class _Placeholder(DecisionTreeRegressor):  # type: ignore[misc]
    """A tree whose partial dependence is zero. It records the columns that it was asked for."""

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _compute_partial_dependence_recursion(self, grid: Any, target_features: Any) -> Floats:
        self.columns = target_features.tolist()
        return np.zeros(len(grid))


class _UndrawnDisplay(ORIGINAL.PartialDependenceDisplay):  # type: ignore[misc, name-defined, unused-ignore]
    """Its `from_estimator` returns the arguments of the constructor and of `plot`."""

    def plot(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return dict(vars(self)), options


@validate_params(  # type: ignore[untyped-decorator]
    ORIGINAL.partial_dependence._skl_parameter_constraints, prefer_skip_nested_validation=True
)
@wraps(ORIGINAL.partial_dependence, assigned=["__doc__"])
def partial_dependence(estimator: Any, X: Any, features: Any, **options: Any) -> Any:
    if _is_covered(estimator, options):
        placeholder = _Placeholder()
        grid = ORIGINAL.partial_dependence(placeholder, X, features, **_grid_options(options))
        result = _compute(estimator, X, placeholder.columns, grid.grid_values, options)
        if result is not None:
            return result
    return ORIGINAL.partial_dependence(estimator, X, features, **options)


class PartialDependenceDisplay(ORIGINAL.PartialDependenceDisplay):  # type: ignore[misc, name-defined, unused-ignore]
    """scikit-learn's display, with the partial dependence and ICE curves computed by whyfast."""

    @classmethod
    @wraps(ORIGINAL.PartialDependenceDisplay.from_estimator.__func__, assigned=["__doc__"])
    def from_estimator(cls, estimator: Any, X: Any, features: Any, **options: Any) -> Any:
        if _is_covered(estimator, options):
            placeholder = _Placeholder()
            placeholder.classes_ = getattr(estimator, "classes_", ())
            fields, plot_options = _UndrawnDisplay.from_estimator(
                placeholder, X, features, **_grid_options(options) | {"n_jobs": None}
            )
            if computed := _compute_panels(estimator, X, fields, options):
                return cls(**fields | computed).plot(**plot_options)
        return super().from_estimator(estimator, X, features, **options)


def _grid_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _MODEL_OPTIONS}


def _is_covered(estimator: Any, options: dict[str, Any]) -> bool:
    check_is_fitted(estimator)
    if options.get("method", "auto") not in ("auto", "brute"):
        return False
    response = options.get("response_method", "auto")
    if is_classifier(estimator) and np.ndim(estimator.classes_[0]) == 0:
        return response in ("auto", "predict_proba", "decision_function")
    return is_regressor(estimator) and response == "auto"


def _compute_panels(
    estimator: Any, X: Any, fields: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any] | None:
    """Compute a display's fields that depend on the model; None if the options are invalid."""
    kind, target = options.get("kind", "average"), fields["target_idx"]
    kinds = [kind] * len(fields["features"]) if isinstance(kind, str) else kind
    if len(kinds) != len(fields["features"]):
        return None
    results = []
    panels = fields["features"], fields["is_categorical"], fields["pd_results"], kinds
    for columns, is_categorical, grid, panel_kind in zip(*panels, strict=True):
        allows_ice = len(columns) == 1 and not is_categorical[0]
        if panel_kind not in (("average", "individual", "both") if allows_ice else ("average",)):
            return None
        result = _compute(estimator, X, columns, grid.grid_values, options | {"kind": panel_kind})
        if result is None:
            return None
        n_outputs = len(result.get("average", result.get("individual")))
        if is_regressor(estimator) and n_outputs > 1:
            target = options.get("target")
            if target not in range(n_outputs):
                return None
        results.append(result)
    return {"pd_results": results, "kind": kind, "target_idx": target}


def _compute(
    estimator: Any, X: Any, columns: Sequence[int], axes: list[Any], options: dict[str, Any]
) -> Any:
    """Compute partial dependence as a `Bunch`; None leaves the call to scikit-learn."""
    kind, response = options.get("kind", "average"), options.get("response_method", "auto")
    if _is_on_margin_scale(estimator, columns, options):
        if response == "predict_proba":
            return None
        response = "decision_function"
    elif response == "auto":
        response = "predict" if is_regressor(estimator) else ["predict_proba", "decision_function"]
    X = X if hasattr(X, "shape") else np.array(X, object)
    if (weights := options.get("sample_weight")) is not None:
        weights = _check_sample_weight(weights, X)
    if len(columns) > 2 or len(set(columns)) < len(columns):
        brute = ORIGINAL._partial_dependence._partial_dependence_brute
        average, ice = brute(estimator, cartesian(axes), columns, X, response, weights)
    else:
        names = column_names(X)
        keys = tuple(names[i] if names else int(i) for i in columns)
        try:
            with allowing_random_models():
                (effect,) = native.partial_dependence(
                    _check_response_method(estimator, response),
                    X,
                    features=[keys],
                    grid=dict(zip(keys, axes, strict=True)),
                    individual=kind != "average",
                    sample_weight=weights,
                    threads=n_threads(options.get("n_jobs")),
                ).effects
        except InputError:
            raise
        except ValueError:
            # The model may refuse a cell of the varied columns, which scikit-learn never passes it.
            return None
        n_points = np.prod([len(axis) for axis in axes])
        average, ice = effect.values.reshape(n_points, -1).T.copy(), effect.individual
        if ice is not None:
            ice = np.moveaxis(ice.reshape(len(ice), n_points, -1), 2, 0).copy()
    result, shape = Bunch(grid_values=axes), [len(axis) for axis in axes]
    if kind != "individual":
        result["average"] = average.reshape(-1, *shape)
    if kind != "average":
        result["individual"] = ice.reshape(-1, X.shape[0], *shape)
    return result


def _is_on_margin_scale(estimator: Any, columns: Sequence[int], options: dict[str, Any]) -> bool:
    """Whether scikit-learn would choose its recursion, which averages `decision_function`."""
    if isinstance(estimator, HistGradientBoostingClassifier):
        is_categorical = estimator.is_categorical_
        has_categories = is_categorical is not None and is_categorical[list(columns)].any()
        recurses = _RECURSES_ON_CATEGORIES or not has_categories
    else:
        recurses = isinstance(estimator, GradientBoostingClassifier) and estimator.init is None
    method, kind = options.get("method", "auto"), options.get("kind", "average")
    is_default = method == "auto" and kind == "average"
    return recurses and is_default and options.get("sample_weight") is None
