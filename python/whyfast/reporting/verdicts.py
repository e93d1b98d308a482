"""A function that gives labels, as a classifier that is sure of each: labels cannot be averaged."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast.typing import Data, Floats


def gives_labels(function: Callable[[Data], Any], rows: Data) -> bool:
    """Whether a function answers these rows with text."""
    answers = function(rows)
    return np.ndim(answers) == 1 and all(isinstance(answer, str) for answer in answers)


class Verdicts:
    """The function, with the classes that it gives on a sample of the rows."""

    def __init__(self, function: Callable[[Data], Any], sample: Data) -> None:
        self._function = function
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self.classes_ = np.unique(self.predict(sample))

    def predict(self, X: Data) -> NDArray[np.str_]:
        """The labels, (n,)."""
        return np.asarray(self._function(X), str)

    def predict_proba(self, X: Data) -> Floats:
        """1 for each row's class and 0 for the others, (n, k)."""
        return np.asarray(self.predict(X)[:, None] == self.classes_, np.float64)
