"""Predictions for permuted rows, and their metrics."""

from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats
from whyfast._core import Job, Model

MAX_REPEATS: int
MAX_FEATURES: int

@final
class RowMetric:
    @staticmethod
    def log(noise: float) -> RowMetric: ...
    @staticmethod
    def deviance(power: float) -> RowMetric: ...
    @staticmethod
    def absolute() -> RowMetric: ...
    @staticmethod
    def brier() -> RowMetric: ...
    @staticmethod
    def error(threshold: float) -> RowMetric: ...
    def losses(self, outputs: Floats, truths: Floats) -> Floats: ...

def predict_permuted(
    model: Model,
    table: Floats,
    features: Sequence[Sequence[int]],
    indices: NDArray[np.uint32],
    job: Job,
    *,
    keeps_ties: bool,
    units: float,
) -> tuple[Floats, Floats]: ...
def score_permuted(
    metric: str,
    targets: Floats,
    weights: Floats,
    original: Floats,
    variants: Floats,
    indices: NDArray[np.uint32],
    job: Job,
) -> tuple[float, Floats, Floats]: ...
