from collections.abc import Sequence

from whyfast._core import Model

def model(
    transform: Model,
    dependencies: Sequence[Sequence[int]],
    derivations: Sequence[tuple[Sequence[int], Sequence[int], Model]],
    last: Model,
) -> Model: ...
