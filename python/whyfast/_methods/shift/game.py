"""One model's mean SHAP values of X against the reference, with their errors.

Trees and linear terms give the mean over all pairs of rows in closed form, and small tables are
enumerated. Otherwise each row meets a few random rows of the other table. That still sums exactly
to the gap, and costs two model rows for each pair and feature.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._methods.moments import Moments
from whyfast._methods.row_sample import check_cost, check_size, effective_rows, random_rows
from whyfast._methods.shapley.loss import Loss
from whyfast._methods.shapley.strategies import ClosedForm, Games, Values, Work
from whyfast._methods.shift.sides import Side
from whyfast._methods.shift.standard_errors import paired_errors, standard_errors
from whyfast._models import PreparedModel
from whyfast._tables.table import CHUNK_CELLS
from whyfast.errors import CostError

Method = Literal["auto", "exact", "sampled"]
_Explain = Callable[[Side, _core.Job], Values]

_MAX_ENUMERATED_ROWS = 2**20
_MAX_TREE_CYCLES, _EXACT_FACTOR = 1e10, 2
"""TreeSHAP is used if it takes seconds, or at most this many times as long as sampling."""

_AFFORDABLE_BACKGROUND = 512
"""Derived columns are computed for every pair of rows if a table has no more rows than this."""

_ENOUGH_PAIRS, _MAX_ROUNDS = 2**15, 16
_MIN_ERROR_ROWS, _ERROR_BACKGROUND = 2048, (32, 128)
"""The sizes of the samples from which the reference's part of an exact value's error comes."""


class Effort(NamedTuple):
    """How values are computed.

    Attributes:
        rounds: The number of random pairings; by default, more for smaller tables.
        with_errors: Whether the errors and the distributions are wanted.
        totals: The effective rows of the whole tables, if the errors are for tables of which
            those at hand are random samples.
    """

    method: Method = "auto"
    rounds: int | None = None
    seed: int = 0
    with_errors: bool = True
    totals: tuple[float, ...] | None = None


class Outputs(NamedTuple):
    """A table's exact mean output, (k,), and the outputs and weights of all or some of its rows."""

    mean: Floats
    rows: Floats
    weights: Floats


class Estimate(NamedTuple):
    """The values and errors, (players, k), and the outputs of X and of the reference."""

    values: Floats
    errors: Floats
    outputs: list[Outputs]
    method: str


