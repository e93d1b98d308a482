"""SAGE values."""

from collections.abc import Sequence

from whyfast._base.typing import Floats
from whyfast._core import Job, Model
from whyfast._core.importance import RowMetric

def values(
    model: Model,
    data: tuple[Floats, Floats, Floats, Floats, Floats | None],
    metric: RowMetric,
    players: Sequence[int],
    background: tuple[Floats, Floats | None],
    options: tuple[bool | None, int | None, float | None, int],
    job: Job,
) -> tuple[list[list[float]], float, bool, bool]: ...
