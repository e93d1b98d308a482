"""Anchors for the rows of a table."""

from collections.abc import Sequence
from typing import Any

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.slow_path import expect_model_rows
from whyfast._base.typing import Data
from whyfast._methods.anchors.options import AnchorOptions, PredictionMatcher
from whyfast._methods.offsets import offset_groups
from whyfast._models import adapt, read_inputs
from whyfast._results.anchors import Anchor, Anchors
from whyfast._tables.bins import Bins, bins_by_column, mark_categorical

_PROBED_ROWS = 256


def anchors(
    model: Any,
    X: Data,
    *,
    background: Data,
    precision: float = 0.95,
    confidence: float = 0.95,
    target: Any = None,
    within: float | None = None,
    beam: int = 2,
    max_conditions: int | None = None,
    bins: Bins = None,
    categorical: Sequence[str | int] = (),
    offset: Any = None,
    budget: int = 100_000,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Anchors:
    """Find anchors: for each row, a rule under which the model almost always predicts the same.

    The method is that of Ribeiro, Singh and Guestrin (2018). Each rule's precision is then tested.

    A draw, or perturbed sample, is a background row in which each feature that breaks its condition
    is redrawn from the values that meet it.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to explain.
        background: Rows such as the training data. They give the draws, thresholds and coverage.
        precision: The fraction of draws that must get the same prediction.
        confidence: The minimum probability that a row's lower bound on the precision is true.
        target: A range (low, high) of a regressor's prediction or a probability: the rule then
            keeps whether the output lies below, inside or above. Or a class to anchor instead of
            the row's own.
        within: Instead of a range: how far the output may move from the row's own.
        beam: The beam width: the number of rules that are extended at each step.
        max_conditions: The maximum number of features in a rule.
        bins: Split numeric features only at the edges of so many quantile bins; or, by a mapping,
            give some columns a number or their cuts. By default, cuts are as fine as the rule
            needs.
        categorical: Numeric columns that hold category codes.
        offset: What is added to each row's margin, as in `shapley`. It keeps the row's value.
        budget: The maximum number of model rows for each row's search and test. Most rows need a
            tenth of it.
        seed: The random seed of the draws.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        A rule for each row, with `conditions`, `precision`, `lower_bound`, `coverage`, `certified`
        and `covers(X)`. Where none could be certified, it is the best that was found.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.arange(200).reshape(-1, 2) % 20
        >>> rule = wf.anchors(lambda X: X[:, 0] > 14, X[9:10], background=X)[0]
        >>> rule.premise, rule.certified
        ('x0 > 15', True)
    """
    options = AnchorOptions(precision, confidence, beam, max_conditions, budget, seed)
    matcher = PredictionMatcher(model, target, within)
    table, reference = read_inputs(model, X, background, offset)
    schema, items = table.schema, dict[int, Anchor]()
    columns = mark_categorical([table, reference], categorical)
    cuts = bins_by_column(schema, bins, None)
    with open_job("Anchors", len(table), threads=threads, progress=progress) as job:
        expect_model_rows(len(table) * options.typical_rows)
        adapted = adapt(
            model,
            [table, reference],
            job,
            output=matcher.output,
            label_is_default=target is None,
            only_predicts=True,
        )
        pool = reference.matrix()
        probed = pool[:: -(-len(pool) // _PROBED_ROWS)]
        for positions, held, group in offset_groups(table):
            core = adapted.at_offset(held).core
            sample_outputs = core.predict(probed.copy(), job)
            for chunk, rows in group.chunks():
                matches = matcher.match(adapted, core.predict(rows, job), sample_outputs)
                ranges = [(bounds.low, bounds.high) for _, bounds in matches]
                found = _core.anchors.explain_rows(
                    core, rows, ranges, schema.row_keys(rows), pool, columns, cuts, options, job
                )
                each = zip(positions[chunk].tolist(), matches, found, strict=True)
                for i, (label, _), (conditions, path, bound, draws) in each:
                    fields = options.test_fields(path, bound, draws)
                    items[i] = Anchor.of(schema, conditions, prediction=label, **fields)
    metadata = options.metadata(
        adapted.output, adapted.scale, job.model_rows, adapted.fallback_reason
    )
    return Anchors(
        items=tuple(items[i] for i in range(len(table))),
        index=table.index,
        container=table.origin,
        **metadata,
    )
