"""Lasso and elastic-net regularisation paths, on scikit-learn's coordinate descent.

The loss is the mean of half the squared error, or of the log loss. For the latter, each Newton
step is a weighted lasso (Friedman et al. 2010) on the terms that pass the strong rule (Tibshirani
et al. 2012); the optimality conditions of the other terms are checked afterwards. With several
classes, each takes a Newton step in turn while the others are held.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_softmax, logit
from sklearn import config_context
from sklearn.linear_model import enet_path

from whyfast._base.typing import Floats
from whyfast._regression.newton import line_search, log_losses, residuals_and_variances

_GRAM_TERMS = 64
"""With fewer terms than this or than rows, descent uses the Gram matrix and a finer tolerance."""

_MAX_CYCLES = 1000


@dataclass(frozen=True, eq=False)
class ElasticNetProblem:
    """An elastic-net regression on standardised terms.

    Attributes:
        matrix: The standardised terms, (n, p), column-major. Constant terms are zero.
        means: Their original means, (p,).
        scales: Their original standard deviations, (p,); 1 for a constant.
        y: The targets; 0 and 1 if logistic, (n,).
        row_weights: The sample weights, normalised to sum to 1, (n,).
        logistic: Whether the loss is the log loss.
        l1_ratio: The fraction of the penalty that is L1 rather than L2.
        offsets: What is added to the margins if logistic, (n,).
    """

    matrix: Floats
    means: Floats
    scales: Floats
    y: Floats
    row_weights: Floats
    logistic: bool
    l1_ratio: float
    offsets: Floats | float = 0.0

    @classmethod
    def from_terms(
        cls, terms: Floats, y: Floats, weights: Floats, logistic: bool, l1_ratio: float
    ) -> Self:
        # Subtracting a row first leaves a constant column exactly zero.
        matrix = np.subtract(terms, terms[0], order="F")
        row_weights = weights / weights.sum()
        shift = row_weights @ matrix
        matrix -= shift
        scales = np.sqrt(np.einsum("i,ij,ij->j", row_weights, matrix, matrix))
        scales[scales == 0] = 1
        matrix /= scales
        return cls(matrix, terms[0] + shift, scales, y, row_weights, logistic, l1_ratio)

    @property
    def alpha_max(self) -> float:
        """The smallest penalty that selects no term; 1 if no penalty selects any."""
        gradient = np.abs((self.row_weights * (self.y - self._mean)) @ self.matrix).max(initial=0)
        return float(gradient / self.l1_ratio) if gradient and np.ptp(self.y) else 1.0

    def warm_start_alphas(self, alpha: float) -> Floats:
        """Return penalties that halve down to `alpha`, so that each fit warm-starts the next."""
        largest = max(self.alpha_max, alpha)
        return np.geomspace(largest, alpha, 1 + int(np.ceil(np.log2(largest / alpha))))

    def path(self, alphas: Floats) -> Floats:
        """Return the intercept and standardised weights at each decreasing penalty.

        The shape is (a, margins, 1 + p).
        """
        fits = np.zeros((len(alphas), 1 + self.matrix.shape[1]))
        fits[:, 0] = logit(self._mean) if self.logistic else self._mean
        first = int(np.count_nonzero(alphas >= self.alpha_max))
        if first == len(alphas) or not self.matrix.any() or not np.ptp(self.y):
            return fits[:, None]
        if self.logistic:
            for i in range(first, len(alphas)):
                previous = max(i - 1, 0)
                fits[i] = self._fit_logistic(alphas[i], alphas[previous], fits[previous])
        else:
            path = self._coordinate_descent(self.matrix, self.y, self.row_weights, alphas[first:])
            fits[first:, 1:] = path[:, 1:]
        return _without_tiny_weights(fits[:, None])

    def unstandardise(self, fits: Floats) -> Floats:
        """Convert (margins, 1 + p) fits to the terms' original units."""
        weights = fits[:, 1:] / self.scales
        return np.column_stack([fits[:, 0] - weights @ self.means, weights])

    def losses(self, fits: Floats, terms: Floats, y: Floats, weights: Floats) -> Floats:
        """Return each fit's mean squared error or log loss on held-out rows, (a,)."""
        columns = ((terms - self.means) / self.scales).T
        totals = [self._row_losses(fit[:, :1] + fit[:, 1:] @ columns, y) @ weights for fit in fits]
        return np.array(totals) / weights.sum()

    def _row_losses(self, margins: Floats, y: Floats) -> Floats:
        return log_losses(margins[0], y) if self.logistic else np.square(margins[0] - y)

    @property
    def _mean(self) -> float:
        return float(self.row_weights @ self.y)

    def _coordinate_descent(
        self, terms: Floats, y: Floats, w: Floats, alphas: Floats, start: Floats | None = None
    ) -> Floats:
        """Minimise half the sum of squared errors, with row weights w, plus each penalty."""
        centre, mean = w @ terms / w.sum(), w @ y / w.sum()
        roots, matrix = np.sqrt(len(y) * w), np.subtract(terms, centre, order="F")
        matrix *= roots[:, None]
        y = (y - mean) * roots
        use_gram = matrix.shape[1] < max(len(matrix), _GRAM_TERMS)
        with config_context(skip_parameter_validation=True):
            weights = enet_path(
                matrix,
                y,
                l1_ratio=self.l1_ratio,
                alphas=alphas,
                precompute=np.ascontiguousarray(matrix.T @ matrix) if use_gram else False,
                Xy=y @ matrix if use_gram else None,
                coef_init=start,
                check_input=False,
                tol=1e-7 if use_gram else 1e-5,
                max_iter=100_000,
            )[1]
        return np.column_stack([mean - centre @ weights, weights.T])

    def _fit_logistic(
        self, alpha: float, previous: float, start: Floats, max_steps: int = 100
    ) -> Floats:
        fit, working = start.copy(), start[1:] != 0
        working |= self._entry_alphas(fit) > max(2 * alpha - previous, 0.8 * alpha)
        while working.any():
            active = np.append(True, working)
            matrix = np.asfortranarray(self.matrix[:, working])
            fit[active] = self._proximal_newton(matrix, alpha, fit[active], max_steps)
            if not (violations := (self._entry_alphas(fit) > alpha) & ~working).any():
                break
            working |= violations
        return fit

    def _entry_alphas(self, fit: Floats) -> Floats:
        """Return the penalty below which each term's weight would become non-zero."""
        margins = self.offsets + fit[0] + self.matrix @ fit[1:]
        residuals = residuals_and_variances(margins, self.y)[0]
        return np.abs((self.row_weights * residuals) @ self.matrix) / self.l1_ratio

    def _proximal_newton(self, matrix: Floats, alpha: float, fit: Floats, max_steps: int) -> Floats:
        def loss(point: Floats) -> float:
            weights, ratio = point[1:], self.l1_ratio
            penalty = ratio * np.abs(weights).sum() + (1 - ratio) * (weights @ weights) / 2
            row_losses = log_losses(self.offsets + point[0] + matrix @ weights, self.y)
            return float(row_losses @ self.row_weights + alpha * penalty)

        for _ in range(max_steps):
            margins = fit[0] + matrix @ fit[1:]
            residuals, variances = residuals_and_variances(self.offsets + margins, self.y)
            variances = np.maximum(variances, 1e-6)
            response, row_weights = margins + residuals / variances, self.row_weights * variances
            alphas, start = np.array([alpha]), fit[1:].copy()
            step = self._coordinate_descent(matrix, response, row_weights, alphas, start)[0] - fit
            margin_steps = step[0] + matrix @ step[1:]
            # A step that moves no margin by more than 1 cannot raise the loss.
            fit = fit + step if np.abs(margin_steps).max() <= 1 else line_search(loss, fit, step)
            if row_weights @ np.square(margin_steps) < 1e-7:
                break
        return fit


