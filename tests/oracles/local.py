"""LIME and an anchor's precision, straight from their definitions."""

from itertools import product
from math import comb

import numpy as np
from sklearn.linear_model import Ridge


def ridge(design, outputs, weights):
    """The coefficients, the intercept and the R² of LIME's simple model."""
    fit = Ridge(alpha=1).fit(design, outputs, sample_weight=weights)
    return fit.coef_, fit.intercept_, fit.score(design, outputs, sample_weight=weights)


def expected_masks(parts, budget, *, coins):
    """All masks, and the weight that each is expected to have among `budget` neighbours."""
    masks = np.array(list(product([1, 0], repeat=parts)), float)
    kept = masks.sum(axis=1).astype(int)
    by_number = [(k < parts) / parts / comb(parts, k) for k in kept]
    copies = (budget - 1) * (0.5**parts if coins else np.array(by_number)) + (kept == parts)
    cosine = kept / np.sqrt(np.maximum(kept, 1) * parts)
    return masks, copies * np.exp(-((1 - cosine) ** 2) / (2 * 0.25**2))


def draws(background, tests, count, rng):
    """Rows of an array in which each column that fails its test is redrawn from values that pass.

    `tests` maps a column to its test and the value that stands in if none passes.
    """
    rows = background[rng.integers(len(background), size=count)]
    for at, (passes, own) in tests.items():
        broken, allowed = ~passes(rows[:, at]), background[passes(background[:, at]), at]
        rows[broken, at] = rng.choice(allowed, broken.sum()) if len(allowed) else own
    return rows


def anchor_draws(anchor, row, background, count=20_000):
    """Fresh draws for one of whyfast's anchors on arrays."""
    tests = {c.position: (c.passes, row[c.position]) for c in anchor.conditions}
    return draws(background, tests, count, np.random.default_rng(99))
