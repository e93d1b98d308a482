"""Rules whose rows have a high loss."""

from collections.abc import Callable, Sequence

from whyfast._base.typing import Floats
from whyfast._core import Job
from whyfast._results.rules import CoreCondition
from whyfast._tables import Column

def find(
    table: Floats,
    columns: tuple[Sequence[Column], Sequence[int]],
    losses: tuple[Floats, Floats],
    wants_more: Callable[[list[CoreCondition]], bool],
    job: Job,
    *,
    max_conditions: int,
    min_rows: int,
) -> None: ...
