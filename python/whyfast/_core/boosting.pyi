"""Explainable boosting."""

from collections.abc import Sequence
from typing import TypeAlias

from whyfast._base.typing import Floats
from whyfast._core import Job
from whyfast._core.tables import Source
from whyfast._tables import Column

_Coding: TypeAlias = tuple[bool, Sequence[float]]
_Axes: TypeAlias = Sequence[tuple[int, bytes]]

def fit(
    table: Floats,
    columns: Sequence[Column],
    targets: Floats,
    weights: Floats,
    offsets: Floats | None,
    job: Job,
    *,
    classes: int,
    power: float,
    pairs: int | Sequence[Sequence[int]],
    monotone: Sequence[int],
    max_bins: int,
    max_rounds: int,
    seed: int,
) -> tuple[list[_Coding], list[float], list[tuple[_Axes, list[Floats]]], list[int]]: ...

class AdditiveModel:
    def __init__(
        self,
        codings: Sequence[_Coding],
        intercepts: Sequence[float],
        terms: Sequence[tuple[_Axes, Floats]],
    ) -> None: ...
    def scores(self, rows: Source, job: Job, by_term: bool) -> Floats: ...
