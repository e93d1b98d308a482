"""Rescaled values: each background row's margin values, times the slope of the logistic.

For a row with margin m and a background row with margin b, the slope is (σ(m) − σ(b)) / (m − b).
This is the rescale rule of DeepLIFT, which shap applies to trees (Lundberg et al. 2020).

As a matrix over m and b, the slope has about ten singular values above rounding. So it is
interpolated from a few of the background's margins, the *nodes*, and the values are a sum of ten
closed forms on reweighted backgrounds, whatever the background's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.shapley.strategies import ClosedForm, Games, Values, Work, map_chunks
from whyfast._models import PreparedModel
from whyfast.errors import UnreadableModelError

_TOLERANCE = 1e-11
"""The error of an interpolated slope, as a fraction of the largest slope."""

_MARGIN_GRID = np.sinh(np.linspace(-9, 9, 121))
"""The log-odds at which the slopes are fitted. Far from 0, they change slowly."""


def _logistic(margins: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -margins))


def _slopes(first: Floats, second: Floats) -> Floats:
    """Return the slopes of the logistic function between two margins."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    # Written as a product, it loses no digits where the margins are close.
    gap = np.maximum(high - low, 1e-300)
    return np.asarray(_logistic(high) * _logistic(-low) * -np.expm1(-gap) / gap)


@dataclass(frozen=True)
class Rescaling:
    """The probability of a binary classifier, whose margin times `factor` is its log-odds."""

    factor: float

    @classmethod
    def of(cls, model: PreparedModel) -> "Rescaling":
        if (factor := log_odds_factor(model)) is None:
            raise UnreadableModelError(
                'output="rescaled_probability" needs a binary classifier whose log-odds are a sum '
                f'of trees or of linear terms. {model.fallback_reason} Use output="probability", '
                "which gives the true Shapley values.".replace("  ", " ")
            )
        return cls(factor)

    def describe(self, model: PreparedModel) -> PreparedModel:
        """Return the model with the labels of this quantity."""
        labels: dict[str, Any] = {"output": "rescaled_probability", "scale": "probability"}
        return replace(model, **labels)


def log_odds_factor(model: PreparedModel) -> float | None:
    """Return the factor that makes an additive model's single margin its log-odds, if any."""
    native = model.native_model
    if native is None or native.margins > 1 or not model.additive_parts:
        return None
    if model.output != "raw" or (link := native.output_links.links.get("probability")) is None:
        return None
    link.apply(probabilities := np.array([[-1.0], [0.0], [-3.0]]))
    factor = float(np.log(1 / probabilities[0, 0] - 1)) if 0 < probabilities[0, 0] < 1 else 0.0
    is_logistic = np.allclose(probabilities[1:, 0], _logistic(np.array([0, -3 * factor])), 1e-12, 0)
    return factor if is_logistic else None


class Rescaled:
    """Rescaled values of a model whose single margin has a closed form."""

    def __init__(
        self, model: PreparedModel, games: Games, rescaling: Rescaling, job: _core.Job
    ) -> None:
        assert games.background is not None
        self._model, self._games, self._factor = model, games, rescaling.factor
        self._margins = self._factor * model.predict_without_offsets(games.background, job)[:, 0]
        weights = np.ones(len(self._margins)) if games.weights is None else games.weights
        self._weights, self._plain = weights / weights.sum(), ClosedForm.of(model, games)
        self._on_grid: tuple[Floats, list[tuple[float, float, ClosedForm]]] | None = None

    def exact(self, work: Work, budget: int | None, *, interactions: bool) -> Values:
        def explain(part: slice, _: Floats) -> Sequence[NDArray[Any]]:
            return self._explain(work._replace(table=work.table.take(part)), interactions)

        # With offsets, each row has its own slope against each background row.
        slopes = 0 if work.table.offset is None else len(self._margins)
        return Values(*map_chunks(work.table, max(work.cells, slopes), explain))

    def _explain(self, work: Work, interactions: bool) -> Values:
        factor, offset = self._factor, work.table.offset
        shifts = np.zeros((1, 1)) if offset is None else factor * offset
        margins = factor * self._model.core.predict(work.table.matrix(), work.job) + shifts
        references = self._margins + shifts
        if offset is not None:
            nodes, forms = self._closed_forms(_slopes(margins, references))
        else:
            if self._on_grid is None:
                self._on_grid = self._closed_forms(_slopes(_MARGIN_GRID[:, None], references))
            nodes, forms = self._on_grid

        def closed_form(form: ClosedForm) -> Floats:
            part = work._replace(job=work.job.one_of(len(nodes)))
            return form.exact(part, None, interactions=interactions).values

        plain, slopes = closed_form(self._plain), _slopes(margins, nodes + shifts)
        first, *others = factor * slopes.T.reshape(len(nodes), len(plain), *[1] * (plain.ndim - 1))
        values, plain_factor = np.zeros_like(plain), first
        for slope, (lift, total, form) in zip(others, forms, strict=True):
            values += closed_form(form) * (total * (slope - first))
            plain_factor = plain_factor - lift * (slope - first)
        base_values = np.zeros_like(margins) + (_logistic(references) @ self._weights)[:, None]
        return Values(values + plain_factor * plain, base_values, _logistic(margins))

    def _closed_forms(self, slopes: Floats) -> tuple[Floats, list[tuple[float, float, ClosedForm]]]:
        """Return the nodes and, for all but the first, the closed form of its weighted background.

        A closed form takes no negative weights, so they are lifted by a multiple of the plain ones.
        Each comes with that multiple and with the weights' total.
        """
        nodes, shares = interpolation_nodes(slopes)
        forms = []
        for share in shares[1:]:
            lift = 1 - float(share.min())
            games = self._games._replace(weights=(weights := self._weights * (share + lift)))
            forms.append((lift, float(weights.sum()), ClosedForm.of(self._model, games)))
        return self._margins[nodes], forms


def interpolation_nodes(matrix: Floats) -> tuple[list[int], Floats]:
    """Choose columns from which all others follow, by Gaussian elimination with full pivoting.

    Returns their indices, and shares that sum to 1 such that `matrix = matrix[:, nodes] @ shares`.
    """
    nodes, basis = [0], [np.ones(matrix.shape[1])]
    residual, limit = matrix - matrix[:, :1], _TOLERANCE * np.abs(matrix).max(initial=0)
    while residual.size:
        row, column = np.unravel_index(np.abs(residual).argmax(), residual.shape)
        if not abs(residual[row, column]) > limit:
            break
        nodes.append(int(column))
        basis.append(residual[row] / residual[row, column])
        residual -= np.outer(residual[:, column], basis[-1])
    return nodes, np.linalg.solve(np.array(basis)[:, nodes], basis)
