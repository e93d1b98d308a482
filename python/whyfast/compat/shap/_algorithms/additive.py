"""The terms of an additive function, at one model row for each cell.

A feature's SHAP value is its term minus that term's mean over the background (Lundberg and Lee
2017). A term is the change in output when that feature alone is set in one reference row.
"""

import numpy as np

from whyfast._base.typing import Floats
from whyfast.compat.shap._algorithms.value_functions import BLOCK_CELLS, MaskedPredictor

_TOLERANCE = 1e-5
"""Allows for a function that computes in single precision."""


def additive_terms(predictor: MaskedPredictor, rows: Floats) -> tuple[Floats, Floats] | None:
    """Return the rows' terms (n, p, k) and outputs (n, k), or None if they do not add up."""
    reference, width = predictor.background[0], rows.shape[1]
    masks = np.vstack([np.eye(width, dtype=bool), np.ones(width, bool)])
    size = max(BLOCK_CELLS // masks.size, 1)
    blocks = (
        np.where(masks, rows[first : first + size, None], reference).reshape(-1, width)
        for first in range(0, len(rows), size)
    )
    outputs = np.concatenate([*map(predictor.predict, blocks)]).reshape(len(rows), width + 1, -1)
    changes = outputs - predictor.predict(reference[None])
    terms = changes[:, :-1]
    allowed = _TOLERANCE * np.abs(changes).max(axis=(0, 1))
    is_additive = (np.abs(terms.sum(axis=1) - changes[:, -1]) <= allowed).all()
    return (terms, outputs[:, -1]) if is_additive else None
