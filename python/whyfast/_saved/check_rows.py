"""Made-up rows on which a saved model must answer as the original did."""

import numpy as np

from whyfast._base.typing import Floats

CHECK_ROWS = 16
"""The number of rows that a file keeps, with their answers."""


def make_rows(choices: list[Floats], count: int) -> Floats:
    """Build rows in which each column goes through its choices, in an order of its own."""
    rng = np.random.default_rng(0)
    return np.column_stack([np.resize(rng.permutation(values), count) for values in choices])
