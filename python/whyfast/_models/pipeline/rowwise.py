"""Check that steps with code of their own transform each row by itself."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from whyfast._base.typing import Floats
from whyfast._models.adapter import BatchDependenceError
from whyfast._models.pipeline.blocks import Caller
from whyfast._models.pipeline.dependencies import MAX_PROBED_COLUMNS, Tolerance
from whyfast._models.pipeline.features import comparable
from whyfast._models.pipeline.probes import Probes
from whyfast._models.pipeline.structure import (
    Steps,
    is_rowwise,
    leaves,
    names_of,
    run,
    split,
    step_title,
    width_of,
)
from whyfast.errors import UnreadableModelError

_NOISE = 1e-5
"""The change between batches that float32 sums may leave, relative to the output."""

_DEPENDENCE = 1e-2
"""The change that no solver leaves, relative to the output's distance from its median."""

_COPIES = 128


def check_rowwise(call: Caller, probes: Probes) -> None:
    """Transform some rows in different batches, and raise if their outputs change."""
    rows = np.concatenate([probes.ends, probes.ordinary])
    together = call.output(rows.copy())
    expected, layout = call.read(together).copy(), (width_of(together), names_of(together))
    median = np.nan_to_num(np.nanmedian(expected, axis=0), posinf=0, neginf=0)
    noise, dependence = Tolerance(expected, _NOISE), Tolerance(expected - median, _DEPENDENCE)
    is_exact = True
    for batch in _batches(len(rows)):
        output = call.output(rows[batch])
        if (width_of(output), names_of(output)) != layout:
            raise UnreadableModelError("A step's columns depend on the rows that it is given.")
        found: Floats = call.read(output)
        if not (differs := noise.differ(found, expected[batch])).any():
            continue
        is_exact = False
        if not (differs & dependence.differ(found - median, expected[batch] - median)).any():
            continue
        if noise.differ(call(rows.copy()), expected).any():
            raise UnreadableModelError("A step is random.")
        raise BatchDependenceError(
            f"The output of {_titles(call.steps)} for a row depends on the other rows of its "
            "batch, as when it scales, ranks, counts, clips or fills by the batch. Explanations "
            "send rows in batches of their own. Take such statistics from the training data "
            "instead, in the step's fit."
        )
    if not is_exact:
        raise UnreadableModelError("A step's outputs vary a little with the other rows of a batch.")


def _batches(count: int) -> Iterator[list[int]]:
    """Yield half of the rows reversed, each of the three ends alone, and many copies of those."""
    yield [*range(count - 1, 2, -2), 2, 1, 0]
    yield from ([end, end] for end in range(3))
    yield [0, 1, 2] * _COPIES


def check_branches(steps: Steps, probes: Probes) -> None:
    """Check the steps of a Pipeline that is called whole, whose predictions may hide a change."""
    width = width_of(run(steps, probes.sample()))
    for branch in split(steps, probes.sample(), range(width)):
        if not is_rowwise(branch.steps):
            read = partial(comparable, positions=range(len(branch.outputs))[:MAX_PROBED_COLUMNS])
            check_rowwise(Caller(branch.steps, probes.schema, read), probes)


def _titles(steps: Steps) -> str:
    unknown = (step for step in leaves(steps) if not is_rowwise([step]))
    return " or ".join(dict.fromkeys(map(step_title, unknown)))