class MultinomialProblem(ElasticNetProblem):
    """An elastic-net regression with a softmax margin for each class. `y` holds class indices."""

    @property
    def alpha_max(self) -> float:
        return max(problem.alpha_max for problem in self._one_against_rest())

    def path(self, alphas: Floats) -> Floats:
        problems, largest = self._one_against_rest(), self.alpha_max
        fit = np.zeros((len(problems), 1 + self.matrix.shape[1]))
        fit[:, 0] = np.log([problem._mean for problem in problems])
        fits = [fit]
        for i, alpha in enumerate(alphas):
            if alpha < largest and self.matrix.any():
                fit = self._fit_classes(problems, alpha, alphas[max(i - 1, 0)], fit.copy())
            fits.append(fit)
        return _without_tiny_weights(np.array(fits[1:]))

    def _row_losses(self, margins: Floats, y: Floats) -> Floats:
        return -log_softmax(margins, axis=0)[y.astype(np.intp), np.arange(len(y))]

    def _one_against_rest(self) -> list[ElasticNetProblem]:
        shared = {name: value for name, value in vars(self).items() if name != "y"}
        return [ElasticNetProblem(y=1.0 * (self.y == k), **shared) for k in np.unique(self.y)]

    def _fit_classes(
        self, problems: list[ElasticNetProblem], alpha: float, previous: float, fit: Floats
    ) -> Floats:
        margins = fit[:, :1] + fit[:, 1:] @ self.matrix.T
        for _ in range(_MAX_CYCLES):
            before = log_softmax(margins, axis=0)
            for k, problem in enumerate(problems):
                rest = np.logaddexp.reduce(np.delete(margins, k, axis=0))
                fit[k] = replace(problem, offsets=-rest)._fit_logistic(alpha, previous, fit[k], 1)
                margins[k] = fit[k, 0] + self.matrix @ fit[k, 1:]
            # Adding one number to every class's margin changes the penalty alone.
            fit[:, 0] -= fit[:, 0].mean()
            if self.l1_ratio == 1:
                ordered = np.sort(fit[:, 1:], axis=0)
                fit[:, 1:] -= np.clip(0, ordered[(len(fit) - 1) // 2], ordered[len(fit) // 2])
            margins = fit[:, :1] + fit[:, 1:] @ self.matrix.T
            changes = np.exp(before) * np.square(log_softmax(margins, axis=0) - before)
            if changes.sum(axis=0) @ self.row_weights < 1e-7:
                break
        return fit


def _without_tiny_weights(fits: Floats) -> Floats:
    """A duplicate of a selected term is on the threshold, so rounding may give it a tiny weight."""
    sizes = np.abs(fits[..., 1:])
    fits[..., 1:][sizes < 1e-9 * sizes.max(axis=(1, 2), keepdims=True, initial=0)] = 0
    return fits
