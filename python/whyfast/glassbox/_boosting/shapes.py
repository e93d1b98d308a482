"""What explainable boosting learns: bins for each feature, and a table of scores for each term."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats, Frame
from whyfast._base.validation import format_list
from whyfast._results.importance import Importance
from whyfast._results.result import Result, format_count, format_table
from whyfast._results.rules import Condition
from whyfast._tables import Column
from whyfast._tables.backend import TableBackend
from whyfast.errors import InputError

_MAX_PRINTED_TERMS = 20


@dataclass(frozen=True, eq=False)
class FeatureBins:
    """A feature's bins. The last one holds missing values.

    Attributes:
        column: The feature's column.
        position: That column's index in the table.
        values: The upper ends of a numeric feature's bins, but for the highest. For a categorical
            one, the codes of the levels that have a bin; all other levels share the next.
        extremes: The least and the greatest value in training.
    """

    column: Column
    position: int
    values: Floats
    extremes: tuple[float, float]

    def __len__(self) -> int:
        return len(self.values) + 2

    def condition(self, bins: NDArray[np.intp]) -> Condition:
        """Describe some bins, which are neighbours if the feature is numeric."""
        last, present = len(self.values), bins[bins < len(self) - 1]
        fields: dict[str, Any] = {"codes": (), "missing": len(present) < len(bins)}
        if self.column.is_categorical:
            negated = last in present
            chosen = np.setdiff1d(np.arange(last), present) if negated else present
            fields |= {"codes": tuple(self.values[chosen].astype(int).tolist()), "negated": negated}
        elif len(present):
            ends = np.r_[-np.inf, self.values, np.inf][[present[0], present[-1] + 1]]
            above, at_most = np.where(ends == np.nextafter(0, 1), 0, ends).tolist()
            fields |= {"codes": None, "above": above, "at_most": at_most}
        return Condition(self.column, self.position, **fields)


@dataclass(frozen=True, eq=False, repr=False)
class Shape:
    """One term: a score for each bin of a feature, or for each cell of a pair.

    Attributes:
        bins: The bins of its one or two features.
        indices: For each feature, the index of each bin along that axis of `scores`. A pair merges
            bins.
        scores: What a row adds to the margin. The last axis is for the outputs. The training rows'
            mean is 0, and so is the score of a value that training never saw.
        standard_errors: From the spread of the bags, of the same shape.
        shares: Each cell's share of the training weight.
    """

    bins: tuple[FeatureBins, ...]
    indices: tuple[NDArray[np.uint8], ...]
    scores: Floats
    standard_errors: Floats
    shares: Floats

    @property
    def name(self) -> str:
        """The feature's name, or those of a pair as `a × b`."""
        return " × ".join(bins.column.name for bins in self.bins)

    @property
    def importance(self) -> Floats:
        """The mean absolute score of the training rows, for each output."""
        return self.shares.ravel() @ np.abs(self.scores).reshape(self.shares.size, -1)

    def conditions(self, axis: int = 0) -> list[Condition]:
        """Return the values at each index along one axis of `scores`."""
        indices, count = self.indices[axis], self.scores.shape[axis]
        return [self.bins[axis].condition(np.flatnonzero(indices == i)) for i in range(count)]

    def __repr__(self) -> str:
        return f"Shape of {self.name}: {' × '.join(map(str, self.shares.shape))} scores"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shapes(Result):
    """An additive model: an intercept, and a shape for each feature and each pair.

    `shapes["age"]` is one term, and `shapes["age", "income"]` a pair.

    Attributes:
        intercepts: The training rows' mean margin without offsets, for each output.
        terms: The features' shapes in the order of the columns, then those of the pairs.
        rows: The number of training rows.
        container: The table library that `to_frame` uses.
    """

    intercepts: Floats
    terms: tuple[Shape, ...]
    rows: int
    container: TableBackend

    @property
    def names(self) -> list[str]:
        """The terms' names."""
        return [term.name for term in self.terms]

    @property
    def bins(self) -> list[FeatureBins]:
        """The bins of each feature."""
        return [term.bins[0] for term in self.terms if len(term.bins) == 1]

    def __getitem__(self, key: int | str | tuple[str, str]) -> Shape:
        if isinstance(key, int | np.integer):
            return self.terms[key]
        wanted = {key} if isinstance(key, str) else {" × ".join(key), " × ".join(key[::-1])}
        if (term := next((term for term in self.terms if term.name in wanted), None)) is None:
            raise InputError(f"There is no term {key!r}. There are {format_list(self.names)}.")
        return term

    def importance(self) -> Importance:
        """Return each term's mean absolute score over the training rows."""
        values = np.array([term.importance for term in self.terms])
        values = values[:, 0] if values.shape[1] == 1 else values
        return Importance(
            values=values,
            standard_errors=np.zeros(values.shape),
            feature_names=self.names,
            measure="mean absolute score",
            container=self.container,
            **self.labels(),
        )

    def to_frame(self) -> Frame:
        """Return a scorecard: a row's margin is the sum of the scores whose conditions it meets.

        On the log scale, the column `factor` makes it a rating table.
        """
        n_outputs = len(self.intercepts)
        names, conditions = ["intercept"], [("always", None)]
        for term in self.terms:
            names += [term.name] * term.shares.size
            conditions += _cell_conditions(term)
        columns: dict[str, Any] = {"term": np.array(names, object)}
        columns["condition"], columns["second_condition"] = np.array(conditions, object).T
        columns["share"] = np.concatenate([[1.0], *(term.shares.ravel() for term in self.terms)])
        scores = np.vstack(
            [self.intercepts, *(x.scores.reshape(-1, n_outputs) for x in self.terms)]
        )
        errors = [term.standard_errors.reshape(-1, n_outputs) for term in self.terms]
        errors_by_output = np.vstack([np.full(n_outputs, np.nan), *errors]).T
        for i, output in enumerate(self.output_names):
            suffix = f" [{output}]" if n_outputs > 1 else ""
            columns[f"score{suffix}"] = scores[:, i]
            columns[f"standard_error{suffix}"] = errors_by_output[i]
        if self.scale == "log":
            columns["factor"] = np.exp(scores[:, 0])
        return self.container.frame(columns)

    def __repr__(self) -> str:
        importance, pairs = self.importance(), len(self.terms) - len(self.bins)
        size = f"{format_count(len(self.bins), 'feature')} and {format_count(pairs, 'pair')}"
        lines = [("term", "importance", "lowest", "highest")]
        for term in (self.terms[i] for i in importance.order()[:_MAX_PRINTED_TERMS]):
            seen = term.scores[term.shares > 0]
            numbers = term.importance.mean(), seen.min(), seen.max()
            name, *cells = term.name, *(f"{number:.3g}" for number in numbers)
            lines.append((name, cells[0], cells[1], cells[2]))
        intercepts = ", ".join(f"{value:.4g}" for value in self.intercepts)
        text = [
            f"Explainable boosting: {size}, {format_count(self.rows, 'row')}",
            f"  {self.output_label}; intercept {intercepts}",
            format_table(lines, "<>>>"),
        ]
        if (hidden := len(self.terms) - _MAX_PRINTED_TERMS) > 0:
            text.append(f"  and {format_count(hidden, 'smaller term')}; to_frame() has every score")
        return "\n".join(text)


def _cell_conditions(term: Shape) -> Iterator[Any]:
    texts: list[Any] = [[*map(repr, term.conditions(axis))] for axis in range(len(term.bins))]
    return itertools.product(*texts, *[[None]] * (2 - len(texts)))
