"""RuleFit (Friedman and Popescu, 2008): a sparse linear model of rules and features.

The nodes of small boosted trees are the candidate rules. Terms are selected by squared error, also
for classification, from a Gram matrix that the core computes on bitsets. Only the selected terms
are evaluated on all rows, and their weights are then refitted. With more than two classes, each
selects its terms one-vs-rest, and all weights are fitted jointly.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_float, check_int, check_seed
from whyfast._results.result import format_count, format_table
from whyfast._results.rules import Rule
from whyfast._surrogate_data import repeat_by_weight
from whyfast._tables import Table
from whyfast._tables.table import CHUNK_CELLS
from whyfast.glassbox._base import GlassBox, GlassBoxClassifier, GlassBoxRegressor
from whyfast.glassbox._linear_base import to_probabilities
from whyfast.glassbox._rules.results import LinearTerm, RuleEnsemble, Term
from whyfast.glassbox._rules.term_selection import select_terms
from whyfast.glassbox._rules.training_data import make_dataset

_RULE_STD = 0.4
"""The standard deviation of a typical rule. Linear terms are scaled to it, to compete evenly."""

_MAX_LINEAR_TERMS = 500

_Solver: TypeAlias = Callable[[Floats], tuple[Any, Floats]]
"""Maps centred terms (possibly none) to the intercept and weights, or to those of each class."""


class _RuleFit(GlassBox):
    def __init__(
        self,
        *,
        max_terms: int = 30,
        max_conditions: int = 3,
        min_rows: int = 5,
        trees: int = 100,
        linear: bool = True,
        trim: float = 0.025,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.max_terms = max_terms
        self.max_conditions = max_conditions
        self.min_rows = min_rows
        self.trees = trees
        self.linear = linear
        self.trim = trim
        self.seed = seed
        self.threads = threads

    def contributions(self, X: Data) -> Floats:
        """Return what each of `terms_` adds to `intercept_` for each row, (n, terms)."""
        table = self._read(X)
        design = _design_matrix([term.basis for term in self.terms_], table)
        design *= [term.weight for term in self.terms_]
        return design

    @abstractmethod
    def _output(self) -> str:
        """Name the output that the terms sum to."""

    def _fit_weights(
        self, table: Table, row_weights: Floats, bases: list[Rule | LinearTerm], solve: _Solver
    ) -> list[Term]:
        """Fit the weights of the terms, and set the intercept."""
        design = _design_matrix(bases, table)
        means, ranges = np.average(design, axis=0, weights=row_weights), np.ptp(design, axis=0)
        design -= means
        # Squares of the unscaled values could overflow or underflow.
        design /= ranges
        stds = np.sqrt(np.average(design**2, axis=0, weights=row_weights))
        units = np.where([isinstance(basis, Rule) for basis in bases], 1.0, stds / _RULE_STD)
        design /= units
        centre, output_weights = solve(design)
        output_weights = output_weights / units / ranges
        self.intercept_ = centre - output_weights @ means
        weights = np.atleast_2d(output_weights).sum(axis=0)
        importances = np.abs(weights * stds * ranges)
        return list(map(Term, bases, weights.tolist(), importances.tolist()))

    def _store_terms(self, terms: list[Term]) -> Self:
        self.terms_ = tuple(sorted(terms, key=lambda term: -term.importance))
        self.rules_ = tuple(term.basis for term in self.terms_ if isinstance(term.basis, Rule))
        self.feature_importances_ = np.zeros(self.n_features_in_)
        for term in self.terms_:
            parts = term.basis.conditions if isinstance(term.basis, Rule) else [term.basis]
            importance = term.importance / len(parts)
            self.feature_importances_[[part.position for part in parts]] += importance
        return self

    @property
    def _max_terms(self) -> int:
        return check_int("max_terms", self.max_terms, 1, 500)

    def _select_bases(
        self, table: Table, targets: NDArray[Any], weights: Floats, n_classes: int, max_terms: int
    ) -> list[Rule | LinearTerm]:
        trim = check_float("trim", self.trim, 0, 0.25)
        options = {
            "trees": check_int("trees", self.trees, 1, 500),
            "max_conditions": check_int("max_conditions", self.max_conditions, 1, 8),
            "min_rows": check_int("min_rows", self.min_rows),
            "seed": check_seed(self.seed),
        }
        # In order of content, so that the trees' samples do not depend on the order of the rows.
        order = np.lexsort((targets, table.schema.row_keys(table.matrix())))
        searched = order[repeat_by_weight(weights[order], table.width)]
        table, targets = table.take(searched), targets[searched]
        if np.ptp(targets) == 0 or not max_terms:
            return []
        rows, y_scaled = len(table), _standardise(targets)
        linear, linear_values = _linear_terms(table, y_scaled, trim) if self.linear else ([], [])
        dense = np.ascontiguousarray(np.array([*linear_values, y_scaled]).T)
        y = targets if n_classes else y_scaled
        dataset = make_dataset(table.matrix(), self.schema_.columns, y, n_classes)
        with open_job(type(self).__name__, 1, threads=self.threads, progress=None) as job:
            rules, sums = dataset.rulefit_candidates(dense, job, **options)
        if not rules and not linear:
            return []
        joint, cross = np.split(sums / rows, [len(rules)], axis=1)
        coverages = joint.diagonal()
        covariance = np.block(
            [[joint - np.outer(coverages, coverages), cross], [cross.T, dense.T @ dense / rows]]
        )
        return [
            Rule.of(table.schema, rules[i], coverage=float(coverages[i]))
            if i < len(rules)
            else linear[i - len(rules)]
            for i in select_terms(covariance, rows, max_terms)
        ]

    def _size(self) -> dict[str, float]:
        conditions = sum(len(rule.conditions) for rule in self.rules_)
        return {"terms": len(self.terms_), "rules": len(self.rules_), "conditions": conditions}

    def _text(self) -> str:
        lines = [("weight", "importance", "coverage", "term")]
        prefixes = [f"{label}: " for label in self.classes_] if np.ndim(self.intercept_) else [""]
        for prefix, intercept in zip(prefixes, np.atleast_1d(self.intercept_), strict=True):
            lines.append((f"{intercept:+.4g}", "", "", f"{prefix}intercept"))
        for term in self.terms_:
            coverage = f"{term.basis.coverage:.1%}" if isinstance(term.basis, Rule) else ""
            lines.append((f"{term.weight:+.4g}", f"{term.importance:.3g}", coverage, term.name))
        title = f"RuleFit of the {self._output()}: {format_count(len(self.terms_), 'term')}"
        return f"{title}\n{format_table(lines, '>>><')}"

    def _plot_data(self) -> RuleEnsemble:
        return RuleEnsemble(self.terms_, self._output())


class RuleFitRegressor(_RuleFit, GlassBoxRegressor):
    """RuleFit (Friedman and Popescu, 2008): a weighted sum of a few rules and linear terms.

    Args:
        max_terms: The maximum number of rules and linear terms together; up to 500. Fewer are kept
            if the others explain too little.
        max_conditions: The maximum number of conditions in a rule; up to 8.
        min_rows: The minimum number of training rows under a rule.
        trees: The boosted trees whose nodes are the candidate rules; up to 500.
        linear: Whether numeric columns are candidates too; at most the 500 that correlate most with
            y.
        trim: The fraction of a linear term's values that is winsorised at each end.
        seed: The seed of the trees' sizes and row samples.
        threads: The threads of whyfast's own work; all cores by default.

    Attributes:
        terms_: The terms by decreasing importance, with `basis`, `weight` and `importance`.
        rules_: The bases that are rules.
        intercept_: The constant.
        feature_importances_: Each term's importance, divided equally among its features, (p,).
    """

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit to n rows and their (n,) targets. A `sample_weight` of 2 counts a row twice."""
        table, targets, weights = self._read_training(X, y, sample_weight)
        bases = self._select_bases(table, targets, weights, 0, self._max_terms)
        terms = self._fit_weights(
            table, weights, bases, partial(_fit_least_squares, targets, weights)
        )
        return self._store_terms(terms)

    def predict(self, X: Data) -> Floats:
        """Predict the target, (n,)."""
        return np.asarray(self.contributions(X).sum(axis=1) + self.intercept_)

    def _output(self) -> str:
        return "prediction"


