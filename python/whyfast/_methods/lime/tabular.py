"""LIME for the rows of a table."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.slow_path import expect_model_rows
from whyfast._base.typing import Data
from whyfast._base.validation import check_choice
from whyfast._methods.lime.options import LimeOptions, Selection, check_output, result_arrays
from whyfast._methods.lime.result import LimeAttribution
from whyfast._methods.offsets import explain_at_offsets
from whyfast._models import PreparedModel, adapt, read_inputs
from whyfast._tables import Table
from whyfast._tables.bins import Bins, bins_by_column, mark_categorical

Sampling = Literal["background", "normal", "around"]

_QUARTILES = 4


def lime(
    model: Any,
    X: Data,
    *,
    background: Data,
    bins: Bins = _QUARTILES,
    categorical: Sequence[str | int] = (),
    sampling: Sampling = "background",
    kernel_width: float | None = None,
    max_features: int | None = None,
    selection: Selection = "forward",
    tree_depth: int | None = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    budget: int = 5000,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> LimeAttribution:
    """Explain rows with LIME: a local linear model on whether neighbours share a row's bins.

    The method is that of Ribeiro, Singh and Guestrin (2016). Neighbours are perturbed samples.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to explain, with p columns.
        background: Rows such as the training data. Neighbours draw each column from them.
        bins: The number of quantile bins for numeric features, or None to fit slopes instead. A
            mapping gives some columns a number, None or their cuts; the others get quartiles.
        categorical: Numeric columns that hold category codes.
        sampling: Where numeric values come from: the values of the "background"; a "normal"
            distribution fitted to each bin or column; or a normal distribution "around" the row.
        kernel_width: The distance at which a neighbour's weight falls to exp(−1/2); 0.75 √p by
            default. Each bin or level that differs adds 1 to the squared distance.
        max_features: The maximum number of features in a row's surrogate model. By default, all.
        selection: How those are chosen: "forward" by their gain in R², the "highest" of a fit on
            all, or by the "lasso".
        tree_depth: Fit a tree of this depth, rather than a ridge regression.
        output: "probability", "raw" or "prediction". By default, the probability or the prediction.
        target: The class or output to explain. By default, all of them.
        offset: What is added to each row's margin, as in `shapley`. It keeps the row's value.
        budget: The number of neighbours for each row. All rows share them, unless `sampling` is
            "around".
        seed: The random seed of the neighbours.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        `values`, `standard_errors` and `conditions` of shape (n, p), and `fidelity` (n,). Numbers
        have a last axis k for several outputs.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.arange(200).reshape(-1, 2) % 20
        >>> a = wf.lime(lambda X: 3.0 * (X[:, 0] > 14), X[9:10], background=X)
        >>> a.conditions[0, 0], a.values[0, 0].round(1).item()
        (x0 > 15, 3.0)
    """
    check_choice("sampling", sampling, get_args(Sampling))
    check_output(output)
    table, reference = read_inputs(model, X, background, offset)
    width = 0.75 * math.sqrt(table.width) if kernel_width is None else kernel_width
    options = LimeOptions(budget, width, max_features, selection, tree_depth, seed)
    columns = mark_categorical([table, reference], categorical)
    column_bins = bins_by_column(table.schema, bins, _QUARTILES)

    def explain(adapted: PreparedModel, table: Table) -> LimeAttribution:
        explainer = _core.lime.TableExplainer(
            adapted.core, reference.matrix(), columns, column_bins, sampling, options, job
        )
        arrays: dict[str, Any] = {}
        for rows, matrix in table.chunks(64 * table.width * adapted.core.outputs):
            flat = explainer.explain(matrix, table.schema.row_keys(matrix), job)
            for name, array in result_arrays(flat, table.width, adapted.core).items():
                if name not in arrays:
                    arrays[name] = np.empty((len(table), *array.shape[1:]), array.dtype)
                arrays[name][rows] = array
        return LimeAttribution(
            cuts=tuple(None if cuts is None else tuple(cuts) for cuts in explainer.cuts()),
            categorical=tuple(column.is_categorical for column in columns),
            **arrays,
            **options.metadata(adapted, table, job.model_rows),
        ).squeezed()

    with open_job("LIME", len(table), threads=threads, progress=progress) as job:
        expect_model_rows(
            options.budget + len(table) * (options.budget if sampling == "around" else 1)
        )
        adapted = adapt(
            model, [table, reference], job, output=output, target=target, only_predicts=True
        )
        return explain_at_offsets(adapted, table, explain)
