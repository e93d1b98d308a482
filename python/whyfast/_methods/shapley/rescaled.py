"""Rescaled values: each background row's margin values, times the slope of a function.

For a row with margin m and a background row with margin b, the slope is (g(m) − g(b)) / (m − b).
This is the rescale rule of DeepLIFT, which shap applies to trees (Lundberg et al. 2020).

As a matrix over m and b, the slope has about ten singular values above rounding. So it is
interpolated from a few of the background's margins, the *nodes*, and the values are a sum of ten
closed forms on reweighted backgrounds, whatever the background's size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.shapley.loss import Loss
from whyfast._methods.shapley.strategies import ClosedForm, Games, Values, Work, map_chunks
from whyfast._models import PreparedModel
from whyfast.errors import UnreadableModelError

_TOLERANCE = 1e-11
"""The error of an interpolated slope, as a fraction of the largest slope."""

_MARGIN_GRID = np.sinh(np.linspace(-9, 9, 121))
"""The log-odds at which the slopes are fitted. Far from 0, they change slowly."""


class Curve(NamedTuple):
    """A function of the margin, and its slope from a lower margin to one that is not lower."""

    value: Callable[[Floats], Floats]
    slope: Callable[[Floats, Floats], Floats]

    def slopes(self, first: Floats, second: Floats) -> Floats:
        return self.slope(np.minimum(first, second), np.maximum(first, second))


def _softplus(margins: Floats) -> Floats:
    return np.asarray(np.logaddexp(0, margins))


def _logistic(margins: Floats) -> Floats:
    return np.exp(-_softplus(-margins))


def _logistic_slope(low: Floats, high: Floats) -> Floats:
    # Written as a product, it loses no digits where the margins are close.
    gap = np.maximum(high - low, 1e-300)
    return np.asarray(_logistic(high) * _logistic(-low) * -np.expm1(-gap) / gap)


def _softplus_slope(low: Floats, high: Floats) -> Floats:
    gap = np.maximum(high - low, 1e-100)
    close = np.log1p(_logistic(low) * np.expm1(np.minimum(gap, 1)))
    return np.asarray(np.where(gap < 1, close, _softplus(high) - _softplus(low)) / gap)


@dataclass(frozen=True)
class Rescaling:
    """The quantity g(s m) − c y s m + d y² of a margin m, where y is a row's true value.

    Attributes:
        output: What results call it.
        scale: The scale that it is on.
        curve: The function g.
        factor: The factor s, which makes a classifier's margin its log-odds.
        truth_terms: The coefficients c and d.
        loss: The loss that it equals, if it is one.
    """

    output: str
    scale: str
    curve: Curve
    factor: float = 1.0
    truth_terms: tuple[float, float] = (0.0, 0.0)
    loss: Loss | None = None

    @classmethod
    def probability(cls, model: PreparedModel) -> "Rescaling":
        """Rescale a binary classifier's margins to its probability."""
        if (factor := log_odds_factor(model)) is None:
            raise UnreadableModelError(
                'output="rescaled_probability" needs a binary classifier whose log-odds are a sum '
                f'of trees or of linear terms. {model.fallback_reason} Use output="probability", '
                "which gives the true Shapley values.".replace("  ", " ")
            )
        return cls("rescaled_probability", "probability", Curve(_logistic, _logistic_slope), factor)

    @classmethod
    def log_loss(cls, model: PreparedModel, loss: Loss) -> "Rescaling":
        """Rescale a binary classifier's margins to its log loss."""
        curve = Curve(_softplus, _softplus_slope)
        return cls("loss", loss.name, curve, cls.probability(model).factor, (1, 0), loss)

    @classmethod
    def squared_error(cls, loss: Loss) -> "Rescaling":
        """Rescale a regressor's prediction to its squared error."""
        return cls("loss", loss.name, Curve(np.square, np.add), 1.0, (2, 1), loss)

    def describe(self, model: PreparedModel) -> PreparedModel:
        """Return the model with the labels of this quantity."""
        labels: dict[str, Any] = {"output": self.output, "scale": self.scale}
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
        self._model, self._games, self._rescaling = model, games, rescaling
        margins = [model.core.predict(rows, job) for _, rows in games.background.chunks()]
        self._margins = rescaling.factor * np.concatenate(margins)[:, 0]
        weights = np.ones(len(self._margins)) if games.weights is None else games.weights
        self._weights, self._plain = weights / weights.sum(), ClosedForm.of(model, games)
        self._on_grid: tuple[Floats, list[tuple[float, float, ClosedForm]]] | None = None

    def exact(self, work: Work, budget: int | None, *, interactions: bool) -> Values:
        def explain(part: slice, _: Floats) -> Sequence[NDArray[Any]]:
            truths = None if work.truths is None else work.truths[part]
            return self._explain(
                work._replace(table=work.table.take(part), truths=truths), interactions
            )

        # With offsets, each row has its own slope against each background row.
        slopes = 0 if work.table.offset is None else len(self._margins)
        return Values(*map_chunks(work.table, max(work.cells, slopes), explain))

    def _explain(self, work: Work, interactions: bool) -> Values:
        rescaling, offset = self._rescaling, work.table.offset
        curve, factor = rescaling.curve, rescaling.factor
        shifts = np.zeros((1, 1)) if offset is None else factor * offset
        margins = factor * self._model.core.predict(work.table.matrix(), work.job) + shifts
        references = self._margins + shifts
        if offset is not None:
            nodes, forms = self._closed_forms(curve.slopes(margins, references))
        else:
            if self._on_grid is None:
                self._on_grid = self._closed_forms(curve.slopes(_MARGIN_GRID[:, None], references))
            nodes, forms = self._on_grid

        def closed_form(form: ClosedForm) -> Floats:
            part = work._replace(job=work.job.one_of(len(nodes)))
            return form.exact(part, None, interactions=interactions).values

        truths = np.zeros_like(margins) if work.truths is None else work.truths
        linear, constant = rescaling.truth_terms[0] * truths, rescaling.truth_terms[1] * truths**2
        plain, slopes = closed_form(self._plain), curve.slopes(margins, nodes + shifts) - linear
        first, *others = factor * slopes.T.reshape(len(nodes), len(plain), *[1] * (plain.ndim - 1))
        values, plain_factor = np.zeros_like(plain), first
        for slope, (lift, total, form) in zip(others, forms, strict=True):
            values += closed_form(form) * (total * (slope - first))
            plain_factor = plain_factor - lift * (slope - first)
        means = [(each @ self._weights)[:, None] for each in (curve.value(references), references)]
        return Values(
            values + plain_factor * plain,
            means[0] - linear * means[1] + constant,
            curve.value(margins) - linear * margins + constant,
        )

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
