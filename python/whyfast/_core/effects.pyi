"""Partial dependence, ICE and ALE."""

from collections.abc import Sequence

from whyfast._base.typing import Floats
from whyfast._core import Job, Model

def partial_dependence(
    model: Model,
    table: Floats,
    sweeps: Sequence[tuple[Sequence[int], Floats, Floats | None]],
    job: Job,
    *,
    weights: Floats | None = None,
    individual: bool = False,
) -> list[tuple[Floats, Floats, Floats]]: ...
def standard_error_factors(skewness: Floats, kurtosis: Floats) -> Floats: ...
def unused_columns(model: Model) -> list[bool]: ...
def ale_moments(
    model: Model,
    table: Floats,
    features: Sequence[Sequence[tuple[int, Floats, Floats]]],
    job: Job,
    weights: Floats | None,
) -> list[Floats]: ...
