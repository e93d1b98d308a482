from collections.abc import Sequence
from typing import TypeAlias

from whyfast._core import Model

_Part: TypeAlias = tuple[Sequence[int], Sequence[int], Model]
_Columnwise: TypeAlias = tuple[_Part, Sequence[int], _Part | None, tuple[Model, int] | None]

def blocks(inputs: int, blocks: Sequence[tuple[_Part, _Columnwise | None]]) -> Model: ...
def model(
    transform: Model,
    dependencies: Sequence[Sequence[int]],
    derivations: Sequence[tuple[_Part, bool]],
    last: Model,
    reference: Sequence[float] | None = None,
) -> Model: ...
