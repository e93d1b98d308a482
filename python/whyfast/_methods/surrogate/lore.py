"""LORE: local rule-based explanations, with counterfactual rules."""

from typing import Any

from whyfast._base.job import open_job
from whyfast._base.slow_path import expect_model_rows
from whyfast._base.typing import Data
from whyfast._base.validation import check_int, check_seed
from whyfast._methods.offsets import offset_groups
from whyfast._methods.surrogate.lore_result import CounterfactualRule, LocalRule, LocalRules
from whyfast._models import read_inputs
from whyfast._results.rules import Condition
from whyfast._surrogate_data import Predictions, SurrogateDataset
from whyfast._tables import Schema


def lore(
    model: Any,
    X: Data,
    *,
    background: Data,
    budget: int = 5000,
    population: int | None = None,
    max_depth: int = 8,
    counterfactuals: int = 3,
    offset: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> LocalRules:
    """Explain rows with LORE: a decision rule for each row's class, and counterfactual rules.

    A genetic algorithm generates neighbours on both sides of the decision boundary, and the rules
    come from a tree fitted to them (Guidotti et al., 2018).

    Args:
        model: A fitted classifier, a Pipeline, a booster, or a function that gives classes or a
            score for each class.
        X: The n rows to explain.
        background: The rows whose values the neighbours take, and on which coverage is counted.
        budget: The maximum number of model rows for each explained row, at least 100. The
            background is labelled once besides.
        population: The size of a generation; a tenth of `budget` by default.
        max_depth: The maximum number of splits on a path of the tree, and so conditions in a rule.
        counterfactuals: The maximum number of counterfactual rules for each row.
        offset: What is added to each row's margin, as in `shapley`. It keeps the row's value.
        seed: The same seed gives the same rules, on any number of threads.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        A rule for each row, which the row meets and which gives the model's class for it, with its
        `precision`, `coverage`, `fidelity` and `counterfactuals`.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> train = np.random.default_rng(0).integers(0, 10, (200, 3))
        >>> rule = wf.lore(lambda X: X[:, 1] > 6, [[2, 3, 4]], background=train)[0]
        >>> rule.premise, rule.counterfactuals[0].example
        ('x1 <= 6', {'x1': 7})
    """
    budget = check_int("budget", budget, 100)
    settings = {
        "budget": budget,
        "population": budget // 10
        if population is None
        else check_int("population", population, 4),
        "max_depth": check_int("max_depth", max_depth, 1, 64),
        "counterfactuals": check_int("counterfactuals", counterfactuals, 0),
        "seed": check_seed(seed),
    }
    table, reference = read_inputs(model, X, background, offset)
    schema = table.schema
    rules: dict[int, LocalRule] = {}
    with open_job("lore", len(table) + 1, threads=threads, progress=progress) as job:
        expect_model_rows(len(table) * budget // 2)
        for positions, held, rows in offset_groups(table):
            predictions = Predictions.from_model(
                model, reference, job, output="label", other_tables=[rows], offset=held
            )
            predictions.require_classes("lore")
            search = SurrogateDataset(reference, predictions).to_core()
            for chunk, matrix in rows.chunks():
                results = search.lore(
                    predictions.model.core, matrix, schema.row_keys(matrix), job, **settings
                )
                found = (_local_rule(schema, predictions, *result) for result in results)
                rules.update(zip(positions[chunk].tolist(), found, strict=True))
        metadata = predictions.metadata(job, settings["seed"])
    return LocalRules(
        rules=tuple(rules[i] for i in range(len(table))), table=table, method="lore", **metadata
    )


def _local_rule(
    schema: Schema, predictions: Predictions, factual: Any, fidelity: float, alternatives: Any
) -> LocalRule:
    def fields(rule: Any) -> dict[str, Any]:
        names = ("conditions", "prediction", "precision", "coverage")
        return dict(zip(names, rule, strict=True), prediction=predictions.label(rule[1]))

    counterfactuals = []
    for rule, changes, companions in alternatives:
        values = {Condition.of(schema, condition): value for condition, value in changes}
        example = {c.feature: c.column.label(value) for c, value in values.items()}
        example |= {schema.names[j]: schema.columns[j].label(value) for j, value in companions}
        counterfactuals.append(
            CounterfactualRule.of(schema, **fields(rule), changes=tuple(values), example=example)
        )
    return LocalRule.of(
        schema, **fields(factual), fidelity=fidelity, counterfactuals=tuple(counterfactuals)
    )
