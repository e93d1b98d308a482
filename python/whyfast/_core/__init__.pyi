"""The compiled core. Matrices are C-ordered float64."""

from collections.abc import Callable
from typing import final

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats
from whyfast._core import (
    anchors as anchors,
    boosting as boosting,
    combination as combination,
    counterfactuals as counterfactuals,
    effects as effects,
    importance as importance,
    importers as importers,
    lime as lime,
    linear as linear,
    link as link,
    mlp as mlp,
    owen as owen,
    prototypes as prototypes,
    reasons as reasons,
    review as review,
    rule as rule,
    sage as sage,
    shapley as shapley,
    slices as slices,
    storage as storage,
    surrogate as surrogate,
    tables as tables,
    transformed as transformed,
    tree_ensemble as tree_ensemble,
    tree_shap as tree_shap,
    verification as verification,
)

__version__: str

@final
class Job:
    def __new__(
        cls, threads: int | None = None, advance: Callable[[float], None] | None = None
    ) -> Job: ...
    def one_of(self, count: int) -> Job: ...
    @property
    def model_rows(self) -> int: ...
    def count_model_rows(self, rows: int) -> None: ...
    def advance(self, units: float) -> None: ...

@final
class Model:
    @staticmethod
    def callback(
        function: Callable[[Floats], Floats],
        *,
        inputs: int,
        outputs: int,
        batch_rows: int,
        by_column: bool,
    ) -> Model: ...
    def with_offset_columns(self, head: link.Head) -> Model: ...
    @property
    def outputs(self) -> int: ...
    def predict(self, table: Floats, job: Job) -> Floats: ...

def fingerprints(table: Floats) -> NDArray[np.uint64]: ...
def simd_levels() -> list[str]: ...
