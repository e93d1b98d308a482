"""Translating shap's counts of masks to a call of the native SHAP or Owen values."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import whyfast as wf
from whyfast._results.attribution import Attribution, Interactions
from whyfast.compat.shap._algorithms.bounded_cost import BoundedExplainer

_TOLERANCE = 0.01
_MIN_ROWS_PER_FEATURE = 8

_DEFAULT_BUDGET_DIVISOR = 4
"""Fresh coalitions for each background row have far less variance than shared ones, so the
default budget is this many times fewer model rows than shap's."""

_SMALL_BUDGET = 8192
"""Up to this many model rows, the default is half of shap's."""


@dataclass(frozen=True)
class Request:
    """The settings of one call of an explainer.

    Attributes:
        masks: How many masks shap would try for a row.
        chosen: Whether the program chose that number, which is then used in full.
        exact: Whether to refuse what that number cannot make exact.
        sampled: Whether the background is too large for exact values, however few the features.
        additive: Whether the program says that the model is a sum of one term for each feature.
        hierarchy: The groups, for Owen values.
        refined: Whether Owen values beyond the budget are refined rather than sampled.
        fixed_context: 1 or 0 to evaluate each group with its siblings present or absent.
        groups: The columns of each feature, where some have several.
        output: The native name of an estimator's output; None for a function.
        may_sample: Whether shap would cut the background, so that trees may sample it.
    """

    masks: int
    chosen: bool = False
    exact: bool = False
    sampled: bool = False
    interactions: bool = False
    additive: bool = False
    hierarchy: Any = None
    refined: bool = False
    fixed_context: int | None = None
    groups: Any = None
    output: str | None = None
    may_sample: bool = False
    seed: int = 0
    silent: bool = False

    def explainer(
        self, model: Any, background: Any, weights: Any, rows_per_mask: int
    ) -> "Prepared":
        """Prepare the request for a model and background, at `rows_per_mask` model rows a mask."""
        return Prepared(self, model, background, weights, rows_per_mask)


class Prepared:
    """A request on one model and background, for repeated calls."""

    def __init__(
        self, request: Request, model: Any, background: Any, weights: Any, rows_per_mask: int
    ) -> None:
        self._request, self._model, width = request, model, background.shape[1]
        self._is_small = not request.sampled and width < 64 and 2**width <= request.masks + 2
        uses_full_budget = (
            request.chosen or request.exact or self._is_small or request.hierarchy is not None
        )
        rows = math.ceil(rows_per_mask / (1 if uses_full_budget else _DEFAULT_BUDGET_DIVISOR))
        budget = (request.masks + 2) * rows
        if request.sampled:
            budget = max(budget, min(request.masks * rows_per_mask // 2, _SMALL_BUDGET))
        self._options: dict[str, Any] = {
            "background": background,
            "background_weights": weights,
            "groups": request.groups,
            "output": request.output,
            "budget": budget if request.refined else max(budget, _MIN_ROWS_PER_FEATURE * width),
            "seed": request.seed,
            "progress": False if request.silent else None,
        }
        self._tolerance = None if uses_full_budget else _TOLERANCE
        self._explainer: wf.ShapleyExplainer | None = None

    def __call__(self, X: Any) -> Attribution | Interactions:
        request = self._request
        if request.hierarchy is not None:
            return wf.owen(
                self._model,
                X,
                hierarchy=request.hierarchy,
                method="exact" if request.exact else "refined" if request.refined else "sampled",
                siblings={None: None, 0: "absent", 1: "present"}[request.fixed_context],
                **self._options,
            )
        if self._explainer is not None:
            return self._run(self._explainer, X)
        if not request.exact or self._is_small:
            return self._run(self._build("auto"), X)
        for method in ("tree", "linear"):
            with contextlib.suppress(wf.UnreadableModelError):
                return self._run(self._build(method), X)
        return self._run(self._build("exact"), X)

    def _build(self, method: Any) -> wf.ShapleyExplainer:
        is_bounded = self._request.may_sample and self._options["background_weights"] is None
        make = BoundedExplainer if is_bounded else wf.ShapleyExplainer
        return make(self._model, method=method, tolerance=self._tolerance, **self._options)

    def _run(self, explainer: wf.ShapleyExplainer, X: Any) -> Attribution | Interactions:
        result = explainer.interactions(X) if self._request.interactions else explainer(X)
        self._explainer = explainer
        return result
