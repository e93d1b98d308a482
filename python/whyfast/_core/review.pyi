"""Shift, monotonicity, stability and the association of columns."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats
from whyfast._core import Job, Model
from whyfast._core.tables import Source

def paired_values(
    model: Model,
    tables: Sequence[tuple[Floats, Floats]],
    players: list[int],
    rounds: int,
    seed: int,
    job: Job,
) -> tuple[Floats, Floats, Floats]: ...
def moments(values: Floats, weights: Floats, job: Job) -> Floats: ...
def tree_shap_cycles(
    model: Model, rows: int, background: int, job: Job
) -> tuple[float, float] | None: ...
def histograms(
    table: Source, cuts: Sequence[Floats], weights: Floats, job: Job
) -> list[tuple[Floats, float]]: ...
def add_model(
    values: Floats,
    weights: Floats,
    top: int,
    sign: int,
    spread: tuple[int, Floats, Floats],
    job: Job,
) -> tuple[NDArray[np.int32], Floats]: ...
def compare_reasons(
    reasons: Sequence[NDArray[np.int32]], top: int, weights: Floats, job: Job
) -> tuple[Floats, Floats, list[tuple[list[int], float]]]: ...
def associations(
    columns: Sequence[NDArray[np.uint8]], weights: Floats | None, job: Job
) -> Floats: ...
def one_hot_sets(table: Floats, job: Job) -> list[list[int]]: ...
def largest_moves(
    model: Model, table: Floats, sweeps: Sequence[tuple[Sequence[int], Floats]], job: Job
) -> list[tuple[Floats, NDArray[np.uint32]]]: ...
def thresholds(model: Model) -> list[Floats] | None: ...
def repeats(model: Model, column: int, table: Floats, job: Job) -> list[bool]: ...
def trend(model: Model, column: int, points: Floats) -> list[bool]: ...
def is_affine(model: Model, column: int) -> bool: ...
