"""Base classes of the linear glass-box models: predictions, effects, printing and plots."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax

from whyfast._base.typing import Data, Floats, Integers
from whyfast._regression.design import DesignInfo
from whyfast._results.attribution import Attribution
from whyfast._tables import Table, group_features
from whyfast._tables.features import Feature
from whyfast._tables.table import CHUNK_CELLS
from whyfast.glassbox._base import GlassBox, GlassBoxClassifier, GlassBoxRegressor
from whyfast.glassbox._coefficients import LOG_ODDS, Coefficients


class LinearModelBase(GlassBox):
    """A model whose output is a weighted sum of terms.

    Attributes:
        terms_: The terms' names: a column's, `column = level` or `column is missing`.
        coef_: Their weights, in the columns' own units, (p,); (k, p) for k > 2 classes.
        intercept_: The output where every term is zero; (k,) for k > 2 classes.
        summary_: The `Coefficients`: the table that `print` shows and `plot` draws.
    """

    summary_: Coefficients

    def effects(self, X: Data) -> Attribution:
        """Return each feature's effect, weight × value, (n, features).

        With the intercept they sum to the output. For k > 2 classes there is a last axis k.
        """
        table, weights = self._read(X), np.atleast_2d(self.coef_).T
        values = np.zeros((len(table), table.width, weights.shape[1]))
        columns = self._design.matrix(table).T
        for term, column, weight in zip(self._design.terms, columns, weights, strict=True):
            values[:, term.column] += np.outer(column, weight)
        base_values, labels = np.tile(self.intercept_, (len(table), 1)), self.summary_.labels()
        if self.coef_.ndim > 1:
            labels["output_names"] = tuple(self.classes_.tolist())
        return additive_attribution(table, values, base_values, labels)

    def plot_effects(self, X: Data, row: int | None = None, **options: Any) -> Any:
        """Draw the effect plot: a box for each feature's effects over X, with `row` marked.

        For more than two classes it shows the last one, as `summary_` does.
        """
        from whyfast import plot as plots

        effects = self.effects(X)
        shown = effects[:, :, -1] if self.coef_.ndim > 1 else effects
        return plots.effect_boxes(shown, row=row, **options)

    def _margins(self, X: Data) -> Floats:
        table = self._read(X)
        size = max(CHUNK_CELLS // max(len(self.terms_), 1), 1)
        chunks = (table.take(slice(start, start + size)) for start in range(0, len(table), size))
        totals = np.concatenate([self._design.matrix(chunk) @ self.coef_.T for chunk in chunks])
        return np.asarray(totals + self.intercept_)

    def _result_labels(self, method: str) -> dict[str, Any]:
        """Return the fields by which results name this model and its output."""
        if isinstance(self, GlassBoxClassifier):
            positive = self.classes_.tolist()[-1]
            return {"method": method, "output": LOG_ODDS, "output_names": (positive,)}
        return {"method": method, "output": "prediction", "scale": "identity"}

    def _store_weights(self, design: DesignInfo, weights: Floats) -> None:
        """Store the weights, intercept first: (1 + p,), or (k, 1 + p) for k > 2 classes."""
        self._design, self.terms_, self.coef_ = design, design.names, weights[..., 1:]
        self.intercept_ = weights[:, 0] if weights.ndim > 1 else float(weights[0])

    def _summary(
        self, table: Table, weights: Floats, spreads: Floats, shown: Integers, **fields: Any
    ) -> Coefficients:
        """Build the table of the intercept and the `shown` terms from (1 + p,) weights."""
        return Coefficients(
            terms=["intercept", *(self.terms_[i] for i in shown)],
            values=np.append(weights[0], weights[1:][shown]),
            spreads=np.append(0.0, spreads[shown]),
            rows=len(table),
            references=self._design.reference_levels,
            container=table.origin,
            **fields,
        )

    def _size(self) -> dict[str, float]:
        return {"terms": int(np.count_nonzero(self.coef_))}

    def _text(self) -> str:
        return repr(self.summary_)

    def _plot_data(self) -> Coefficients:
        return self.summary_


class LinearRegressorBase(GlassBoxRegressor, LinearModelBase):
    """A model whose prediction is a sum of weighted terms."""

    def predict(self, X: Data) -> Floats:
        """Predict the target, (n,)."""
        return self._margins(X)


class LinearClassifierBase(GlassBoxClassifier, LinearModelBase):
    """A model whose log-odds against the first class are a sum of weighted terms."""

    def decision_function(self, X: Data) -> Floats:
        """Return the (n,) log-odds of the second class, or (n, k) for k > 2 classes."""
        return self._margins(X)

    def predict_proba(self, X: Data) -> Floats:
        """Predict class probabilities, (n, classes)."""
        return to_probabilities(self._margins(X))


def to_probabilities(margins: Floats) -> Floats:
    """Convert (n, k) scores, or the (n,) log-odds of the second class, to probabilities."""
    is_binary = margins.ndim == 1
    return np.asarray(expit(np.outer(margins, [-1, 1])) if is_binary else softmax(margins, 1))


def additive_attribution(
    table: Table,
    values: Floats,
    base_values: Floats,
    labels: dict[str, Any],
    features: tuple[Feature, ...] | None = None,
) -> Attribution:
    """Wrap (n, features, k) values that add to (n, k) base values as an `Attribution`."""
    with np.errstate(invalid="ignore"):
        predictions = base_values + values.sum(axis=1)
    return Attribution(
        values=values,
        standard_errors=np.broadcast_to(0.0, values.shape),
        base_values=base_values,
        predictions=predictions,
        converged=np.ones(len(table), bool),
        table=table,
        features=features or group_features(table.schema, None),
        **labels,
    ).squeezed()
