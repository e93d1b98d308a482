"""Surrogate trees, LORE and MUSE."""

from collections.abc import Sequence
from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from whyfast._core import Job, Model
from whyfast.results.rules import PlainCondition
from whyfast.tables import Column
from whyfast.typing import Floats

_Rule: TypeAlias = list[PlainCondition]
_Route: TypeAlias = tuple[PlainCondition, list[int]]

@final
class Lesson:
    def __new__(
        cls,
        table: Floats,
        columns: Sequence[Column],
        answers: Floats,
        classes: list[float],
        weights: Floats | None,
        chosen: NDArray[np.uint32],
    ) -> Lesson: ...
    def tree(
        self,
        model: Model,
        job: Job,
        *,
        max_depth: int,
        max_leaves: int,
        min_leaf: int,
        budget: int,
        seed: int,
    ) -> list[tuple[_Route | None, _Rule, _Rule, list[float]]]: ...

def router(width: int, routes: Sequence[_Route | None]) -> Model: ...
