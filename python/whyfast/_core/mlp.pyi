"""Native MLPs and kernel SVMs."""

from collections.abc import Callable, Sequence

from whyfast._base.typing import Floats
from whyfast._core import Model
from whyfast._core.link import Head

def model(
    width: int,
    lines: Sequence[tuple[int, float, float, float]],
    curves: tuple[list[int], Callable[[Floats], Floats]] | None,
    intervals: Sequence[tuple[int, list[float]]],
    layers: Sequence[tuple[Floats, Floats]],
    activation: tuple[str, float],
    head: Head,
) -> Model: ...
def logistic_sums(units: Model, weights: Floats, biases: list[float], head: Head) -> Model: ...
