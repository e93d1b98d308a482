from collections.abc import Callable
from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Booleans, Floats
from whyfast._core import Job, Model

def marginal_outputs(
    model: Model, table: Floats, absent: float, background: Floats, weights: Floats | None, job: Job
) -> Floats: ...

@final
class BlackBoxExplainer:
    def __new__(
        cls,
        model: Model,
        sparse: Callable[..., Floats] | None,
        players: list[int],
        background: Floats,
        weights: Floats | None,
        job: Job,
    ) -> BlackBoxExplainer: ...
    def check_enumerable(self, table: Floats, budget: int | None, job: Job) -> None: ...
    def explain(
        self, table: Floats, job: Job, interactions: bool
    ) -> tuple[Floats, Floats, Floats]: ...
    def estimate(
        self,
        table: Floats,
        keys: NDArray[np.uint64],
        job: Job,
        *,
        budget: int | None,
        tolerance: float | None,
        prefer_exact: bool,
        seed: int,
    ) -> tuple[tuple[Floats, Floats, Floats], Floats, Booleans, bool]: ...

@final
class Loss:
    @staticmethod
    def log(noise: float) -> Loss: ...
    @staticmethod
    def deviance(power: float) -> Loss: ...
    def of(self, model: Model, truth: list[float]) -> Model: ...
    def with_truth_columns(self, model: Model) -> Model: ...

_Inputs: TypeAlias = tuple[Floats, Floats | None, tuple[Loss, Floats] | None]

@final
class LinkedExplainer:
    @staticmethod
    def of(
        model: Model, players: list[int], table: Floats, weights: Floats | None, job: Job
    ) -> LinkedExplainer | None: ...
    def check_enumerable(self, table: Floats, job: Job) -> None: ...
    def explain(
        self, inputs: _Inputs, job: Job, interactions: bool
    ) -> tuple[Floats, Floats, Floats]: ...
    def estimate(
        self,
        inputs: _Inputs,
        keys: NDArray[np.uint64],
        job: Job,
        *,
        budget: int | None,
        tolerance: float | None,
        seed: int,
    ) -> tuple[tuple[Floats, Floats, Floats], Floats, Booleans, bool]: ...
