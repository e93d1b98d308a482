import numpy as np
from numpy.typing import NDArray

from whyfast._core import Job, Model

class TreeExplainer:
    def __init__(
        self,
        model: Model,
        players: list[int],
        background: NDArray[np.float64] | None,
        weights: NDArray[np.float64] | None,
    ) -> None: ...
    def explain(
        self, rows: NDArray[np.float64], job: Job, interactions: bool
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]: ...
