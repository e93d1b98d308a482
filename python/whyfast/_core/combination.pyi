"""Weighted sums of native models, and the steps that can follow them."""

from collections.abc import Sequence
from typing import final

from whyfast._base.typing import Floats
from whyfast._core import Model
from whyfast._core.link import Head

@final
class Step:
    @staticmethod
    def interpolation(curves: Sequence[tuple[list[float], list[float]]]) -> Step: ...
    @staticmethod
    def logarithm(noise: float, min: float, offset: float) -> Step: ...
    @staticmethod
    def normalize(otherwise: float) -> Step: ...
    @staticmethod
    def indicators(classes: int) -> Step: ...
    @staticmethod
    def votes(breaks_ties: bool) -> Step: ...
    @staticmethod
    def coupling() -> Step: ...
    @staticmethod
    def median(weights: list[float]) -> Step: ...

def model(
    members: Sequence[tuple[Model, Floats]], intercepts: list[float], step: Step | None, head: Head
) -> Model: ...
