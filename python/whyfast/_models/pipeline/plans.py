"""A branch of called steps before it becomes a block, and what a linear model saves on it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from whyfast._base.typing import Data, Floats, Integers
from whyfast._models.linear import NativeLinear
from whyfast._models.pipeline.affine import AffineEnd, affine_end
from whyfast._models.pipeline.dependencies import MAX_PROBED_COLUMNS, FoundDependencies
from whyfast._models.pipeline.domain import Domain
from whyfast._models.pipeline.features import Reader, comparable
from whyfast._models.pipeline.probes import Probes
from whyfast._models.pipeline.structure import (
    Branch,
    Dependencies,
    Selection,
    Steps,
)

_MAX_SEPARATE_PRODUCTS = 512
"""A sum of products is no product, so it costs rows times background. Only more are summed."""


@dataclass
class Plan:
    """A branch on its way to a block.

    Attributes:
        inputs: The user's columns that it reads.
        probes: Those columns.
        steps: What follows their selection.
        features: The outputs of all steps that the model reads from it.
        reader: Reads those from the branch's output.
        weights: For a linear model, the weight of each of the reader's results.
        products: The sets of inputs whose features are products of one factor for each input.
    """

    inputs: list[int]
    probes: Probes
    steps: Steps
    features: Integers
    reader: Reader
    weights: Floats | None = None
    dependencies: Dependencies = field(default_factory=list)
    found: FoundDependencies | None = None
    products: frozenset[tuple[int, ...]] = frozenset()


def selected_inputs(branch: Branch, width: int) -> tuple[list[int], Steps]:
    """Return the columns that a branch's first selections keep, and its steps from there on."""
    inputs, steps = list(range(width)), branch.steps
    while steps and isinstance(first := steps[0], Selection):
        if len(set(first.positions)) < len(first.positions):
            break
        inputs, steps = [inputs[i] for i in first.positions], steps[1:]
        if isinstance(first.columns, int):
            return inputs, (Selection(0), *steps)
    return inputs, steps


def reader_for_check(plan: Plan) -> Callable[[Data], Floats]:
    """Return the reader for the check of batches. A linear model's many features are summed."""
    if plan.weights is None or len(plan.weights) <= MAX_PROBED_COLUMNS:
        return partial(comparable, positions=plan.reader.positions.tolist())
    from scipy.sparse import csr_matrix

    return replace(plan.reader, weights=csr_matrix(plan.weights))


def offset_size(end: AffineEnd, weights: Floats) -> float:
    """Bound what the steps' offset adds to a margin, for the tolerance of the verification."""
    return float((np.abs(end.offset) @ np.abs(weights)).max())


def fold_affine_ends(last: NativeLinear, plans: Sequence[Plan]) -> NativeLinear:
    """Give each plan its weights, with the affine end of its steps folded into them."""
    for plan in plans:
        plan.weights = last.weights[plan.features]
        if (end := affine_end(plan.steps)) is not None and len(plan.inputs) > 1:
            kept = plan.reader.positions
            end = end._replace(matrix=end.matrix[:, kept], offset=end.offset[kept])
            offsets = last.offsets + offset_size(end, plan.weights)
            last = replace(
                last, intercepts=last.intercepts + end.offset @ plan.weights, offsets=offsets
            )
            plan.steps, plan.weights = end.front, end.matrix @ plan.weights
            plan.reader = Reader(np.arange(len(plan.weights)))
    return last


def sum_by_inputs(last: NativeLinear, plans: Sequence[Plan]) -> NativeLinear:
    """Return the linear model of the plans' features, after summing those with the same inputs."""
    margins = last.margins
    for plan in plans:
        assert plan.weights is not None
        sets = {inputs: i for i, inputs in enumerate(dict.fromkeys(plan.dependencies))}
        keeps_products = plan.products and len(plan.weights) <= _MAX_SEPARATE_PRODUCTS
        if keeps_products or 2 * len(sets) * margins > len(plan.weights):
            continue
        from scipy.sparse import csr_matrix

        terms = np.array([*map(sets.__getitem__, plan.dependencies)])[:, None] * margins
        columns, ends = (terms + np.arange(margins)).ravel(), np.arange(len(terms) + 1) * margins
        sums = csr_matrix((plan.weights.ravel(), columns, ends), (len(terms), len(sets) * margins))
        plan.reader = replace(plan.reader, weights=sums)
        plan.products -= {inputs for inputs, n in Counter(plan.dependencies).items() if n > 1}
        plan.dependencies = [inputs for inputs in sets for _ in range(margins)]
        plan.weights = np.tile(np.eye(margins), (len(sets), 1))
    weights = np.vstack([plan.weights for plan in plans if plan.weights is not None])
    largest = np.full(len(weights), np.finfo(np.float64).max)
    return replace(
        last, weights=weights, domain=Domain(-largest, largest, np.zeros(len(weights), bool))
    )
