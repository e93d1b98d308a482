"""Logistic regression by Newton's method, at n r² a step.

Where the classes can be separated, the likelihood has no maximum. The steps then turn into a
direction that separates them, which proves it. Firth's (1993) penalty always has a maximum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from whyfast.errors import InputError
from whyfast.regression.span import blocks
from whyfast.typing import Floats


class Optimum(NamedTuple):
    """The best coordinates; or, if `separated`, a direction in which the fit improves for ever."""

    coordinates: Floats
    separated: bool = False


def log_losses(margins: Floats, y: Floats) -> Floats:
    """Each row's negative log-likelihood, for outcomes 0 and 1."""
    return np.asarray(np.logaddexp(0, (1 - 2 * y) * margins))


def residuals_and_variances(margins: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Each row's y − p and p (1 − p), without cancelling where p is near 1."""
    up, down = expit(margins), expit(-margins)
    return np.where(y > 0, down, -up), up * down


def information(basis: Floats, weights: Floats) -> Floats:
    """The weighted products of the columns."""
    total, roots = np.zeros((basis.shape[1],) * 2), np.sqrt(weights)
    for block in blocks(basis):
        scaled = basis[block] * roots[block, None]
        total += scaled.T @ scaled
    return total


def whitener(hessian: Floats) -> Floats:
    """The triangular W for which W Wᵀ is the inverse of a positive definite matrix."""
    return np.asarray(np.linalg.inv(np.linalg.cholesky(hessian).T))


def descended(loss: Callable[[Floats], float], start: Floats, step: Floats) -> Floats:
    """The point along a step, halved as often as needed, at which the loss has not risen."""
    before = loss(start)
    for _ in range(40):
        if loss(start + step) <= before + 1e-12 * abs(before):
            break
        step = step / 2
    return start + step


def most_likely(
    basis: Floats,
    y: Floats,
    weights: Floats | float = 1.0,
    penalty: Floats | None = None,
    start: Floats | None = None,
) -> Optimum:
    """Minimise the weighted log loss plus θᵀ penalty θ / 2."""
    width, signs = basis.shape[1], (2 * y - 1) * (np.asarray(weights) > 0)
    ridge = np.zeros((width, width)) if penalty is None else penalty
    at = np.zeros(width) if start is None else start

    def loss(point: Floats) -> float:
        return float((weights * log_losses(basis @ point, y)).sum() + point @ ridge @ point / 2)

    for _ in range(100):
        margins = basis @ at
        residuals, variances = residuals_and_variances(margins, y)
        hessian = information(basis, weights * variances) + ridge
        try:
            step = np.asarray(np.linalg.solve(hessian, (weights * residuals) @ basis - ridge @ at))
        except np.linalg.LinAlgError:
            break
        moves = basis @ step
        if (np.abs(moves) <= 1e-5 * (1 + np.abs(margins))).all():
            return Optimum(at + step)
        for direction, gains in (at, signs * margins), (step, signs * moves):
            if not ridge.any() and gains.min() > -1e-10 * gains.max():
                return Optimum(direction, separated=True)
        # Over a change of 1 in the margins the curvature stays close enough for the loss to fall.
        at = at + step if np.abs(moves).max() <= 1 else descended(loss, at, step)
    # Rows fitted to within rounding leave the likelihood flat in some direction, which is as bad.
    return Optimum(np.linalg.eigh(hessian).eigenvectors[:, 0], separated=True)


def firth(basis: Floats, y: Floats) -> Floats:
    """Minimise the log loss less half the log-determinant of the information."""

    def loss(point: Floats) -> float:
        margins = basis @ point
        variances = residuals_and_variances(margins, y)[1]
        volume = np.linalg.slogdet(information(basis, variances)).logabsdet
        return float(log_losses(margins, y).sum() - volume / 2)

    at = np.zeros(basis.shape[1])
    for _ in range(5000):
        margins = basis @ at
        residuals, variances = residuals_and_variances(margins, y)
        whitened = basis @ whitener(information(basis, variances))
        leverage = variances * np.einsum("ij,ij->i", whitened, whitened)
        gradient = (residuals + leverage * (0.5 - expit(margins))) @ basis
        # The penalty acts as half a row of each class, weighted by leverage, beside each row.
        step = np.linalg.solve(information(basis, variances * (1 + leverage)), gradient)
        if gradient @ step < 1e-14:
            return np.asarray(at + step)
        at = descended(loss, at, step)
    raise InputError(
        "The classes are perfectly separated, and no finite weights were found. "
        "Use SparseLogisticRegression."
    )