class Game:
    """A model's output, or its loss, as a function of the rows of `Side.matrix`.

    `players` has the player of each of those columns.
    """

    def __init__(self, model: PreparedModel, loss: Loss | None, players: list[int]) -> None:
        self._model, self._players, self._count = model, players, max(players) + 1
        core = model.with_offset_columns()
        self._core = core if loss is None else loss.core.with_truth_columns(core)
        self._parts = model.additive_parts if loss is None else ()

    def outputs(self, side: Side, job: _core.Job) -> Outputs:
        rows = self._core.predict(side.matrix(), job)
        return Outputs(side.weights @ rows, rows, side.weights)

    def estimate(self, sides: Sequence[Side], effort: Effort, job: _core.Job) -> Estimate:
        """Choose a method, and compute the values with it. This is one unit of progress."""
        if effort.method != "sampled" and (
            effort.method == "exact" or self._is_affordable(sides, job)
        ):
            # A column that is derived from many features leaves no closed form.
            with suppress(CostError):
                if self._parts:
                    kinds = "+".join(sorted({kind for kind, _ in self._parts}, reverse=True))
                    return self._exact(self._closed_form, kinds, sides, effort, job)
        is_small = len(sides[0]) * len(sides[1]) << self._count <= _MAX_ENUMERATED_ROWS
        if effort.method == "exact" or (effort.method == "auto" and is_small):
            return self._exact(self._enumeration, "exact", sides, effort, job)
        return self._sampled(sides, effort, job)

    def _is_affordable(self, sides: Sequence[Side], job: _core.Job) -> bool:
        """Whether the closed form takes seconds, or little longer than sampling.

        Deep trees take far longer, and so do columns that are derived from several.
        """
        n, m = map(len, sides)
        sampled_rows = 2 * self._count * max(n, m, _ENOUGH_PAIRS)
        is_large = min(n, m) > _AFFORDABLE_BACKGROUND
        if is_large and self._mixes_per_row(sides) * max(n, m) > sampled_rows:
            return False
        each = (_core.review.tree_shap_cycles(x, n, m, job) for _, x in self._parts)
        costs = [cost for cost in each if cost is not None]
        exact, per_row = sum(cost[0] for cost in costs), sum(cost[1] for cost in costs)
        return exact <= max(_MAX_TREE_CYCLES, _EXACT_FACTOR * per_row * sampled_rows)

    def _mixes_per_row(self, sides: Sequence[Side]) -> int:
        """About how often the closed form calls steps for each row of the larger table.

        A linear model needs only the distinct mixes, so its column of most values does not count.
        """
        native, smaller, mixes = self._model.native_model, min(sides, key=len), 0
        for columns in native.derived_inputs if native is not None and self._parts else ():
            if len({self._players[i] for i in columns}) > 1:
                counts = sorted(len(np.unique(smaller.table.column(i))) for i in columns)
                is_linear = self._model.kind == "linear"
                mixes += min(math.prod(counts[:-1]), len(smaller)) if is_linear else len(smaller)
        return mixes

    def _exact(
        self,
        against: Callable[[Side, _core.Job], _Explain],
        method: str,
        sides: Sequence[Side],
        effort: Effort,
        job: _core.Job,
    ) -> Estimate:
        """Explain X against the reference, and for the errors a sample the other way round."""
        current, reference = sides
        sample = reference.take(_error_rows(sides, effort))
        part = job.one_of(len(current) + len(sample))
        forward, predictions, base = self._moments(against(reference, part), current, part)
        size = int(np.clip(len(current) // 4, *_ERROR_BACKGROUND))
        few = current.take(random_rows(len(current), size, effort.seed))
        backward, sampled, _ = self._moments(against(few, part), sample, part)
        job.count_model_rows(part.model_rows)
        # A reference row adds the negative of its own values, so odd powers change their sign.
        backward.powers[1] *= -1
        totals = effort.totals or [effective_rows(side.weights) for side in sides]
        errors = standard_errors([forward, backward], totals)
        outputs = [
            Outputs(current.weights @ predictions, predictions, current.weights),
            Outputs(base, sampled, sample.weights),
        ]
        return Estimate(self._by_player(forward.mean), self._by_player(errors), outputs, method)

    def _moments(
        self, explain: _Explain, side: Side, job: _core.Job
    ) -> tuple[Moments, Floats, Floats]:
        """Return the moments of the rows' values, their outputs, and the base value."""
        size = max(CHUNK_CELLS // (len(self._players) * self._core.outputs), 1)
        parts, shares, outputs = [], [], []
        for first in range(0, len(side), size):
            chunk = side if len(side) <= size else side.take(slice(first, first + size))
            found = explain(chunk, job)
            parts.append(Moments.of(found.values, chunk.weights, job))
            shares.append(float(side.weights[first : first + size].sum()))
            outputs.append(found.predictions)
        return Moments.joined(parts, shares), np.vstack(outputs), found.base_values[0]

    def _closed_form(self, background: Side, job: _core.Job) -> _Explain:
        table = background.table
        weights = None if np.ptp(background.weights) == 0 else background.weights
        closed = ClosedForm.of(self._model, Games(self._players[: table.width], table, weights))

        def explain(side: Side, job: _core.Job) -> Values:
            found = closed.exact(Work(side.table, 0, None, job), None, interactions=False)
            if self._model.offsets is None:
                return found
            # An additive output has no link, so an offset is one more term.
            select = self._model.offsets.selection.select
            assert side.table.offset is not None
            assert table.offset is not None
            zero = select(np.zeros((1, table.n_offsets)))
            offsets, base = select(side.table.offset), background.weights @ select(table.offset)
            values = np.hstack([found.values, (offsets - base)[:, None]])
            return Values(
                values, found.base_values + base - zero, found.predictions + offsets - zero
            )

        return explain

    def _enumeration(self, background: Side, job: _core.Job) -> _Explain:
        explainer = _core.shapley.BlackBoxExplainer(
            self._core, None, self._players, background.matrix(), background.weights, job
        )

        def explain(side: Side, job: _core.Job) -> Values:
            explainer.check_enumerable(rows := side.matrix(), None, job)
            return Values.from_core(*explainer.explain(rows, job, False))

        return explain

    def _sampled(self, sides: Sequence[Side], effort: Effort, job: _core.Job) -> Estimate:
        rows, remedy = max(map(len, sides)), "Pass fewer rows, or make fewer features with groups."
        rounds = effort.rounds or min(max(_ENOUGH_PAIRS // rows, 1), _MAX_ROUNDS)
        check_size(sum(map(len, sides)) * self._count * self._core.outputs, remedy)
        check_cost(self._model, 2 * self._count * rows * rounds, remedy)
        tables = [(side.matrix(), side.weights) for side in sides]
        *by_row, pair_squares = _core.review.paired_values(
            self._core, tables, self._players, rounds, effort.seed, job
        )
        moments = [Moments.of(x, side.weights, job) for x, side in zip(by_row, sides, strict=True)]
        errors = paired_errors(moments, pair_squares, rounds, effort.totals)
        outputs, kept = [self.outputs(side, job) for side in sides], _error_rows(sides, effort)
        # Another model's outputs may be known for these rows alone.
        mean, every, weights = outputs[1]
        outputs[1] = Outputs(mean, every[kept], weights[kept] / weights[kept].sum())
        return Estimate(
            self._by_player(moments[0].mean), self._by_player(errors), outputs, "sampled"
        )

    def _by_player(self, flat: Floats) -> Floats:
        return flat.reshape(self._count, -1)


def _error_rows(sides: Sequence[Side], effort: Effort) -> Integers:
    """Choose the reference rows whose own values and outputs give its part of the errors."""
    size = max(sum(map(len, sides)) // 8, _MIN_ERROR_ROWS) if effort.with_errors else 1
    return random_rows(len(sides[1]), size, effort.seed)
