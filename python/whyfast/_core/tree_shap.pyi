from typing import final

from whyfast._base.typing import Floats
from whyfast._core import Job, Model
from whyfast._core.tables import Source

@final
class TreeExplainer:
    def __new__(
        cls, model: Model, players: list[int], background: Source | None, weights: Floats | None
    ) -> TreeExplainer: ...
    def explain(
        self, rows: Source, job: Job, interactions: bool
    ) -> tuple[Floats, Floats, Floats]: ...

@final
class LeafExplainer:
    def __new__(cls, model: Model) -> LeafExplainer: ...
    def explain(
        self, leaves: Source, job: Job, interactions: bool
    ) -> tuple[Floats, Floats, Floats]: ...
