"""Friedman's H-statistic and the functional decomposition, from partial dependence at the rows.

Both need the partial dependence of each feature and pair at each row's values. A black-box model
predicts rows × distinct values for each. An additive tree ensemble takes time linear in the rows.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import as_list, check_int
from whyfast._methods import row_sample
from whyfast._methods.interactions.result import Decomposition, InteractionStrength
from whyfast._methods.row_sample import RowSample, adapt_for_averaging, check_size, squeeze_outputs
from whyfast._models import PreparedModel, read_rows
from whyfast._models.named_options import split_named
from whyfast._tables import Schema, find_columns
from whyfast.errors import InputError

_Pair = tuple[int, int]

_BATCH_ENTRIES = 2**21
"""The number of rows × terms × outputs in one batch."""

_ROUNDING = 1e-12
"""An effect below this fraction of the output's magnitude is rounding error."""


def interaction_strength(
    model: Any,
    X: Data,
    *,
    pairs: Any = None,
    sample_weight: Any = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> InteractionStrength:
    """Compute Friedman's H-statistic (H²): how much each feature, and each pair, interacts.

    The statistic is that of Friedman and Popescu (2008).

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The rows.
        pairs: A list of pairs of columns; or a number m, for the pairs among the m features that
            interact the most. By default, all pairs.
        sample_weight: A weight for each row.
        output: "probability", "raw", or "prediction" for a regressor with a link. By default, the
            probability or the prediction. A link makes features interact that add up in "raw".
        target: The class or output. By default, a binary classifier's second class, and all
            outputs of other models.
        offset: What is added to each row's margin, as in `shapley`. The result is a function of the
            features alone, so the model is taken at the rows' mean offset.
        max_rows: Use a random sample of this many rows. By default all rows are used, and work that
            would not finish is refused: it grows with their square, unless the model is a tree
            ensemble or linear model with an additive output.
        seed: The seed of that sample.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        `overall` (p,) and `pairwise` (q,), with a last axis k for several outputs.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.array([[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1.0, 1.0)])
        >>> wf.interaction_strength(lambda X: X[:, 0] * X[:, 1] + X[:, 2], X).overall
        array([0.5, 0.5, 0. ])
    """
    X, sample_weight = split_named(model, X, offset, sample_weight=sample_weight)
    table = read_rows(model, X, offset=offset)
    sample = RowSample.from_table(table, max_rows=max_rows, seed=seed, sample_weight=sample_weight)
    wanted = _PairSelection(sample.table.schema, pairs)
    with open_job(
        "Interaction strength", wanted.n_terms, threads=threads, progress=progress
    ) as job:
        terms = _Terms(adapt_for_averaging(model, [sample.table], job, output, target), sample, job)
        terms.check_cost(wanted)
        main_effects, overall = terms.main_effects()
        chosen = wanted.pairs(overall)
        interaction, joint = np.empty((2, len(chosen), overall.shape[1]))
        for i, (effect, joint_effect) in enumerate(terms.pairs(chosen, main_effects)):
            interaction[i], joint[i] = terms.variance(effect), terms.variance(joint_effect)
    return InteractionStrength(
        overall=squeeze_outputs(overall),
        pairwise=squeeze_outputs(_ratio(interaction, joint)),
        pairwise_size=squeeze_outputs(np.sqrt(interaction)),
        total=squeeze_outputs(terms.variance_fraction(terms.centred - main_effects.sum(axis=0))),
        **terms.metadata(chosen),
    )


def decompose(
    model: Any,
    X: Data,
    *,
    pairs: Any = None,
    sample_weight: Any = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Decomposition:
    """Compute a functional decomposition: the mean, main effects, pair effects and a rest.

    The arguments are those of `interaction_strength`. Pairs that are left out go to the rest.

    Returns:
        `main_effects` (n, p), `pair_effects` (n, q) and `rest` (n,), each with its share of the
        output's variance, and with a last axis k for several outputs.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.array([[a, b] for a in (-1.0, 1.0) for b in (-1.0, 1.0)])
        >>> parts = wf.decompose(lambda X: X[:, 0] + X[:, 0] * X[:, 1], X)
        >>> parts.main_shares, parts.pair_shares
        (array([0.5, 0. ]), array([0.5]))
    """
    X, sample_weight = split_named(model, X, offset, sample_weight=sample_weight)
    table = read_rows(model, X, offset=offset)
    sample = RowSample.from_table(table, max_rows=max_rows, seed=seed, sample_weight=sample_weight)
    wanted = _PairSelection(sample.table.schema, pairs)
    with open_job("Decomposition", wanted.n_terms, threads=threads, progress=progress) as job:
        terms = _Terms(adapt_for_averaging(model, [sample.table], job, output, target), sample, job)
        terms.check_cost(wanted)
        check_size(wanted.n_terms * terms.centred.size, "Set max_rows, or name fewer pairs.")
        main_effects, overall = terms.main_effects()
        chosen = wanted.pairs(overall)
        effects = np.empty((len(chosen), *terms.centred.shape))
        pair_shares = np.empty((len(chosen), overall.shape[1]))
        for i, (effect, _) in enumerate(terms.pairs(chosen, main_effects)):
            effects[i], pair_shares[i] = effect, terms.variance_fraction(effect)
    rest = terms.centred - main_effects.sum(axis=0) - effects.sum(axis=0)
    return Decomposition(
        mean=squeeze_outputs(terms.weights @ terms.predictions),
        main_effects=squeeze_outputs(main_effects.swapaxes(0, 1)),
        pair_effects=squeeze_outputs(effects.swapaxes(0, 1)),
        rest=squeeze_outputs(rest),
        predictions=squeeze_outputs(terms.predictions),
        main_shares=squeeze_outputs(
            np.array([terms.variance_fraction(main) for main in main_effects])
        ),
        pair_shares=squeeze_outputs(pair_shares),
        rest_share=squeeze_outputs(terms.variance_fraction(rest)),
        table=sample.table,
        **terms.metadata(chosen),
    )


class _PairSelection:
    """The requested pairs: those named, or all among the features that interact most."""

    def __init__(self, schema: Schema, pairs: Any) -> None:
        self.n_candidates = width = len(schema.columns)
        self.named: list[_Pair] | None = None
        if isinstance(pairs, Integral):
            self.n_candidates = min(check_int("pairs", pairs, 0), width)
        elif pairs is not None:
            self.named = [*dict.fromkeys(_pair(schema, pair) for pair in as_list("pairs", pairs))]
        n_pairs = math.comb(self.n_candidates, 2) if self.named is None else len(self.named)
        self.n_terms = width + n_pairs

    def pairs(self, strengths: Floats) -> list[_Pair]:
        """Return the pairs, given each feature's overall strengths."""
        if self.named is not None:
            return self.named
        strongest = np.argsort(-strengths.sum(axis=1), kind="stable")[: self.n_candidates]
        return list(combinations(sorted(strongest.tolist()), 2))


def _pair(schema: Schema, pair: Any) -> _Pair:
    columns = sorted(set(find_columns(schema, pair, "pairs")))
    if len(columns) != 2:
        raise InputError(f"Each of pairs must be two different columns, not {pair!r}.")
    return columns[0], columns[1]


class _Terms:
    """Computes centred partial dependence at the sample's rows, each term as an (n, k) array."""

    def __init__(self, model: PreparedModel, sample: RowSample, job: _core.Job) -> None:
        model = model.at_offset(sample.table.mean_offset(sample.weights))
        self._model, self._sample, self._job = model, sample, job
        self._rows = sample.table.matrix()
        self._n_distinct = [len(np.unique(column)) for column in self._rows.T]
        self._codes: dict[int, tuple[Floats, Integers]] = {}
        self.weights = sample.normalized_weights()
        self.predictions = model.core.predict(self._rows, job)
        self.centred = self.predictions - self.weights @ self.predictions
        self._rounding = (_ROUNDING * np.abs(self.predictions).max(axis=0)) ** 2
        self._batch = max(_BATCH_ENTRIES // self.predictions.size, 1)

    def check_cost(self, wanted: _PairSelection) -> None:
        count, n_distinct = len(self._rows), self._n_distinct
        check_size(64 * wanted.n_terms, "Name fewer pairs.")
        if self._model.additive and not self._model.has_derived:
            return
        pairs = wanted.pairs(np.array(n_distinct, np.float64)[:, None])
        points = sum(n_distinct) + sum(min(n_distinct[a] * n_distinct[b], count) for a, b in pairs)
        remedy = "Set max_rows, to 500 for one, or name fewer pairs."
        row_sample.check_cost(self._model, count * points, remedy)

    def main_effects(self) -> tuple[Floats, Floats]:
        """Return each feature's main effect, (p, n, k), and its overall H², (p, k)."""
        width = self._rows.shape[1]
        main_effects = np.empty((width, *self.centred.shape))
        overall = np.empty((width, self.centred.shape[1]))
        for i, (main, changes) in enumerate(self._dependence([(i,) for i in range(width)])):
            # The output minus the partial dependence on all other features is minus the change.
            changes = changes.reshape(main.shape)
            main_effects[i] = main
            overall[i] = self.variance_fraction(main + changes - self.weights @ changes)
        return main_effects, overall

    def pairs(self, pairs: list[_Pair], main_effects: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield each pair's interaction effect and its joint effect."""
        for (first, second), (joint_effect, _) in zip(pairs, self._dependence(pairs), strict=True):
            yield joint_effect - main_effects[first] - main_effects[second], joint_effect

    def variance(self, term: Floats) -> Floats:
        variance: Floats = self.weights @ np.square(term)
        variance[variance <= self._rounding] = 0
        return variance

    def variance_fraction(self, term: Floats) -> Floats:
        """Return a term's variance as a fraction of the output's."""
        return _ratio(self.variance(term), self.variance(self.centred))

    def metadata(self, pairs: list[_Pair]) -> dict[str, Any]:
        """Return the fields that both results have."""
        names = self._sample.table.schema.names
        named = [(names[first], names[second]) for first, second in pairs]
        fields = self._sample.metadata(self._model, self._job)
        return fields | {"feature_names": list(names), "pairs": named}

    def _dependence(self, terms: list[Any]) -> Iterator[tuple[Floats, Floats]]:
        """Yield each term's centred effect, and for one feature the mean change if replaced."""
        weights = None if self._sample.weights is None else self.weights
        # The terms of a linear model are the same whatever the rest of the row holds.
        is_linear = self._model.is_sum_of_columns
        rows, weights = (self._rows[:1], None) if is_linear else (self._rows, weights)
        for first in range(0, len(terms), self._batch):
            grids, inverses = [], []
            for columns in terms[first : first + self._batch]:
                points, inverse = self._points(columns)
                totals = (
                    np.bincount(inverse, self.weights).astype(float) if len(columns) == 1 else None
                )
                grids.append((columns, points, totals))
                inverses.append(inverse)
            results = _core.effects.partial_dependence(
                self._model.core, rows, grids, self._job, weights=weights
            )
            for inverse, (means, changes, _) in zip(inverses, results, strict=True):
                means = means.reshape(-1, self.centred.shape[1])
                effect = (means - means[0])[inverse]
                effect -= self.weights @ effect
                yield effect, -effect if is_linear else changes

    def _points(self, columns: tuple[int, ...]) -> tuple[Floats, Integers]:
        """Return the distinct values of one or two columns, and each row's index among them."""
        if len(columns) == 1:
            values, codes = self._coded(columns[0])
            return values[:, None], codes
        (values, codes), (others, other_codes) = map(self._coded, columns)
        keys, inverse = np.unique(codes * len(others) + other_codes, return_inverse=True)
        return np.column_stack([values[keys // len(others)], others[keys % len(others)]]), inverse

    def _coded(self, column: int) -> tuple[Floats, Integers]:
        coded = self._codes.get(column) or np.unique(self._rows[:, column], return_inverse=True)
        if self._rows.size <= _BATCH_ENTRIES:
            self._codes[column] = coded
        return coded


def _ratio(part: Floats, total: Floats) -> Floats:
    return np.divide(part, total, out=np.zeros_like(part), where=total > 0)
