"""What models with a weight for each term share: predictions, effects, printing and plots."""

import importlib
from typing import Any

import numpy as np
from scipy.special import expit

from whyfast.glassbox.base import GlassBox, GlassBoxClassifier, GlassBoxRegressor
from whyfast.regression.design import Design
from whyfast.results.attribution import Attribution
from whyfast.results.coefficients import LOG_ODDS, Coefficients
from whyfast.tables import Table, grouped
from whyfast.tables.table import CHUNK_CELLS
from whyfast.typing import Data, Floats, Integers


class Weighted(GlassBox):
    """A sum of weighted terms.

    Attributes:
        terms_: The terms' names: a column's, or `column = level`.
        coef_: Their weights, in the columns' own units, (p,).
        intercept_: The output where every term is zero.
        summary_: The `Coefficients`: the table that `print` shows and `plot` draws.
    """

    summary_: Coefficients

    def effects(self, X: Data) -> Attribution:
        """Each feature's weight times its value, (n, features). With the intercept they add up."""
        table = self._read(X)
        products = self._design.matrix(table) * self.coef_
        values = np.zeros((len(table), table.width))
        for term, own in zip(self._design.terms, products.T, strict=True):
            values[:, term.column] += own
        start = np.full((len(table), 1), self.intercept_)
        return sums(table, values[..., None], start, self.summary_.labels())

    def plot_effects(self, X: Data, row: int | None = None, **options: Any) -> Any:
        """Draw the spread of each feature's effect over X, with the row at a position marked."""
        plots = importlib.import_module("whyfast.plot")
        return plots.effect_boxes(self.effects(X), row=row, **options)

    def _margins(self, X: Data) -> Floats:
        table = self._read(X)
        size = max(CHUNK_CELLS // max(len(self.coef_), 1), 1)
        parts = (table.take(slice(at, at + size)) for at in range(0, len(table), size))
        totals = np.concatenate([self._design.matrix(part) @ self.coef_ for part in parts])
        return np.asarray(totals + self.intercept_)

    def _labels(self, method: str) -> dict[str, Any]:
        """How results name this model and its output."""
        if isinstance(self, GlassBoxClassifier):
            positive = self.classes_.tolist()[1]
            return {"method": method, "output": LOG_ODDS, "output_names": (positive,)}
        return {"method": method, "output": "prediction"}

    def _keep(
        self,
        method: str,
        table: Table,
        design: Design,
        weights: Floats,
        spreads: Floats,
        shown: Integers,
        **inference: Any,
    ) -> None:
        """Store a fit. The intercept leads `weights`, and the summary lists the `shown` terms."""
        self._design = design
        self.terms_, self.intercept_, self.coef_ = design.names, float(weights[0]), weights[1:]
        self.summary_ = Coefficients(
            terms=["intercept", *(self.terms_[at] for at in shown)],
            values=np.append(weights[0], self.coef_[shown]),
            spreads=np.append(0.0, spreads[shown]),
            rows=len(table),
            references=design.reference_levels,
            container=table.origin,
            **self._labels(method),
            **inference,
        )

    def _size(self) -> dict[str, float]:
        return {"terms": int(np.count_nonzero(self.coef_))}

    def _text(self) -> str:
        return repr(self.summary_)

    def _drawn(self) -> Coefficients:
        return self.summary_


class WeightedRegressor(GlassBoxRegressor, Weighted):
    """A model whose prediction is a sum of weighted terms."""

    def predict(self, X: Data) -> Floats:
        """The (n,) predictions."""
        return self._margins(X)


class WeightedClassifier(GlassBoxClassifier, Weighted):
    """A model whose log-odds of the second class are a sum of weighted terms."""

    _is_binary = True

    def decision_function(self, X: Data) -> Floats:
        """The (n,) log-odds of the second class."""
        return self._margins(X)

    def predict_proba(self, X: Data) -> Floats:
        """The (n, 2) probabilities."""
        return np.asarray(expit(np.outer(self._margins(X), [-1, 1])))


def sums(table: Table, values: Floats, start: Floats, labels: dict[str, Any]) -> Attribution:
    """The attributions of a model that adds (n, features, k) values to an (n, k) start."""
    with np.errstate(invalid="ignore"):
        predictions = start + values.sum(axis=1)
    return Attribution(
        values=values,
        standard_errors=np.broadcast_to(0.0, values.shape),
        base_values=start,
        predictions=predictions,
        converged=np.ones(len(table), bool),
        table=table,
        features=grouped(table.schema, None),
        **labels,
    ).squeezed()
