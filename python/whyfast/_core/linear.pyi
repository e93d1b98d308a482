from collections.abc import Callable, Sequence
from typing import final

from whyfast._core import Job, Model
from whyfast._core.link import Head
from whyfast.typing import Floats

@final
class LinearExplainer:
    def __new__(
        cls, model: Model, players: list[int], background: Floats, weights: Floats | None
    ) -> LinearExplainer: ...
    def explain(
        self, table: Floats, job: Job, interactions: bool
    ) -> tuple[Floats, Floats, Floats]: ...

def model(
    weights: Floats,
    intercepts: Floats,
    steps: Sequence[tuple[int, Floats, Floats]],
    curves: tuple[list[int], Callable[[Floats], Floats]] | None,
    head: Head,
) -> Model: ...
