"""Prototypes and criticisms."""

from whyfast._core import Job
from whyfast.typing import Floats

def pick(
    table: Floats,
    job: Job,
    *,
    amounts: int,
    bandwidth: float,
    prototypes: int,
    criticisms: int,
    diverse: bool,
) -> tuple[list[int], list[float], list[int], list[float], list[int]]: ...
