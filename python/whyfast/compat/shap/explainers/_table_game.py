"""A function of table rows with its background, for the model-agnostic explainers."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._models import as_function, get_classes, read_background
from whyfast._models.adapter import OUTPUT_OF_METHOD, BlackBoxAdapter, FunctionAdapter, ModelAdapter
from whyfast._models.consistency import Fingerprint, allowing_random_models
from whyfast._models.prepared import compute_fingerprint
from whyfast._models.registry import get_adapter
from whyfast.compat.shap import links
from whyfast.compat.shap._algorithms.additive import additive_terms
from whyfast.compat.shap._algorithms.value_functions import (
    ABSENT,
    MaskedPredictor,
    linearized_mean,
    linearizing_weights,
    linked_mean,
)
from whyfast.compat.shap.explainers._request import Prepared, Request
from whyfast.compat.shap.explainers._rows import InputRows, ShapArrays, with_model_names
from whyfast.compat.shap.models import Model
from whyfast.compat.shap.utils._general import is_frame, is_sparse

_SPREAD_ROWS = 256


def unwrap_model(model: Any) -> Any:
    """Return an estimator's bound method, which can be imported natively, or else a function."""
    inner = model.inner_model if type(model) is Model else model
    is_method = hasattr(inner, "__self__") and getattr(inner, "__name__", "") in OUTPUT_OF_METHOD
    return inner if is_method else Model(as_function(inner))


def fitted_names(model: Any) -> list[str] | None:
    return get_adapter(unwrap_model(model))[0].names()


def _call_with_labels(model: Any, labels: Any, frame: Any) -> Any:
    return model(frame.set_axis(labels, axis=1))


