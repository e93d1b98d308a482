"""Paths of the lasso and the elastic net, on scikit-learn's coordinate descent.

The loss is the mean of half the squared error, or of the log loss. For the latter, each Newton
step is a weighted lasso (Friedman et al. 2010) on the few terms that may be active (Tibshirani et
al. 2012), and the gradient of all the others is checked afterwards.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit
from sklearn import config_context
from sklearn.linear_model import enet_path

from whyfast.regression.newton import descended, log_losses, residuals_and_variances
from whyfast.typing import Floats


@dataclass(frozen=True, eq=False)
class Lasso:
    """A sparse regression on standardised terms.

    Attributes:
        matrix: The terms with mean 0 and variance 1, (n, p), by columns. Constants are zero.
        means: Their means before that, (p,).
        spreads: Their standard deviations before that, (p,); 1 for a constant.
        y: The numbers, or 0 and 1, (n,).
        logistic: Whether the loss is the log loss.
        l1_ratio: The share of the penalty that is on absolute values rather than on squares.
    """

    matrix: Floats
    means: Floats
    spreads: Floats
    y: Floats
    logistic: bool
    l1_ratio: float

    @classmethod
    def of(cls, terms: Floats, y: Floats, logistic: bool, l1_ratio: float) -> "Lasso":
        """Standardise the (n, p) terms."""
        # Subtracting a row first leaves a constant column exactly zero.
        matrix = np.subtract(terms, terms[0], order="F")
        shift = matrix.mean(axis=0)
        matrix -= shift
        spreads = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(y))
        spreads[spreads == 0] = 1
        matrix /= spreads
        return cls(matrix, terms[0] + shift, spreads, y, logistic, l1_ratio)

    @property
    def strongest(self) -> float:
        """The least penalty that selects nothing; 1 if every penalty does."""
        pull = np.abs((self.y - self.y.mean()) @ self.matrix).max(initial=0) / len(self.y)
        return float(pull / self.l1_ratio) if pull and np.ptp(self.y) else 1.0

    def down_to(self, alpha: float) -> Floats:
        """Penalties that halve until they reach `alpha`: each fit is a good start for the next."""
        top = max(self.strongest, alpha)
        return np.geomspace(top, alpha, 1 + int(np.ceil(np.log2(top / alpha))))

    def path(self, alphas: Floats) -> Floats:
        """The intercept and the standardised weights at each falling penalty, (a, 1 + p)."""
        fits = np.zeros((len(alphas), 1 + self.matrix.shape[1]))
        fits[:, 0] = logit(self.y.mean()) if self.logistic else self.y.mean()
        first = int(np.count_nonzero(alphas >= self.strongest))
        if first == len(alphas) or not self.matrix.any() or not np.ptp(self.y):
            return fits
        if self.logistic:
            for at in range(first, len(alphas)):
                before = max(at - 1, 0)
                fits[at] = self._logistic(alphas[at], alphas[before], fits[before])
        else:
            fits[first:, 1:] = self._descent(self.matrix, self.y - self.y.mean(), alphas[first:])
        # The twin of a selected term sits on the threshold, and rounding may give it a trace.
        sizes = np.abs(fits[:, 1:])
        fits[:, 1:][sizes < 1e-9 * sizes.max(axis=1, keepdims=True)] = 0
        return fits

    def in_units(self, fits: Floats) -> Floats:
        """The same fits for the terms as they were given."""
        weights = fits[:, 1:] / self.spreads
        return np.column_stack([fits[:, 0] - weights @ self.means, weights])

    def losses(self, fits: Floats, terms: Floats, y: Floats) -> Floats:
        """Each fit's mean squared error or log loss on other rows, (a,)."""
        margins = fits[:, :1] + fits[:, 1:] @ ((terms - self.means) / self.spreads).T
        each = log_losses(margins, y) if self.logistic else np.square(margins - y)
        return np.asarray(each.mean(axis=1))

    def _descent(
        self, matrix: Floats, y: Floats, alphas: Floats, start: Floats | None = None
    ) -> Floats:
        is_tall = len(matrix) > matrix.shape[1]
        with config_context(skip_parameter_validation=True):
            weights = enet_path(
                matrix,
                y,
                l1_ratio=self.l1_ratio,
                alphas=alphas,
                precompute=np.ascontiguousarray(matrix.T @ matrix) if is_tall else False,
                Xy=y @ matrix if is_tall else None,
                coef_init=start,
                check_input=False,
                tol=1e-7 if is_tall else 1e-5,
                max_iter=100_000,
            )[1]
        return np.asarray(weights.T)

    def _logistic(self, alpha: float, previous: float, start: Floats) -> Floats:
        fit, working = start.copy(), start[1:] != 0
        working |= self._pulls(fit) > max(2 * alpha - previous, 0.8 * alpha)
        while working.any():
            places = np.append(True, working)
            fit[places] = self._newton(
                np.asfortranarray(self.matrix[:, working]), alpha, fit[places]
            )
            if not (missed := (self._pulls(fit) > alpha) & ~working).any():
                break
            working |= missed
        return fit

    def _pulls(self, fit: Floats) -> Floats:
        """The penalty below which each term's weight would leave zero."""
        residuals = residuals_and_variances(fit[0] + self.matrix @ fit[1:], self.y)[0]
        return np.abs(residuals @ self.matrix) / (len(self.y) * self.l1_ratio)

    def _newton(self, matrix: Floats, alpha: float, fit: Floats) -> Floats:
        def loss(point: Floats) -> float:
            weights, share = point[1:], self.l1_ratio
            penalty = share * np.abs(weights).sum() + (1 - share) * (weights @ weights) / 2
            return float(log_losses(point[0] + matrix @ weights, self.y).mean() + alpha * penalty)

        for _ in range(100):
            margins = fit[0] + matrix @ fit[1:]
            residuals, variances = residuals_and_variances(margins, self.y)
            variances = np.maximum(variances, 1e-6)
            aims, shares = margins + residuals / variances, variances / variances.sum()
            centre, roots = shares @ matrix, np.sqrt(variances)
            scaled = np.multiply(matrix - centre, roots[:, None], order="F")
            centred = (aims - shares @ aims) * roots
            weights = self._descent(scaled, centred, np.array([alpha]), fit[1:].copy())[0]
            step = np.append(shares @ aims - centre @ weights, weights) - fit
            fit = descended(loss, fit, step)
            if variances @ np.square(step[0] + matrix @ step[1:]) < 1e-7 * len(variances):
                break
        return fit
