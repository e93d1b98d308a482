"""Naive Bayes for mixed tables, with categorical and Gaussian likelihoods."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax

from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_float, format_list
from whyfast._results.attribution import Attribution
from whyfast._tables import Table, find_columns
from whyfast._tables.column import STORED_ZERO
from whyfast.errors import InputError
from whyfast.glassbox._base import GlassBoxClassifier
from whyfast.glassbox._coefficients import LOG_ODDS
from whyfast.glassbox._likelihoods import CategoricalLikelihood, GaussianLikelihood, Likelihoods
from whyfast.glassbox._linear_base import additive_attribution

_VAR_SMOOTHING = 1e-9
"""The fraction of a column's variance that is added to each class's, which may be zero."""


class NaiveBayes(GlassBoxClassifier):
    """Naive Bayes: a classifier that treats the features as independent within each class.

    Missing values and unseen levels are ignored.

    Args:
        smoothing: Laplace smoothing: the count that is added to each level in each class.
        categorical: Numeric columns to treat as categorical. Columns of only 0 and 1 always are.

    Attributes:
        summary_: The `Likelihoods`: the table that `print` shows and `plot` draws.
    """

    def __init__(self, *, smoothing: float = 1.0, categorical: Sequence[str | int] = ()) -> None:
        self.smoothing = smoothing
        self.categorical = categorical

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a table and its (n,) labels. A row of weight 2 counts as two."""
        smoothing = check_float("smoothing", self.smoothing, 0)
        table, codes, weights = self._read_training(X, y, sample_weight)
        declared = find_columns(table.schema, self.categorical, "categorical")
        distributions: list[CategoricalLikelihood | GaussianLikelihood] = []
        for i, column in enumerate(table.schema.columns):
            values = table.column(i)
            present = ~np.isnan(values)
            values = _plain_zeros(values[present])
            observed = values, codes[present], weights[present], len(self.classes_)
            is_binary = ((values == 0) | (values == 1)).all()
            if column.is_categorical or i in declared or is_binary or not np.ptp(values):
                distributions.append(_fit_categorical(*observed, smoothing))
            else:
                distributions.append(_fit_gaussian(*observed))
        self.summary_ = Likelihoods(
            priors=np.bincount(codes, weights) / weights.sum(),
            columns=table.schema.columns,
            distributions=tuple(distributions),
            rows=len(table),
            container=table.origin,
            method="naive Bayes",
            output="likelihood",
            output_names=tuple(self.classes_.tolist()),
        )
        return self

    def scores(self, X: Data) -> Floats:
        """Return each class's prior times the likelihoods of the features, (n, classes)."""
        return np.exp(self._log_scores(self._read(X)))

    def predict_proba(self, X: Data) -> Floats:
        """Predict class probabilities, the normalised `scores`, (n, classes)."""
        table = self._read(X)
        scores = self._log_scores(table)
        if len(impossible := np.flatnonzero(np.isneginf(scores).all(axis=1))):
            row = table.schema.describe(table.matrix(impossible[:1])[0])
            raise InputError(f"Every class rules out the row {row}. Set smoothing above 0.")
        return np.asarray(softmax(scores, axis=1))

    def evidence(self, X: Data, *, target: Any = None, against: Any = None) -> Attribution:
        """Compute each feature's weight of evidence for a class, in natural logarithms.

        For two classes it is the log likelihood ratio, (n, p), which sums with the prior to the
        log-odds. For more, each class's likelihood is divided by the marginal likelihood, (n, p,
        classes), and the softmax of the totals gives the probabilities.

        Args:
            X: The rows to explain.
            target: The class that the evidence is for. By default the second of two, or all.
            against: The one class to compare the target with.
        """
        table, classes = self._read(X), self.classes_.tolist()
        for name, label in ("target", target), ("against", against):
            if label is not None and label not in classes:
                raise InputError(
                    f"{name} is {label!r}, but the classes are {format_list(classes)}."
                )
        if len(classes) == 2:
            if target is None:
                target = classes[0] if against == classes[1] else classes[1]
            against = classes[1 - classes.index(target)] if against is None else against
        if against is not None and target in (None, against):
            raise InputError("against needs a target, which must be another class.")
        values, priors = np.stack([*self._log_likelihoods(table)], 1), np.log(self.summary_.priors)
        if against is None:
            output, base_values = "log score", priors
            versus = logsumexp(values + priors, 2, keepdims=True)
        else:
            i = classes.index(against)
            output, versus, base_values = LOG_ODDS, values[..., [i]], priors - priors[i]
            output += f" against {against!r}" * (len(classes) > 2)
        # A level that rules out both classes favours neither.
        values = np.subtract(values, versus, out=np.zeros_like(values), where=values != versus)
        names = classes if target is None else [target]
        kept = [classes.index(name) for name in names]
        labels = {"method": "naive Bayes", "output": output, "output_names": tuple(names)}
        base_values = np.tile(base_values[kept], (len(table), 1))
        return additive_attribution(table, values[..., kept], base_values, labels)

    def _log_scores(self, table: Table) -> Floats:
        return np.asarray(sum(self._log_likelihoods(table), np.log(self.summary_.priors)))

    def _log_likelihoods(self, table: Table) -> Iterator[Floats]:
        """Yield each feature's (n, classes) log-likelihoods; zero for missing or unseen values."""
        for i, fit in enumerate(self.summary_.distributions):
            values = _plain_zeros(table.column(i))
            if isinstance(fit, GaussianLikelihood):
                z = (values[:, None] - fit.means) / fit.deviations
                logs = -(z**2) / 2 - np.log(fit.deviations * np.sqrt(2 * np.pi))
                yield np.where(np.isnan(logs), 0.0, logs)
                continue
            indices = np.searchsorted(fit.numbers, values)
            indices[np.append(fit.numbers, np.nan)[indices] != values] = len(fit.numbers)
            with np.errstate(divide="ignore"):
                logs = np.pad(np.log(fit.probabilities), [(0, 1), (0, 0)])
            yield logs[indices]

    def _size(self) -> dict[str, float]:
        fits = self.summary_.distributions
        sizes = (2 if isinstance(fit, GaussianLikelihood) else len(fit.numbers) for fit in fits)
        return {"terms": sum(sizes)}

    def _text(self) -> str:
        return repr(self.summary_)

    def _plot_data(self) -> Likelihoods:
        return self.summary_