class TableGame:
    """The value function of table rows: the mean output over a background, after a link.

    Args:
        model: The function, or an estimator.
        background: The table, in the form in which the function takes rows.
        weights: The weights of its rows.
        link: The scale on which the values add up.
        linearise: Whether the link applies to each row's output, reweighted, or to their mean.
        rows_per_mask: The model rows that one of shap's masks stands for.
        output: The native name of the output to explain, if the model is an estimator.
    """

    output: str | None = None

    _fingerprint: Fingerprint | None = None

    def __init__(
        self,
        model: Any,
        background: Any,
        *,
        weights: Floats | None = None,
        link: Callable[[Any], Any] = links.identity,
        linearise: bool = False,
        rows_per_mask: int,
        output: str | None = None,
    ) -> None:
        self.model, self.output = unwrap_model(model) if output is None else model, output
        self.names = get_adapter(self.model)[0].names()
        self.background = with_model_names(background, self.names)
        if self.names is None and is_frame(background):
            self.names = [str(name) for name in self.background.columns]
            if output is None and not background.columns.is_unique:
                self.model = Model(partial(_call_with_labels, self.model, background.columns))
        self._weights, self._link, self._linearise = weights, link, linearise
        self._rows_per_mask = rows_per_mask
        self._latest: tuple[Request, Prepared] | None = None

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of a row's output. For an estimator, only a pair of probabilities counts."""
        if self.output is not None:
            return (
                (2,) if self.output == "probability" and len(get_classes(self.model)) == 2 else ()
            )
        first = self.background.tocsr()[:1] if is_sparse(self.background) else self.background[:1]
        rows = read_background(self.model, first).take(np.zeros(2, np.intp))
        return tuple(Model(self.model)(rows.to_original()).shape[1:])

    def in_model_order(self, linkage: Floats) -> Floats:
        """Renumber a linkage of the background's columns for the model's column order."""
        columns = [str(name) for name in getattr(self.background, "columns", ())]
        if self.names is None or columns == self.names or sorted(columns) != sorted(self.names):
            return linkage
        node_ids = np.arange(2 * len(columns))
        node_ids[: len(columns)] = [self.names.index(name) for name in columns]
        return np.column_stack([node_ids[linkage[:, :2].astype(np.intp)], linkage[:, 2:]])

    @property
    def is_black_box(self) -> bool:
        return type(get_adapter(self.model)[0]) in (FunctionAdapter, ModelAdapter, BlackBoxAdapter)

    @cached_property
    @allowing_random_models()
    def output_spread(self) -> Floats:
        """An estimate of the standard deviation of the linked output over the background, (k,)."""
        if self.output is None:
            background = read_background(self.model, self.background)
            first = background.take(np.arange(min(len(background), _SPREAD_ROWS)))
            outputs = Model(self.model)(first.to_original()).astype(float).reshape(len(first), -1)
            return np.asarray(self._link(outputs).std(axis=0))
        predictor = self._predictor(self.background)
        rows = predictor.background[:_SPREAD_ROWS]
        return np.asarray(self._link(predictor.predict(rows)).std(axis=0))

    @allowing_random_models()
    def base_values(self) -> Floats:
        """Return the linked mean output, (k,)."""
        predictor = self._predictor(self.background)
        outputs = predictor.predict(predictor.background)
        return np.asarray(self._aggregate(predictor)(outputs[None])[0])

    @allowing_random_models()
    def explain(self, rows: InputRows, request: Request) -> ShapArrays:
        if self._link is not links.identity:
            return self._explain_with_link(rows, request)
        if request.additive and self.is_black_box and (found := self._explain_additive(rows)):
            return found
        latest = self._latest
        is_plain = request.hierarchy is None
        if (
            latest is None
            or not is_plain
            or latest[0].hierarchy is not None
            or latest[0] != request
        ):
            self._require_same_model()
            prepared = replace(request, output=self.output).explainer(
                self.model, self.background, self._weights, self._rows_per_mask
            )
            latest = self._latest = request, prepared
        result = latest[1](rows.table)
        arrays = rows.align_result(result)
        is_second = result.output == "probability" and len(result.output_names) == 1
        return arrays.both_classes() if is_second and self.output_shape == (2,) else arrays

    @allowing_random_models()
    def main_effects(self, rows: InputRows) -> Floats:
        """Compute each feature's contribution when it is the only one present, (n, p, k)."""
        predictor = self._predictor(rows.table)
        width, aggregate = predictor.table.width, self._aggregate(predictor)
        masks, n_rows = np.eye(width + 1, width, -1), len(predictor.table)
        values = np.array([predictor.value_function(i, aggregate)(masks) for i in range(n_rows)])
        effects = ShapArrays(values[:, 1:] - values[:, :1], values[:, 0])
        return rows.align(effects, predictor.table.schema.names).values

    def _explain_additive(self, rows: InputRows) -> ShapArrays | None:
        """Take the values from the function's terms, unless those do not add up."""
        predictor = self._predictor(rows.table)
        if not len(predictor.table) or (means := self._mean_terms) is None:
            return None
        if (found := additive_terms(predictor, predictor.table.matrix())) is None:
            return None
        values = found[0] - means[0]
        arrays = ShapArrays(values, np.tile(means[1], (len(values), 1)), np.zeros_like(values))
        return rows.align(arrays, predictor.table.schema.names)

    @cached_property
    def _mean_terms(self) -> list[Floats] | None:
        """The means of an additive function's terms and outputs over the background."""
        predictor = self._predictor(self.background)
        found = additive_terms(predictor, predictor.background)
        return None if found is None else [np.average(x, 0, self._weights) for x in found]

    def _explain_with_link(self, rows: InputRows, request: Request) -> ShapArrays:
        predictor = self._predictor(rows.table)
        if self._linearise:
            arrays = self._explain_linearised(predictor, request)
        else:
            # The link follows the mean, so the whole background is one reference with no cell.
            absent = np.full((1, predictor.table.width), ABSENT)
            explainer = request.explainer(
                lambda X: self._link(predictor.marginal_outputs(X, self._weights)), absent, None, 1
            )
            arrays = ShapArrays.from_result(explainer(predictor.rows_without_dummies()))
        return rows.align(arrays, predictor.table.schema.names)

    def _explain_linearised(self, predictor: MaskedPredictor, request: Request) -> ShapArrays:
        """Explain the linked outputs on a background that each of them weighs in its own way."""
        weights = linearizing_weights(self._link, predictor.predict(predictor.background))

        def explain(outputs: slice) -> ShapArrays:
            explainer = request.explainer(
                lambda X: self._link(predictor.predict(X))[:, outputs],
                predictor.background,
                weights[:, outputs.start],
                self._rows_per_mask,
            )
            return ShapArrays.from_result(explainer(predictor.table.matrix()))

        if np.allclose(weights, weights[:, :1], rtol=1e-6, atol=0):
            return explain(slice(0, None))
        return ShapArrays.join_outputs([explain(slice(k, k + 1)) for k in range(weights.shape[1])])

    def _predictor(self, X: Any) -> MaskedPredictor:
        self._require_same_model()
        is_pair = self.output_shape == (2,)
        return MaskedPredictor.from_model(
            self.model, X, self.background, output=self.output, both_classes=is_pair
        )

    def _require_same_model(self) -> None:
        """Refuse to prepare again for a model that has changed since the first time."""
        if self._fingerprint is None:
            background = read_background(self.model, self.background)
            self._fingerprint = compute_fingerprint(self.model, background)
        else:
            self._fingerprint.verify()

    def _aggregate(self, predictor: MaskedPredictor) -> Callable[[Floats], Floats]:
        if self._linearise and self._link is not links.identity:
            return linearized_mean(self._link, predictor.predict(predictor.background))
        return linked_mean(self._link, self._weights)
