"""A global surrogate: one decision tree, fitted to a model's own predictions."""

from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.slow_path import expect_model_rows
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_int, check_seed
from whyfast._models.named_options import split_named
from whyfast._results.surrogate_tree import SurrogateTree, build_tree_nodes
from whyfast._surrogate_data import SurrogateDataset

_MAX_DEPTH = 64


def surrogate_tree(
    model: Any,
    X: Data,
    *,
    max_depth: int = 4,
    max_leaves: int | None = None,
    min_leaf: int = 1,
    sample_weight: Any = None,
    holdout: float = 0.2,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    budget: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> SurrogateTree:
    """Fit a global surrogate: a small decision tree that imitates the model, with its fidelity.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows on which to imitate it.
        max_depth: The maximum number of splits on a path; up to 64.
        max_leaves: The maximum number of rules. The splits that gain most are kept.
        min_leaf: The minimum number of rows in a leaf.
        sample_weight: A weight for each row, (n,), in the fit and in precision, coverage and
            fidelity.
        holdout: The fraction of the rows, up to 50,000 of them, that is kept from the fit to
            measure fidelity on.
        output: "label", "probability", "raw" or "prediction". By default, a classifier's label and
            a regressor's prediction.
        target: The class or output to imitate; a class's probability by default.
        offset: What is added to each row's margin, as in `shapley`. The result is a function of the
            features alone, so the model is taken at the rows' mean offset.
        budget: Turns on model extraction (Bastani, Kim and Bastani, 2017): the maximum total number
            of synthetic rows that are drawn inside the nodes and labelled by the model. It helps
            when X is small.
        seed: The random seed of the holdout split and the synthetic rows.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        The tree, with `rules`, `nodes`, `fidelity` and `predict(X)`.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.arange(100).reshape(-1, 1) % 10
        >>> wf.surrogate_tree(lambda X: X[:, 0] > 6, X).rules[1]
        if x0 > 6 then True  (precision 100.0%, coverage 30.0%)
    """
    seed = check_seed(seed)
    limits = {
        "max_depth": check_int("max_depth", max_depth, 1, _MAX_DEPTH),
        "max_leaves": 2**32 if max_leaves is None else check_int("max_leaves", max_leaves, 2),
        "min_leaf": check_int("min_leaf", min_leaf),
        "budget": 0 if budget is None else check_int("budget", budget, 0),
    }
    X, sample_weight = split_named(model, X, offset, sample_weight=sample_weight)
    with open_job("surrogate_tree", 2, threads=threads, progress=progress) as job:
        expect_model_rows(budget or 0)
        dataset = SurrogateDataset.from_model(
            model,
            X,
            job,
            holdout=holdout,
            seed=seed,
            weights=sample_weight,
            output=output,
            target=target,
            offset=offset,
        )
        predictions = dataset.predictions
        core_nodes = dataset.to_core().tree(predictions.model.core, job, seed=seed, **limits)
        metadata = predictions.metadata(job, seed)
        routes = tuple(route for route, *_ in core_nodes)
        leaf_model = _core.surrogate.leaf_index_model(dataset.table.width, routes)
        leaves = leaf_model.predict(predictions.matrix, job)[:, 0].astype(np.intp)
    values = np.array([value for *_, value in core_nodes])
    node_predictions = values.argmax(axis=1) if predictions.class_codes else values
    weights = _weights_by_class(dataset, leaves, len(core_nodes))
    return SurrogateTree(
        nodes=build_tree_nodes(dataset.table.schema, predictions.classes, core_nodes, weights),
        routes=routes,
        **dataset.evaluate(node_predictions[leaves[dataset.held_out]]),
        method="extraction" if budget else "cart",
        **metadata,
    )


def _weights_by_class(dataset: SurrogateDataset, leaves: Integers, nodes: int) -> Floats:
    """Return each leaf's total row weight, by class for a classifier."""
    classes = len(dataset.predictions.class_codes)
    indices = leaves * classes + dataset.y_true() if classes else leaves
    totals = np.bincount(indices, dataset.weights, nodes * max(classes, 1))
    return totals.astype(np.float64).reshape(nodes, -1)
