"""Classifiers in which one rule decides each row: OneR, the rule list and the rule set.

They differ in how rules are found. Each orders its rules so that the first match decides, and ends
with a default rule that has no conditions.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.utils import Tags

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_float, check_int
from whyfast._methods.surrogate.muse_result import first_matching_rule
from whyfast._results.result import format_count
from whyfast._results.rules import CoreCondition, Rule, format_prediction
from whyfast._surrogate_data import repeat_by_weight
from whyfast._tables import Table
from whyfast.glassbox._base import GlassBoxClassifier
from whyfast.glassbox._rules.results import OrderedRules
from whyfast.glassbox._rules.training_data import make_dataset

_RuleCounts: TypeAlias = list[tuple[Sequence[CoreCondition], Any]]
"""Rules in order, each with its number of training rows in every class."""


class _RuleClassifier(GlassBoxClassifier):
    _title: str
    _note: str
    threads: int | None

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Find the rules from n rows and their (n,) labels. A weight of 2 counts a row twice."""
        table, codes, weights = self._read_training(X, y, sample_weight)
        if sample_weight is not None:
            rows = repeat_by_weight(weights, table.width)
            table, codes = table.take(rows), codes[rows]
        with open_job(type(self).__name__, 1, threads=self.threads, progress=False) as job:
            rules = self._search(table, codes, job)
        counts = np.array([class_counts for _, class_counts in rules], np.float64)
        totals, classes = counts.sum(axis=1), self.classes_.tolist()
        counts[totals == 0] = np.bincount(codes, minlength=len(classes))
        self.shares_ = counts / counts.sum(axis=1, keepdims=True)
        self.rules_ = tuple(
            Rule.of(
                table.schema,
                conditions,
                prediction=classes[probabilities.argmax()],
                precision=float(probabilities.max()) if total else np.nan,
                coverage=float(total / len(table)),
            )
            for (conditions, _), probabilities, total in zip(
                rules, self.shares_, totals, strict=True
            )
        )
        return self

    def apply(self, X: Data) -> Integers:
        """Return the index in `rules_` of the rule that decides each row, (n,)."""
        table = self._read(X)
        return first_matching_rule([rule.passes(table) for rule in self.rules_[:-1]], len(table))

    def predict_proba(self, X: Data) -> Floats:
        """Predict the class frequencies under the rule that decides each row, (n, classes)."""
        indices = self.apply(X)
        return np.asarray(self.shares_[indices])

    @abstractmethod
    def _search(self, table: Table, codes: Integers, job: _core.Job) -> _RuleCounts:
        """Find the rules, ending with the default rule."""

    def _size(self) -> dict[str, float]:
        conditions = sum(len(rule.conditions) for rule in self.rules_)
        return {"rules": len(self.rules_) - 1, "conditions": conditions}

    def _text(self) -> str:
        *rules, last = self.rules_
        title = f"{self._title}: {format_count(len(rules), 'rule')}; {self._note}"
        otherwise = f"otherwise {format_prediction(last.prediction)}{last.quality()}"
        return "\n  ".join([title, *map(str, rules), otherwise])

    def _plot_data(self) -> OrderedRules:
        return OrderedRules(self._title, self.rules_, self._note)


class OneRuleClassifier(_RuleClassifier):
    """OneR (Holte, 1993): the one feature whose ranges or levels make the fewest errors.

    Args:
        max_rules: The maximum number of ranges, or sets of levels, that a feature is split into.
        min_rows: The minimum number of training rows under a rule.
        threads: The threads to use; all cores by default.

    Attributes:
        feature_: The feature's name; None if no feature beats the majority class.
        errors_: The training error rate of each feature's rules, (p,).
        rules_: The rules, ending with the default rule.
        shares_: The class frequencies under each rule, (rules + 1, classes).
    """

    _title, _note = "Single rule", "one feature decides"

    def __init__(
        self, *, max_rules: int = 5, min_rows: int = 1, threads: int | None = None
    ) -> None:
        self.max_rules = max_rules
        self.min_rows = min_rows
        self.threads = threads

    def __sklearn_tags__(self) -> Tags:
        """One feature cannot be expected to tell all classes apart."""
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _search(self, table: Table, codes: Integers, job: _core.Job) -> _RuleCounts:
        max_rules = check_int("max_rules", self.max_rules, 2, 64)
        min_rows = check_int("min_rows", self.min_rows)
        candidates: list[_RuleCounts] = []
        for i, column in enumerate(table.schema.columns):
            values = np.ascontiguousarray(table.column(i))[:, None]
            nodes, totals = make_dataset(values, [column], codes, len(self.classes_)).cart(
                job, max_depth=max_rules - 1, max_leaves=max_rules, min_leaf=min_rows, merge=True
            )
            candidates.append(
                [
                    (
                        [(i, *condition[1:]) for condition in conditions],
                        np.rint(np.multiply(probabilities, total)),
                    )
                    for (route, _, conditions, probabilities), total in zip(
                        nodes, totals, strict=True
                    )
                    if route is None
                ]
            )
        correct = np.array([sum(counts.max() for _, counts in rules) for rules in candidates])
        best = int(correct.argmax())
        self.errors_ = 1 - correct / len(table)
        if correct[best] == np.bincount(codes).max():
            self.feature_ = None
            return [([], np.bincount(codes, minlength=len(self.classes_)))]
        self.feature_ = table.schema.names[best]
        return [*candidates[best], ([], np.zeros(len(self.classes_)))]