def _plain_zeros(values: Floats) -> Floats:
    """Replace the marker for a sparse matrix's stored zeros by 0."""
    return np.where(values == STORED_ZERO, 0.0, values)


def _fit_categorical(
    values: Floats, codes: Integers, weights: Floats, n_classes: int, smoothing: float
) -> CategoricalLikelihood:
    numbers, indices = np.unique(values, return_inverse=True)
    totals = np.bincount(indices * n_classes + codes, weights, len(numbers) * n_classes)
    counts = totals.reshape(-1, n_classes) + smoothing
    # A class in which the column is always missing gets the overall distribution.
    counts = np.where(np.bincount(codes, minlength=n_classes), counts, counts.sum(1, keepdims=True))
    return CategoricalLikelihood(numbers, counts / counts.sum(axis=0))


def _fit_gaussian(
    values: Floats, codes: Integers, weights: Floats, n_classes: int
) -> GaussianLikelihood:
    def moments(rows: Any) -> tuple[float, float]:
        selected, fractions = values[rows], weights[rows] / weights[rows].sum()
        mean = fractions @ selected
        return mean, fractions @ np.square(selected - mean)

    overall, groups = moments(slice(None)), [np.flatnonzero(codes == i) for i in range(n_classes)]
    means, variances = np.array([moments(rows) if len(rows) else overall for rows in groups]).T
    # A single value gives no estimate of a class's variance.
    variances[[len(rows) == 1 and weights[rows[0]] <= 1 for rows in groups]] = overall[1]
    return GaussianLikelihood(means, np.sqrt(variances + _VAR_SMOOTHING * overall[1]))
