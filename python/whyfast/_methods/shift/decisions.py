"""The rows of X on which two models decide differently."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Frame, Integers
from whyfast._base.validation import format_list
from whyfast._methods.shift.sides import Side
from whyfast._models import adapt, get_classes
from whyfast._results.result import format_count
from whyfast._tables.backend import TableBackend
from whyfast.errors import InputError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChangedRows:
    """The rows of X whose decision differs between the reference model and the model.

    Attributes:
        rows: Their positions in X.
        index: Their labels, if they came from pandas.
        before: The reference model's class for each, or whether it exceeds the threshold.
        after: The same of the model.
        share: Their weighted share of X.
        container: The table library of the input.
    """

    rows: Integers
    index: Any
    before: NDArray[Any]
    after: NDArray[Any]
    share: float
    container: TableBackend

    def __len__(self) -> int:
        return len(self.rows)

    def to_frame(self) -> Frame:
        """Return each row's position and its two decisions."""
        columns = {"row": self.rows, "before": self.before.tolist(), "after": self.after.tolist()}
        return self.container.frame(columns, self.index)

    def __repr__(self) -> str:
        return format_changes(len(self), self.share)


def format_changes(count: int, share: float) -> str:
    return f"The decision changed in {format_count(count, 'row')} ({share:.2%})."


def changed_rows(
    models: Sequence[Any],
    sides: Sequence[Side],
    threshold: float | None,
    target: Any,
    job: _core.Job,
) -> ChangedRows | None:
    """Compare the model and the reference model, each on its own reading of X.

    Returns None if there are neither classes nor a threshold.
    """
    decisions = []
    for model, side in zip(models, sides, strict=True):
        if (decided := _decide(model, side, threshold, target, job)) is None:
            return None
        decisions.append(decided)
    (after, before), table = decisions, sides[0].table
    rows = np.flatnonzero(after != before)
    return ChangedRows(
        rows=rows,
        index=None if table.index is None else table.index[rows].copy(),
        before=before[rows],
        after=after[rows],
        share=float(sides[0].weights[rows].sum()),
        container=table.origin,
    )


def _decide(
    model: Any, side: Side, threshold: float | None, target: Any, job: _core.Job
) -> NDArray[Any] | None:
    table = side.table
    if threshold is not None:
        adapted = adapt(model, [table], job, target=target)
        if len(adapted.output_names) > 1:
            names = format_list(adapted.output_names)
            raise InputError(f"threshold needs one output. Pass target= one of {names}.")
    elif (
        any(isinstance(each, list) for each in get_classes(model))
        or not (adapted := adapt(model, [table], job, output="label")).classes
    ):
        return None
    outputs = adapted.predict(table, job)[:, 0]
    if threshold is not None:
        return outputs > threshold
    return np.fromiter(adapted.classes, object)[outputs.astype(np.intp)]