class RuleListClassifier(_RuleClassifier):
    """A decision list, learned by sequential covering.

    Each rule is the purest leaf of a small tree on the rows that earlier rules leave uncovered. The
    list ends early when no further rule improves the Bayesian information criterion (BIC).

    Args:
        max_rules: The maximum number of rules, besides the default rule; up to 256.
        max_conditions: The maximum number of conditions in a rule; up to 8.
        min_rows: The minimum number of training rows that a rule takes.
        threads: The threads to use; all cores by default.

    Attributes:
        rules_: The rules, ending with the default rule. Precision and coverage count the training
            rows that reach a rule and satisfy it.
        shares_: The class frequencies among those rows, (rules + 1, classes).
    """

    _title, _note = "Rule list", "the first that holds decides"

    def __init__(
        self,
        *,
        max_rules: int = 10,
        max_conditions: int = 3,
        min_rows: int = 5,
        threads: int | None = None,
    ) -> None:
        self.max_rules = max_rules
        self.max_conditions = max_conditions
        self.min_rows = min_rows
        self.threads = threads

    def _search(self, table: Table, codes: Integers, job: _core.Job) -> _RuleCounts:
        dataset = make_dataset(table.matrix(), table.schema.columns, codes, len(self.classes_))
        return list(
            dataset.rule_list(
                job,
                max_rules=check_int("max_rules", self.max_rules, 1, 256),
                max_conditions=check_int("max_conditions", self.max_conditions, 1, 8),
                min_rows=check_int("min_rows", self.min_rows),
            )
        )


class RuleSetClassifier(_RuleClassifier):
    """A decision set: independent rules, from a local search that penalises errors and overlap.

    Args:
        max_rules: The maximum number of rules, besides the default rule; up to 256.
        max_conditions: The maximum number of conditions in a rule; up to 8.
        precision: The minimum precision of a rule on the training rows.
        threads: The threads to use; all cores by default.

    Attributes:
        rules_: The rules by decreasing precision, ending with the default rule. Precision and
            coverage count all training rows that satisfy a rule.
        shares_: The class frequencies among those rows, (rules + 1, classes).
    """

    _title, _note = "Rule set", "the most precise that holds decides"

    def __init__(
        self,
        *,
        max_rules: int = 10,
        max_conditions: int = 3,
        precision: float = 0.6,
        threads: int | None = None,
    ) -> None:
        self.max_rules = max_rules
        self.max_conditions = max_conditions
        self.precision = precision
        self.threads = threads

    def _search(self, table: Table, codes: Integers, job: _core.Job) -> _RuleCounts:
        classes = len(self.classes_)
        # This is MUSE's search with all rows in one subspace.
        decisions = make_dataset(table.matrix(), table.schema.columns, codes, classes).muse(
            job,
            features=[0],
            max_subspaces=1,
            max_rules=check_int("max_rules", self.max_rules, 1, 256),
            max_conditions=check_int("max_conditions", self.max_conditions, 1, 8),
            precision=check_float("precision", self.precision, 0.5, 1),
        )
        rules: _RuleCounts = []
        uncovered = np.ones(len(table), np.bool_)
        for conditions in filter(None, (conditions for _, conditions, _, _ in decisions)):
            covered = Rule.of(table.schema, conditions).passes(table)
            rules.append((conditions, np.bincount(codes[covered], minlength=classes)))
            uncovered &= ~covered
        rules.sort(key=lambda rule: -rule[1].max() / rule[1].sum())
        return [*rules, ([], np.bincount(codes[uncovered], minlength=classes))]
