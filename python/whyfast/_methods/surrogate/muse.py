"""MUSE: summarises a classifier as a two-level decision set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whyfast._base.job import open_job
from whyfast._base.typing import Booleans, Data
from whyfast._base.validation import check_float, check_int, check_seed
from whyfast._methods.surrogate.muse_result import Decision, DecisionSet, first_matching_rule
from whyfast._models.named_options import split_named
from whyfast._results.rules import Condition
from whyfast._surrogate_data import SurrogateDataset
from whyfast._tables import Schema, find_columns


def muse(
    model: Any,
    X: Data,
    *,
    features: Sequence[str | int] | str | int | None = None,
    max_subspaces: int = 4,
    max_rules: int = 12,
    max_conditions: int = 3,
    precision: float = 0.6,
    sample_weight: Any = None,
    holdout: float = 0.2,
    offset: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> DecisionSet:
    """Fit a MUSE decision set: subspaces of the features of interest, with a few rules in each.

    The method follows Lakkaraju et al. (2019).

    Args:
        model: A fitted classifier, a Pipeline, a booster, or a function that gives classes or a
            score for each class.
        X: The n rows on which to imitate it.
        features: The features of interest, which alone describe subspaces; all by default.
        max_subspaces: The maximum number of subspaces; up to 64.
        max_rules: The maximum number of rules in all; up to 256.
        max_conditions: The maximum number of conditions of a subspace, and of a rule inside one; up
            to 8.
        precision: The minimum fraction of a rule's rows, among the training rows, that have its
            class. A higher one gives purer rules that cover less.
        sample_weight: A weight for each row, (n,), in the search and in precision, coverage and
            fidelity.
        holdout: The fraction of the rows, up to 50,000 of them, that is kept from the search to
            measure fidelity on.
        offset: What is added to each row's margin, as in `shapley`. The result is a function of the
            features alone, so the model is taken at the rows' mean offset.
        seed: The random seed of the holdout split.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        The decision set, with `rules`, `fidelity`, `coverage`, `overlap` and `predict(X)`.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.random.default_rng(0).integers(0, 10, (1000, 3))
        >>> model = lambda X: np.where(X[:, 0] > 4, X[:, 1] > 1, X[:, 2] > 7)
        >>> found = wf.muse(model, X, features=["x0"])
        >>> len(found.rules), found.fidelity, found.coverage
        (4, 1.0, 1.0)
    """
    seed = check_seed(seed)
    limits: dict[str, Any] = {
        "max_subspaces": check_int("max_subspaces", max_subspaces, 1, 64),
        "max_rules": check_int("max_rules", max_rules, 1, 256),
        "max_conditions": check_int("max_conditions", max_conditions, 1, 8),
        "precision": check_float("precision", precision, 0.5, 1),
    }
    X, sample_weight = split_named(model, X, offset, sample_weight=sample_weight)
    with open_job("muse", 2, threads=threads, progress=progress) as job:
        dataset = SurrogateDataset.from_model(
            model,
            X,
            job,
            holdout=holdout,
            seed=seed,
            output="label",
            weights=sample_weight,
            offset=offset,
        )
        dataset.predictions.require_classes("muse")
        schema, classes = dataset.table.schema, dataset.predictions.classes
        core_rules = dataset.to_core(repeated=True).muse(
            job, features=_positions(schema, features), **limits
        )
        metadata = dataset.predictions.metadata(job, seed)
    y_true, train, weights = dataset.y_true(), dataset.train_rows(), dataset.row_weights()
    rules, covers, codes = _rank_rules(dataset, core_rules)
    first = first_matching_rule(covers, len(y_true))
    uncovered = train[first[train] == len(rules)]
    voters = uncovered if weights[uncovered].any() else train
    default = int(np.bincount(y_true[voters], weights[voters]).argmax())
    y_pred = np.array([*codes, default])[first[dataset.held_out]]
    return DecisionSet(
        rules=tuple(rules),
        default=classes[default],
        coverage=float(np.average(first < len(rules), weights=weights)),
        overlap=float(
            np.average(sum(covers, np.zeros(len(y_true), np.uint16)) > 1, weights=weights)
        ),
        **dataset.evaluate(y_pred),
        method="muse",
        **metadata,
    )


def _positions(schema: Schema, features: Any) -> list[int]:
    if features is None:
        return list(range(len(schema.columns)))
    return sorted(set(find_columns(schema, features, "features")))


def _rank_rules(
    dataset: SurrogateDataset, core_rules: Any
) -> tuple[list[Decision], list[Booleans], list[int]]:
    """Return the rules in order, with the rows that each covers and its class index."""
    schema, y_true, train = dataset.table.schema, dataset.y_true(), dataset.train_rows()
    subspaces = [subspace for subspace, *_ in core_rules]
    ranked, weights = [], dataset.row_weights()
    for subspace, inner, both, code in core_rules:
        outer = tuple(Condition.of(schema, c) for c in subspace)
        inner = tuple(Condition.of(schema, c) for c in inner)
        label = dataset.predictions.classes[code]
        rule = Decision.of(schema, both, prediction=label, subspace=outer, inner=inner)
        covered = rule.passes(dataset.table)
        correct, taken = weights * (covered & (y_true == code)), weights * covered
        precision, coverage = correct.sum() / taken.sum(), taken.sum() / weights.sum()
        rule = replace(rule, precision=float(precision), coverage=float(coverage))
        # The order decides between rules, so the held-out rows must not affect it.
        rank = subspaces.index(subspace), -correct[train].sum() / taken[train].sum()
        ranked.append((rank, rule, covered, code))
    ranked.sort(key=lambda entry: entry[0])
    return [e[1] for e in ranked], [e[2] for e in ranked], [e[3] for e in ranked]
