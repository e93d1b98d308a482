"""RuleFit (Friedman and Popescu, 2008): a sparse linear model of rules and of the features.

The nodes of small boosted trees are the candidate rules. Terms are chosen by squared error, for
classes too, from sums of products that the core counts on bits. Only the chosen few are ever
written out for all rows, and their weights are then fitted afresh.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from whyfast.glassbox.base import GlassBox, GlassBoxClassifier, GlassBoxRegressor
from whyfast.glassbox.rules.lessons import lesson_of
from whyfast.glassbox.rules.selection import chosen_terms
from whyfast.job import running
from whyfast.options import between, checked_seed, whole
from whyfast.results.result import counted, text_table
from whyfast.results.rule_models import RuleEnsemble, Slope, Term
from whyfast.results.rules import Rule
from whyfast.tables import Table
from whyfast.tables.table import CHUNK_CELLS
from whyfast.typing import Data, Floats

_RULE_SPREAD = 0.4
"""The standard deviation of a typical rule. Linear terms are scaled to it, to compete evenly."""

_MOST_SLOPES = 500


class _RuleFit(GlassBox):
    _takes_missing = True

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
        """What each of `terms_` adds to `intercept_` for each row, (n, terms)."""
        table = self._read(X)
        design = _design([term.basis for term in self.terms_], table)
        design *= [term.weight for term in self.terms_]
        return design

    def _margin(self, X: Data) -> Floats:
        return np.asarray(self.contributions(X).sum(axis=1) + self.intercept_)

    @abstractmethod
    def _weigh(self, design: Floats, outcomes: NDArray[Any]) -> tuple[float, Floats]:
        """The intercept and the weights of centred terms, of which there may be none."""

    @abstractmethod
    def _output(self) -> str:
        """What the terms add up to."""

    def _learn(self, table: Table, outcomes: NDArray[Any], classes: int) -> Self:
        bases = self._choose(table, outcomes, classes)
        design = _design(bases, table)
        means, ranges = design.mean(axis=0), np.ptp(design, axis=0)
        design -= means
        # Squares of the amounts as they came could overflow or vanish.
        design /= ranges
        spreads = design.std(axis=0)
        units = np.where([isinstance(basis, Rule) for basis in bases], 1.0, spreads / _RULE_SPREAD)
        design /= units
        centre, weights = self._weigh(design, outcomes)
        importances, weights = np.abs(weights * spreads / units), weights / units / ranges
        terms = map(Term, bases, weights.tolist(), importances.tolist())
        self.terms_ = tuple(sorted(terms, key=lambda term: -term.importance))
        self.rules_ = tuple(term.basis for term in self.terms_ if isinstance(term.basis, Rule))
        self.intercept_ = float(centre - weights @ means)
        self.feature_importances_ = np.zeros(table.width)
        for term in self.terms_:
            parts = term.basis.conditions if isinstance(term.basis, Rule) else [term.basis]
            self.feature_importances_[[part.position for part in parts]] += term.importance / len(
                parts
            )
        return self

    def _choose(self, table: Table, outcomes: NDArray[Any], classes: int) -> list[Rule | Slope]:
        most, trim = whole("max_terms", self.max_terms, 1, 500), between("trim", self.trim, 0, 0.25)
        options = {
            "trees": whole("trees", self.trees, 1, 500),
            "max_conditions": whole("max_conditions", self.max_conditions, 1, 8),
            "min_rows": whole("min_rows", self.min_rows),
            "seed": checked_seed(self.seed),
        }
        if np.ptp(outcomes) == 0:
            return []
        rows, scores = len(table), _standardised(outcomes)
        slopes, amounts = _slopes(table, scores, trim) if self.linear else ([], [])
        dense = np.ascontiguousarray(np.array([*amounts, scores]).T)
        lesson = lesson_of(
            table.matrix(), self.schema_.columns, outcomes if classes else scores, classes
        )
        with running(type(self).__name__, 1, threads=self.threads, progress=None) as job:
            rules, sums = lesson.ensemble(dense, job, **options)
        if not rules and not slopes:
            return []
        shared, mixed = np.split(sums / rows, [len(rules)], axis=1)
        coverages = shared.diagonal()
        moments = np.block(
            [[shared - np.outer(coverages, coverages), mixed], [mixed.T, dense.T @ dense / rows]]
        )
        return [
            Rule.of(table.schema, rules[at], coverage=float(coverages[at]))
            if at < len(rules)
            else slopes[at - len(rules)]
            for at in chosen_terms(moments, rows, most)
        ]

    def _size(self) -> dict[str, float]:
        conditions = sum(len(rule.conditions) for rule in self.rules_)
        return {"terms": len(self.terms_), "rules": len(self.rules_), "conditions": conditions}

    def _text(self) -> str:
        lines = [("weight", "importance", "coverage", "term")]
        lines.append((f"{self.intercept_:+.4g}", "", "", "intercept"))
        for term in self.terms_:
            coverage = f"{term.basis.coverage:.1%}" if isinstance(term.basis, Rule) else ""
            lines.append((f"{term.weight:+.4g}", f"{term.importance:.3g}", coverage, term.name))
        title = f"RuleFit of the {self._output()}: {counted(len(self.terms_), 'term')}"
        return f"{title}\n{text_table(lines, '>>><')}"

    def _drawn(self) -> RuleEnsemble:
        return RuleEnsemble(self.terms_, self._output())


class RuleFitRegressor(_RuleFit, GlassBoxRegressor):
    """A sum of a few rules and linear terms, each with a weight.

    Args:
        max_terms: The most rules and linear terms together; up to 500. Fewer are kept if the
            others explain too little.
        max_conditions: The most conditions of a rule; up to 8.
        min_rows: The fewest training rows under a rule.
        trees: The boosted trees whose nodes are the candidate rules; up to 500.
        linear: Whether columns of amounts are candidates too. Of over 500, those that correlate
            most with y are.
        trim: The share of a linear term's values, at each end, that is held at a bound.
        seed: Chooses the trees' sizes and rows.
        threads: The threads of whyfast's own work; all cores by default.

    Attributes:
        terms_: The terms from the most important down, with `basis`, `weight` and `importance`.
        rules_: The bases that are rules.
        intercept_: The constant.
        feature_importances_: Each feature's part of the importance of the terms that use it, (p,).
    """

    def fit(self, X: Data, y: Any) -> Self:
        """Choose and weigh the terms, from n rows and their (n,) amounts."""
        return self._learn(*self._read_training(X, y), 0)

    def predict(self, X: Data) -> Floats:
        """The sum of the terms for each row, (n,)."""
        return self._margin(X)

    def _weigh(self, design: Floats, outcomes: NDArray[Any]) -> tuple[float, Floats]:
        mean = outcomes.mean()
        return mean, np.linalg.lstsq(design.T @ design, (outcomes - mean) @ design)[0]

    def _output(self) -> str:
        return "prediction"


class RuleFitClassifier(_RuleFit, GlassBoxClassifier):
    """RuleFit for two classes: the terms add up to the log-odds of the second.

    Its options and attributes are those of `RuleFitRegressor`. A ridge penalty of 1 keeps the
    weights finite where a rule separates the classes.
    """

    _is_binary = True

    def fit(self, X: Data, y: Any) -> Self:
        """Choose and weigh the terms, from n rows and their (n,) labels."""
        return self._learn(*self._read_training(X, y), 2)

    def decision_function(self, X: Data) -> Floats:
        """The log-odds of the second class, (n,)."""
        return self._margin(X)

    def predict_proba(self, X: Data) -> Floats:
        """The probabilities of both classes, (n, 2)."""
        return np.asarray(expit(np.outer(self._margin(X), [-1, 1])))

    def _weigh(self, design: Floats, outcomes: NDArray[Any]) -> tuple[float, Floats]:
        if not design.size:
            return np.log(outcomes.mean() / (1 - outcomes.mean())), np.empty(0)
        fitted = LogisticRegression(solver="newton-cholesky").fit(design, outcomes)
        return fitted.intercept_[0], fitted.coef_[0]

    def _output(self) -> str:
        return f"log-odds of {self.classes_.tolist()[1]!r}"


def _slopes(table: Table, scores: Floats, trim: float) -> tuple[list[Slope], list[Floats]]:
    """The linear candidates, with their centred and scaled values."""
    found = []
    for at, column in enumerate(table.schema.columns):
        if column.kind not in ("float", "integer"):
            continue
        numbers = table.column(at)
        present = np.sort(numbers[~np.isnan(numbers)])
        tail = int(trim * len(present))
        # A column of two values is a rule already.
        if np.count_nonzero(np.diff(present[tail : len(present) - tail])) > 1:
            low, high = present[[tail, -1 - tail]].tolist() if tail else (-np.inf, np.inf)
            slope = Slope(column, at, low, high, float(present.clip(low, high).mean()))
            found.append((slope, _RULE_SPREAD * _standardised(slope.values(table))))
    if len(found) > _MOST_SLOPES:
        found = sorted(found, key=lambda own: -abs(own[1] @ scores))[:_MOST_SLOPES]
    return [slope for slope, _ in found], [values for _, values in found]


def _standardised(values: NDArray[Any]) -> Floats:
    scaled = (values - values.min()) / np.ptp(values)
    return np.asarray((scaled - scaled.mean()) / scaled.std())


def _design(bases: Sequence[Rule | Slope], table: Table) -> Floats:
    """The (n, terms) values of rules and linear terms."""
    if len(table) * table.width <= CHUNK_CELLS:
        # Each column is read many times, which is faster where its values lie together.
        table = replace(table, cells=np.asfortranarray(table.matrix()))
    design = np.empty((len(bases), len(table)))
    for values, basis in zip(design, bases, strict=True):
        values[:] = basis.passes(table) if isinstance(basis, Rule) else basis.values(table)
    return design.T
