"""Check that a black-box model is deterministic and predicts each row independently.

Methods build their own batches, predict duplicate rows once and cache predictions. All that is
valid only if the prediction for a row depends on that row alone.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from whyfast._base.typing import Booleans, Floats
from whyfast._models.verification import at_least_two, extreme_indices
from whyfast.errors import ModelError

Predict = Callable[[Floats], Floats]
"""A function from encoded rows, which it may overwrite, to (n, k) predictions."""

CONSISTENCY_ROWS = 8
"""The number of rows that a black-box model predicts twice."""

_REPEATS = 3

_RANDOM = "The model is random: it gave other outputs when it was asked for the same rows again."
_REORDERS = (
    "The model does not answer in the order of its rows: it seems to sort or group them. Return "
    "one output for each row, in the order in which the rows came."
)
_DEPENDS_ON_BATCH = (
    "The model's output for a row depends on the other rows of its batch, as when it scales, ranks "
    "or fills by the batch, or a network is in training mode. Explanations send rows in batches of "
    "their own. Take such statistics from the training data instead."
)

_random_is_allowed = ContextVar("random_is_allowed", default=False)


@contextmanager
def allowing_random_models() -> Iterator[None]:
    """Warn about a random model instead of raising, for drop-ins whose originals allow one."""
    token = _random_is_allowed.set(True)
    try:
        yield
    finally:
        _random_is_allowed.reset(token)


@dataclass(frozen=True)
class Fingerprint:
    """A model's predictions for a few rows. `predict` calls it as it is now, to detect a refit."""

    predict: Predict
    rows: Floats
    predictions: Floats

    def verify(self) -> None:
        """Raise a `ModelError` unless the model still gives the same predictions."""
        predictions = self.predict(self.rows.copy())
        if _allclose(predictions, self.predictions):
            return
        if not _is_random(self.predict, self.rows, predictions):
            raise ModelError(
                "The model has changed since this explainer first used it, as by a refit in "
                "place: it gives other outputs for the same rows. Make a new explainer."
            )
        _report_random()


def check_consistent(predict: Predict, rows: Floats, predictions: Floats, *, may_pad: bool) -> bool:
    """Predict some rows again, reversed and in two batches, and raise if the results change.

    Args:
        predict: The model.
        rows: Two or more rows.
        predictions: Its predictions for them in one batch.
        may_pad: Whether it may pad its inputs to the longest, which changes its rounding.

    Returns:
        Whether the predictions repeat. This is False only for a random model that is allowed.
    """
    order = np.arange(len(rows))[::-1]
    split = max(2 * len(order) // 3, 2)
    # Two rows cannot be both reversed and split at once, so each is also predicted alone.
    batches = [order[:split], order[split:]] if len(order) > 2 else [order, order[:1], order[1:]]
    order = np.concatenate(batches)
    try:
        again = np.concatenate(
            [predict(at_least_two(rows[batch]))[: len(batch)] for batch in batches]
        )
    except ModelError as error:
        raise ModelError(f"{error} It did answer for these rows in a larger batch.") from error
    differences = np.abs(again - predictions[order])
    if (differences <= _rounding_tolerance(predictions)).all():
        return True
    if _is_random(predict, rows, predictions):
        _report_random()
        return False
    # Half precision and quantised weights round this coarsely, and differently in each batch size.
    spread, size = np.ptp(predictions, axis=0), np.abs(predictions).max(axis=0)
    coarse = 0.05 * spread + size / 64
    allowed = coarse if may_pad else 0.01 * spread + _rounding_tolerance(predictions)
    suspect = int(order[(differences - allowed).max(axis=1).argmax()])
    is_widespread = 2 * len(set(order[_exceeds(differences, coarse)])) > max(len(rows), 3)
    backwards = predict(rows[::-1].copy())
    order_matters = not _allclose(backwards[::-1], predictions)
    if order_matters and _allclose(backwards, predictions):
        raise ModelError(_REORDERS)
    if is_widespread or _depends_on_other_rows(predict, rows, predictions, suspect, allowed):
        # Rows that tie in the key of a sort stay in the order in which they came.
        is_permuted = order_matters and _allclose(
            np.sort(backwards, axis=0), np.sort(predictions, axis=0)
        )
        raise ModelError(_REORDERS if is_permuted else _DEPENDS_ON_BATCH)
    return True


def _depends_on_other_rows(
    predict: Predict, rows: Floats, predictions: Floats, row: int, allowed: Floats
) -> bool:
    """Whether a row's prediction changes with the other rows, at a fixed batch size and position.

    The rounding of matrix products depends on a batch's shape but not on its other rows. It can
    break a tie between nearest neighbours, and so change a few predictions a lot without any fault.
    """
    ends = extreme_indices(predictions[:, 0]).tolist()
    for other in dict.fromkeys([row, *ends, *range(min(len(rows), CONSISTENCY_ROWS))]):
        batch = np.repeat(rows[other : other + 1], len(rows), axis=0)
        batch[row] = rows[row]
        try:
            if _exceeds(np.abs(predict(batch) - predictions), allowed)[row]:
                return True
        except ModelError:
            return True
    return False


def _is_random(predict: Predict, rows: Floats, predictions: Floats) -> bool:
    return not all(_allclose(predict(rows.copy()), predictions) for _ in range(_REPEATS))


def _report_random() -> None:
    if not _random_is_allowed.get():
        raise ModelError(
            f"{_RANDOM} Its noise would be credited to features. Turn off dropout or sampling, or "
            "return the expected output."
        )
    warnings.warn(f"{_RANDOM} The explanation includes its noise.", stacklevel=2)


def _allclose(actual: Floats, expected: Floats) -> bool:
    if actual.shape != expected.shape:
        return False
    return not _exceeds(np.abs(actual - expected), _rounding_tolerance(expected)).any()


def _exceeds(differences: Floats, allowed: Floats) -> Booleans:
    return np.asarray((differences > allowed).any(axis=1))


def _rounding_tolerance(predictions: Floats) -> Floats:
    """Bound how far reordering float32 sums may move each output.

    If the outputs lie close together and far from zero, only their last few bits may move.
    """
    size = np.abs(predictions).max(axis=0)
    by_spread = 1e-2 * np.ptp(predictions, axis=0) + 5e-7 * size
    return np.minimum(1e-5 * size, by_spread)
