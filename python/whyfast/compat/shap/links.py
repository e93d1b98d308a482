"""Links: the scale on which a model's outputs are made to add up. Each has an `inverse`."""

from collections.abc import Callable
from typing import Any

import numpy as np


class _Link:
    def __init__(
        self, name: str, forward: Callable[[Any], Any], inverse: Callable[[Any], Any]
    ) -> None:
        self.__name__, self.forward, self.inverse = name, forward, inverse

    def __call__(self, x: Any) -> Any:
        return self.forward(x)

    def __repr__(self) -> str:
        return self.__name__

    def __reduce__(self) -> str:
        # Links are told apart by identity, so a pickle names them.
        return self.__name__


identity = _Link("identity", lambda x: x, lambda x: x)
logit = _Link("logit", lambda x: np.log(x / (1 - x)), lambda x: 1 / (1 + np.exp(-x)))
