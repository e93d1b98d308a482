"""Infer from its predictions whether a plain function is a classifier."""

from collections.abc import Callable
from enum import Enum, auto
from functools import wraps
from typing import Any

import numpy as np

from whyfast._base.typing import Data

SAMPLED_ROWS = 512
"""How many rows a method predicts to infer a function's kind, if it has no predictions yet."""

THRESHOLD = 0.5
"""The single probability above which class 1 wins."""

_MAX_LABELS = 20
_MAX_CLASS_RANGE = 1000


class FunctionKind(Enum):
    """What a function returns.

    `LABELS` and `PROBABILITIES` make it a classifier, and `NUMBERS` a regressor. The other kinds
    could come from either, and are treated as classes only where a method needs a class.

    Attributes:
        LABELS: Text, booleans, or at most 20 distinct integers.
        PROBABILITIES: Several columns that are not negative and sum to 1.
        PROBABILITY: One number from 0 to 1: that of class 1, or a regression in that range.
        SCORES: Any other columns: a score for each class, or several regression targets.
        INTEGERS: More integers, less than 1,000 apart: many classes, or counts.
        NUMBERS: Any other single number.
    """

    LABELS = auto()
    PROBABILITIES = auto()
    PROBABILITY = auto()
    SCORES = auto()
    INTEGERS = auto()
    NUMBERS = auto()


def infer_function_kind(predictions: Any) -> FunctionKind:
    """Infer a function's kind from its predictions, of shape (n,) or (n, k)."""
    array = np.asarray(predictions)
    if array.dtype.kind in "US" or any(isinstance(first, str) for first in array.flat[:1]):
        return FunctionKind.LABELS
    if array.dtype.kind not in "fiubO" or array.ndim not in (1, 2) or not array.size:
        return FunctionKind.NUMBERS
    try:
        array = array.reshape(len(array), -1).astype(np.float64, copy=False)
    except (TypeError, ValueError):
        return FunctionKind.LABELS
    if array.shape[1] > 1:
        sums_to_one = (array >= 0).all() and np.allclose(array.sum(axis=1), 1, atol=1e-4)
        return FunctionKind.PROBABILITIES if sums_to_one else FunctionKind.SCORES
    if not (array == array.round()).all():
        in_range = array.min() >= 0 and array.max() <= 1
        return FunctionKind.PROBABILITY if in_range else FunctionKind.NUMBERS
    if len(np.unique(array)) <= _MAX_LABELS:
        return FunctionKind.LABELS
    return FunctionKind.INTEGERS if np.ptp(array) < _MAX_CLASS_RANGE else FunctionKind.NUMBERS


def with_both_classes(function: Callable[[Data], Any]) -> Callable[[Data], Any]:
    """Wrap a function of one probability to return those of classes 0 and 1."""

    @wraps(function)  # Its signature tells whether it takes an offset.
    def probabilities(rows: Data, **offset: Any) -> Any:
        second = np.asarray(function(rows, **offset), np.float64).reshape(-1, 1)
        return np.hstack([1 - second, second])

    probabilities.__name__ = getattr(function, "__name__", type(function).__name__)
    return probabilities
