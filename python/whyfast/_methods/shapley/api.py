"""`wf.shapley` and `wf.shapley_interactions`."""

from typing import Any, Literal

from whyfast._base.typing import Data
from whyfast._methods.shapley.engine import Method
from whyfast._methods.shapley.explainer import SingleCallExplainer
from whyfast._models.named_options import read_named, without_named
from whyfast._results.attribution import Attribution, Interactions
from whyfast._tables import Groups
from whyfast._tables.named_columns import column_names


def shapley(
    model: Any,
    X: Data,
    *,
    background: Data = None,
    background_weights: Any = None,
    method: Method = "auto",
    groups: Groups | None = None,
    output: str | None = None,
    y: Any = None,
    target: Any = None,
    offset: Any = None,
    budget: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Attribution:
    """Compute SHAP values: each feature's contribution to each prediction.

    Uses TreeSHAP for tree models (Lundberg et al. 2020), a closed form for linear models, and
    exact enumeration or KernelSHAP (Lundberg and Lee 2017) for any other model. Through a link,
    trees and linear terms are enumerated or sampled from their parts, without predicting.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to explain.
        background: The rows whose values replace absent features; all of them are used. Without
            a background the values are path-dependent, which only tree models allow.
        background_weights: A weight for each background row.
        method: "tree" (TreeSHAP), "linear", "exact" (enumeration) or "kernel" (KernelSHAP).
            "auto" takes one of the first two if it applies, and otherwise enumerates or samples,
            whichever is cheaper.
        groups: A name for each set of columns that acts as one feature.
        output: "raw", "probability", or "prediction" for a regressor with a link. By default, the
            output on which the model is additive: the margin of a booster or a linear model, and
            otherwise the probability. "loss" is the log loss, squared error or deviance against
            `y`. "rescaled_probability" is shap's approximation of a probability's values.
        y: The true label or value of each row of X, for "loss".
        target: The class or output to explain. By default, a binary classifier's second class,
            and all outputs of other models.
        offset: What is added to each row's margin, such as the log of its exposure: XGBoost's
            `base_margin`, LightGBM's `init_score` or CatBoost's `baseline`. It is a number for each
            row (for each margin, with several), one for all, or the name of a column of X. It is
            no feature: it keeps the row's value, and so is part of the row's base value.
        budget: The maximum number of rows that the model predicts for each explained row; 500,000
            by default, and more for a large background. A budget given without a tolerance is used
            in full. Through a link, it counts drawn coalitions, about 4 million by default.
        tolerance: Sampling stops when the norm of a row's standard errors is this fraction of the
            norm of its values; 0.01 by default.
        seed: The same seed gives identical results on any number of threads.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a bar. By default, after two seconds in a terminal or notebook.

    Returns:
        Values of shape (n, p), or (n, p, k) for k outputs, that sum to `predictions - base_values`.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> product = lambda X: X[:, 0] * X[:, 1] + X[:, 2]
        >>> wf.shapley(product, np.ones((1, 3)), background=np.zeros((1, 3))).values
        array([[0.5, 0.5, 1. ]])
    """
    X, background, y = _split_outcomes(model, X, background, y, offset)
    return SingleCallExplainer(
        model,
        background,
        background_weights=background_weights,
        method=method,
        groups=groups,
        output=output,
        target=target,
        offset=offset,
        budget=budget,
        tolerance=tolerance,
        seed=seed,
        threads=threads,
        progress=progress,
    )(X, y=y)


def shapley_interactions(
    model: Any,
    X: Data,
    *,
    background: Data = None,
    background_weights: Any = None,
    method: Literal["auto", "exact", "tree", "linear"] = "auto",
    groups: Groups | None = None,
    output: str | None = None,
    y: Any = None,
    target: Any = None,
    offset: Any = None,
    budget: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Interactions:
    """Compute exact SHAP interaction values: main effects and pairwise interactions.

    Follows Lundberg et al. 2020. The arguments are those of `shapley`. Models other than trees and
    linear models are enumerated, up to `budget` model rows for each row and 22 differing features.

    Returns:
        Symmetric values of shape (n, p, p), or (n, p, p, k), whose rows sum to the SHAP values.
    """
    X, background, y = _split_outcomes(model, X, background, y, offset)
    explainer = SingleCallExplainer(
        model,
        background,
        background_weights=background_weights,
        method=method,
        groups=groups,
        output=output,
        target=target,
        offset=offset,
        budget=budget,
        threads=threads,
        progress=progress,
    )
    return explainer.interactions(X, y=y)


def _split_outcomes(
    model: Any, X: Data, background: Data, y: Any, offset: Any
) -> tuple[Data, Data, Any]:
    """Take out the column that `y` names. Any other text is the label of a single row."""
    if not isinstance(y, str) or y not in column_names(X, "X"):
        return X, background, y
    inputs, reference = (without_named(model, each, y, offset=offset) for each in (X, background))
    return inputs, reference, read_named(X, "y", y)
