"""Permutation feature importance."""

from functools import lru_cache
from typing import Any, cast

import numpy as np

from whyfast._base.job import open_job
from whyfast._base.typing import Data, Integers
from whyfast._base.validation import check_int
from whyfast._methods.permutation_importance.metrics import read_metrics
from whyfast._methods.permutation_importance.permutations import Permutations, compute_importance
from whyfast._methods.permutation_importance.targets import Targets
from whyfast._methods.row_sample import RowSample
from whyfast._models import read_rows
from whyfast._models.named_options import split_named
from whyfast._results.importance import PermutationImportance
from whyfast._tables import Groups, group_features

_MAX_CACHED_ENTRIES = 2**24
"""The maximum number of cached permutation entries. Others are regenerated when needed."""


def permutation_importance(
    model: Any,
    X: Data,
    y: Any,
    *,
    metric: Any = None,
    repeats: int = 5,
    groups: Groups | None = None,
    sample_weight: Any = None,
    output: str | None = None,
    offset: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> PermutationImportance:
    """Compute permutation feature importance: how much a metric worsens when a feature is shuffled.

    The method is that of Breiman (2001), and of Fisher, Rudin and Dominici (2019).

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The rows, preferably ones that the model was not fitted on.
        y: The targets: numbers or labels, or the name of the column of X that holds them.
        metric: A name such as "r2", "mse", "mae", "accuracy", "f1", "log_loss" or "roc_auc", or
            that of any scikit-learn scorer; a function `(y_true, y_pred)`; a scorer
            `(model, X, y)`; or a list or a mapping of those. By default, accuracy for a classifier,
            "concordance" for a survival model and otherwise R²; a ranker has no default. A higher
            value is always more important, for scores and for losses.
        repeats: The number of shuffles.
        groups: A name for each set of columns that is shuffled together.
        sample_weight: A weight for each row in the metric. The shuffles take no account of it.
        output: What a function `(y_true, y_pred)` gets: by default the label or the prediction,
            or else "probability" or "raw".
        offset: What is added to each row's margin, as in `shapley`. It is never shuffled.
        max_rows: Use a random sample of this many rows. By default, all rows are used.
        seed: The same seed gives the same bits, on any number of threads.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        `values` and `standard_errors` of shape (p,), or (p, m) for m metrics.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.random.default_rng(0).normal(size=(5000, 2))
        >>> wf.permutation_importance(lambda X: X[:, 0], X, X[:, 0]).values.round(1)
        array([2., 0.])
    """
    X, y, sample_weight = split_named(model, X, offset, y=y, sample_weight=sample_weight)
    table = read_rows(model, X, offset=offset)
    sample = RowSample.from_table(table, max_rows=max_rows, seed=seed, sample_weight=sample_weight)
    count, features = len(sample.table), group_features(sample.table.schema, groups)
    targets = Targets.from_y(model, y, sample)
    metrics = read_metrics(metric, targets, output)

    @lru_cache(maxsize=_MAX_CACHED_ENTRIES // count)
    def permutation(repeat: int) -> Integers:
        order = np.arange(count, dtype=np.uint32)
        np.random.default_rng([sample.seed, repeat + 1]).shuffle(order)
        return cast("Integers", order)

    permutations = Permutations(check_int("repeats", repeats, 1, 10**6), permutation, sample.seed)
    with open_job("Permutation importance", 1, threads=threads, progress=progress) as job:
        return compute_importance(targets, sample, features, metrics, permutations, job)
