from collections.abc import Sequence
from typing import Any, final

from numpy.typing import NDArray

from whyfast._base.typing import Floats
from whyfast._core import Job

@final
class Source:
    @staticmethod
    def dense(array: NDArray[Any]) -> Source: ...
    @staticmethod
    def columns(columns: Sequence[tuple[NDArray[Any], Floats | None]]) -> Source: ...
    @staticmethod
    def sparse(parts: Sequence[NDArray[Any]], shape: Sequence[int]) -> Source: ...
    def matrix(self, start: int, stop: int) -> Floats: ...
    def value_range(self, job: Job) -> tuple[float, float, bool]: ...

def copy_bytes(source: NDArray[Any], target: NDArray[Any], job: Job) -> None: ...
