"""`shift` between two files or folders, in bounded memory.

Let A(X, R) be the contributions of X against R, and x and r random samples of the two. Then
A(X, r) + A(x, R) − A(x, r) sums exactly to the gap of the whole tables, and its first two terms are
means over chunks. It differs from A(X, R) only by the interaction of the two samples, which shrinks
with the product of their sizes. So the order of the rows in the files does not matter.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Floats
from whyfast._batch.row_options import JobSchema
from whyfast._batch.source import Source
from whyfast._conversion.raw import BadValue
from whyfast._methods.row_sample import random_rows
from whyfast._methods.shift.comparison import Comparison
from whyfast._methods.shift.decisions import ChangedRows
from whyfast._methods.shift.distributions import Histograms
from whyfast._methods.shift.game import Effort, Method
from whyfast._methods.shift.result import Shift
from whyfast._methods.shift.sides import Given
from whyfast._tables import read_like, read_table
from whyfast.errors import InputError

CHUNK_CELLS, MAX_CHUNK_ROWS = 2**23, 2**18
_SAMPLES_IN_CHUNK = 4
_MIN_ROUNDS, _MAX_ROUNDS = 4, 32
"""The samples are paired several times, so that they add little noise to that of the chunks."""

OnChange = Callable[[ChangedRows, int, Any], None]
"""Takes a chunk's changed rows, the position of its first row, and its kept columns."""


class Chunk(NamedTuple):
    """Consecutive rows of a file: the first one's position, and all their weights."""

    first: int
    kept: Any
    features: Any
    weights: Floats


class Period:
    """A scanned source, with its total weight and a random sample, which take one pass to find."""

    def __init__(self, source: Source, schema: JobSchema, offset: Any, seed: int) -> None:
        self.source, self._schema, self._offset = source, schema, offset
        self.chunk_rows = min(CHUNK_CELLS // len(schema.columns) + 1, MAX_CHUNK_ROWS)
        if not source.rows:
            raise InputError(f"{source.path} has no rows.")
        self.n_chunks = -(-source.rows // self.chunk_rows)
        size = max(self.chunk_rows // _SAMPLES_IN_CHUNK, 2)
        chosen = random_rows(source.rows, size, seed)
        self.weight, squares, taken = 0.0, 0.0, []
        for first, _, features, weights in self.chunks():
            start, stop = np.searchsorted(chosen, [first, first + len(weights)])
            taken.append(features.take(chosen[start:stop] - first))
            self.weight, squares = self.weight + weights.sum(), squares + weights @ weights
        if not self.weight:
            raise InputError(f"All weights in {source.path} are 0.")
        self.effective_rows = float(self.weight**2 / squares)
        self.sample = self.given(pa.concat_tables(taken))

    def chunks(self) -> Iterator[Chunk]:
        for number, kept, features in self.source.parts(self._schema, self.chunk_rows):
            first = number * self.chunk_rows
            try:
                weights = self._schema.arrays(features).get("sample_weight", np.ones(len(features)))
                if (weights < 0).any():
                    options, names = self._schema.row_options
                    name = names[options.index("sample_weight")]
                    raise BadValue(int(weights.argmin()), name, "the weight is negative")
            except BadValue as bad:
                raise self.source.locate(bad, first) from None
            yield Chunk(first, kept, features, weights.astype(np.float64))

    def given(self, features: Any) -> Given:
        by_row = {"offset": self._offset} | self._schema.arrays(features)
        return Given(self._schema.frame(features), **by_row)


def shift_files(
    comparison: Comparison,
    periods: Sequence[Period],
    effort: Effort,
    on_change: OnChange,
    **job_options: Any,
) -> Shift:
    """Compare the first period with the second, or two models on the only one."""
    runs = sum(period.n_chunks for period in periods) + 1
    is_small = runs == len(periods) + 1
    total = len(comparison.models) * (1 if is_small else runs)
    with open_job("Shift", total, **job_options) as job:
        result = (_compare_whole if is_small else _compare_in_chunks)(
            comparison, periods, effort, on_change, job
        )
    for period in periods:
        period.source.check_unchanged()
    return replace(result, changed=None)


def _compare_whole(
    comparison: Comparison,
    periods: Sequence[Period],
    effort: Effort,
    on_change: OnChange,
    job: _core.Job,
) -> Shift:
    chunks = [next(period.chunks()) for period in periods]
    tables = [period.given(chunk.features) for period, chunk in zip(periods, chunks, strict=True)]
    result = comparison.run(tables, effort, job)
    if result.changed is not None:
        on_change(result.changed, 0, chunks[0].kept)
    return result


def _compare_in_chunks(
    comparison: Comparison,
    periods: Sequence[Period],
    effort: Effort,
    on_change: OnChange,
    job: _core.Job,
) -> Shift:
    samples = [period.sample for period in periods]
    max_chunks = max(period.n_chunks for period in periods)
    rounds = int(np.clip(_SAMPLES_IN_CHUNK * max_chunks, _MIN_ROUNDS, _MAX_ROUNDS))
    totals = tuple(period.effective_rows for period in periods)
    of_samples = effort._replace(rounds=max(rounds, effort.rounds or 1), totals=totals)
    sampled = comparison.run(samples, of_samples, job, with_decisions=False)
    # The errors come from the samples, so the chunks must take the same method.
    method: Method = "sampled" if sampled.method == "sampled" else "exact"
    effort = Effort(method, effort.rounds or 1, effort.seed, with_errors=False)

    tables = [read_table(samples[0].data)]
    tables += [read_like(tables[0].schema, sample.data) for sample in samples[1:]]
    schema = tables[-1].schema
    histograms = Histograms([replace(table, schema=schema) for table in tables])
    sums = (1 - len(periods)) * _linear_terms(sampled)
    for side, period in enumerate(periods):
        for first, kept, features, weights in period.chunks():
            given, share = period.given(features), weights.sum() / period.weight
            table = read_like(schema, given.data)
            for number in (side,) if len(periods) > 1 else (0, 1):
                histograms.add(number, table, weights / period.weight, job)
            # Rows without weight add nothing, but their decisions may have changed.
            pair = list(samples)
            pair[side] = given if share else given._replace(sample_weight=None)
            chunk_effort = effort._replace(seed=(effort.seed + 2 * first + side + 1) % 2**64)
            found = comparison.run(pair, chunk_effort, job, with_decisions=side == 0)
            sums += share * _linear_terms(found)
            if found.changed is not None:
                on_change(replace(found.changed, share=share * found.changed.share), first, kept)

    by_column, count = histograms.distributions(), len(sampled)
    return replace(
        sampled,
        values=sums[:count],
        other_parts=dict(zip(sampled.other_parts, sums[count:-2], strict=True)),
        mean=sums[-2],
        reference_mean=sums[-1],
        distributions=[
            [by_column[x.column.name] for x in of_feature] for of_feature in sampled.distributions
        ],
        rows=periods[0].source.rows,
        reference_rows=periods[-1].source.rows,
        model_rows=job.model_rows if sampled.model_rows else 0,
    )


def _linear_terms(result: Shift) -> Floats:
    """Stack the numbers that are means over the rows of either table."""
    return np.array(
        [*result.values, *result.other_parts.values(), result.mean, result.reference_mean]
    )