class RuleFitClassifier(_RuleFit, GlassBoxClassifier):
    """RuleFit for classification. For two classes, the terms sum to the log-odds of the second.

    More classes divide `max_terms` among them. A term adds to the score of its `target`,
    `intercept_` has a number for each class, and the probabilities are the softmax of the scores.

    Its options and attributes are those of `RuleFitRegressor`. A ridge penalty of 1 keeps the
    weights finite where a rule separates the classes.
    """

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit to n rows and their (n,) labels. A `sample_weight` of 2 counts a row twice."""
        table, codes, weights = self._read_training(X, y, sample_weight)
        classes = self.classes_.tolist()
        if len(classes) == 2:
            bases = self._select_bases(table, codes, weights, 2, self._max_terms)
            solve = partial(_fit_logistic, codes, weights)
            return self._store_terms(self._fit_weights(table, weights, bases, solve))
        bases, term_classes = [], list[int]()
        # Quota that the rarer classes leave unused goes to the more common ones.
        rarest_first = np.argsort(np.bincount(codes, weights), kind="stable").tolist()
        for done, code in enumerate(rarest_first):
            quota = (self._max_terms - len(bases)) // (len(classes) - done)
            bases += self._select_bases(table, 1 * (codes == code), weights, 2, quota)
            term_classes += [code] * (len(bases) - len(term_classes))
        solve_classes = partial(_fit_multinomial, codes, weights, term_classes)
        terms = self._fit_weights(table, weights, bases, solve_classes)
        pairs = zip(terms, term_classes, strict=True)
        return self._store_terms([replace(term, target=classes[code]) for term, code in pairs])

    def decision_function(self, X: Data) -> Floats:
        """Return the (n,) log-odds of the second class, or the (n, k) scores of k > 2 classes."""
        contributions, classes = self.contributions(X), self.classes_.tolist()
        if len(classes) == 2:
            return np.asarray(contributions.sum(axis=1) + self.intercept_)
        term_classes = np.eye(len(classes))[[classes.index(term.target) for term in self.terms_]]
        return np.asarray(contributions @ term_classes + self.intercept_)

    def predict_proba(self, X: Data) -> Floats:
        """Predict class probabilities, (n, classes)."""
        return to_probabilities(self.decision_function(X))

    def _output(self) -> str:
        classes = self.classes_.tolist()
        return f"log-odds of {classes[1]!r}" if len(classes) == 2 else "score of each class"


def _fit_least_squares(targets: Floats, weights: Floats, design: Floats) -> tuple[float, Floats]:
    mean, weighted = np.average(targets, weights=weights), design.T * (weights / weights.max())
    return mean, np.linalg.lstsq(weighted @ design, weighted @ (targets - mean))[0]


def _fit_logistic(codes: Integers, weights: Floats, design: Floats) -> tuple[float, Floats]:
    if not design.size:
        return np.log(weights @ codes / (weights @ (1 - codes))), np.empty(0)
    fitted = LogisticRegression(solver="newton-cholesky").fit(design, codes, _at_least_one(weights))
    return fitted.intercept_[0], fitted.coef_[0]


def _fit_multinomial(
    codes: Integers, row_weights: Floats, term_classes: list[int], design: Floats
) -> tuple[Floats, Floats]:
    """Return (k,) intercepts and (k, terms) weights; each term counts only for its class."""
    classes, totals = np.arange(codes.max() + 1)[:, None], np.bincount(codes, row_weights)
    counts = _at_least_one(row_weights)
    is_label, term_mask = classes == codes, classes == term_classes

    def loss(point: Floats) -> tuple[float, Floats]:
        intercepts, weights = np.split(point, [len(classes)])
        logs = log_softmax((term_mask * weights) @ design.T + intercepts[:, None], axis=0)
        errors = (np.exp(logs) - is_label) * counts
        weight_gradient = (term_mask * (errors @ design)).sum(axis=0) + weights
        gradient = np.append(errors.sum(axis=1), weight_gradient)
        total = weights @ weights / 2 - (logs * counts)[is_label].sum()
        return total / counts.sum(), gradient / counts.sum()

    start = np.append(np.log(totals / totals.mean()), np.zeros(len(term_classes)))
    best = minimize(loss, start, method="L-BFGS-B", jac=True, tol=1e-12).x
    return best[: len(classes)], term_mask * best[len(classes) :]


def _at_least_one(weights: Floats) -> Floats:
    """Scale weights up to a mean of 1, so that small ones do not strengthen the ridge penalty."""
    return weights / min(float(weights.mean()), 1.0)


def _linear_terms(
    table: Table, y_scaled: Floats, trim: float
) -> tuple[list[LinearTerm], list[Floats]]:
    """Return the candidate linear terms, with their centred and scaled values."""
    candidates = []
    for i, column in enumerate(table.schema.columns):
        if column.kind not in ("float", "integer"):
            continue
        numbers = table.column(i)
        present = np.sort(numbers[~np.isnan(numbers)])
        tail = int(trim * len(present))
        # A column of two values is a rule already.
        if np.count_nonzero(np.diff(present[tail : len(present) - tail])) > 1:
            low, high = present[[tail, -1 - tail]].tolist() if tail else (-np.inf, np.inf)
            term = LinearTerm(column, i, low, high, float(present.clip(low, high).mean()))
            candidates.append((term, _RULE_STD * _standardise(term.values(table))))
    if len(candidates) > _MAX_LINEAR_TERMS:
        candidates.sort(key=lambda pair: -abs(pair[1] @ y_scaled))
        del candidates[_MAX_LINEAR_TERMS:]
    return [term for term, _ in candidates], [values for _, values in candidates]


def _standardise(values: NDArray[Any]) -> Floats:
    scaled = (values - values.min()) / np.ptp(values)
    return np.asarray((scaled - scaled.mean()) / scaled.std())


def _design_matrix(bases: Sequence[Rule | LinearTerm], table: Table) -> Floats:
    if len(table) * table.width <= CHUNK_CELLS:
        # Each column is read many times, which is faster in column-major order.
        table = replace(table, cells=np.asfortranarray(table.matrix()))
    design = np.empty((len(bases), len(table)))
    for values, basis in zip(design, bases, strict=True):
        values[:] = basis.passes(table) if isinstance(basis, Rule) else basis.values(table)
    return design.T
