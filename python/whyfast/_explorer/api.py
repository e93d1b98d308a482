"""`explore`: explain many rows beforehand, and put the results into one interactive page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from whyfast._base.extras import require
from whyfast._base.typing import Data, Integers
from whyfast._explorer.content import page_content
from whyfast._explorer.counterfactuals import find_counterfactuals
from whyfast._explorer.document import render
from whyfast._explorer.sample import Sample
from whyfast._models.named_options import without_named
from whyfast._models.task import model_name
from whyfast._pages.wording import Wording
from whyfast._results.attribution import Attribution
from whyfast._results.page import HtmlPage
from whyfast._tables import Columns, Groups


@dataclass(frozen=True, eq=False)
class Explorer(HtmlPage):
    """An interactive page on a model. `save(path)` writes it, and a notebook shows it in a frame.

    Attributes:
        title: Its heading.
        html: The whole page.
        rows: The positions in X of the rows that it holds, ascending.
        attribution: Their SHAP values.
    """

    rows: Integers = field(repr=False)
    attribution: Attribution = field(repr=False)

    _sandbox: ClassVar[str] = "allow-scripts"


def explore(
    model: Any,
    X: Data,
    y: Any = None,
    *,
    ids: Any = None,
    segments: Any = None,
    background: Data = None,
    groups: Groups | None = None,
    output: str | None = None,
    target: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    desired: Any = None,
    fixed: Columns = (),
    constraints: Mapping[str, Any] | None = None,
    names: Mapping[str, str] | None = None,
    class_names: Any = None,
    title: str | None = None,
    max_rows: int | None = None,
    budget: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Explorer:
    """Build an interactive HTML page to explore a model by segment and by row.

    The page needs no server and no network. It holds the rows' values, SHAP values, ICE curves and
    counterfactuals, but not the model.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to explore; preferably ones that the model was not fitted on.
        y: Their true outcomes, (n,), or that column's name. With them, the page shows performance.
        ids: What to find a row by: a column of X that is no feature, or a value for each row. By
            default, a pandas index or the position.
        segments: More columns to filter by: the names of columns of X that are no features, or a
            table or a dict with n rows. The page holds no other column that the model ignores.
        background: The rows that replace absent features; all of them are used. By default a
            sample of X, or path-dependent TreeSHAP for a tree model.
        groups: A name for each set of columns that acts as one feature.
        output: What the SHAP values add up to: "raw", "probability" or "prediction". By default,
            the output on which the model is additive.
        target: The one class or output to explain. By default, the second of two classes, or a
            choice among up to ten.
        sample_weight: A weight for each row of X, in every mean and measure.
        offset: What is added to each row's margin, as in `shapley`.
        desired: The class, or `(low, high)` for the output, that counterfactuals aim at. By
            default, the runner-up class, or the other side of the median prediction.
        fixed: The columns or groups that a counterfactual must not change.
        constraints: Further arguments of `counterfactuals`, such as `directions` and `ranges`.
        names: A display name for some columns and groups.
        class_names: A display name for each class: a dict, or a list in the model's order.
        title: The page's heading.
        max_rows: The page holds a random sample of at most this many rows. By default 10,000, or
            fewer for a model that must be called and for very many features or classes.
        budget: The model rows for one row's sampled SHAP values. By default 3,000, or 40 for each
            column if that is more.
        seed: The same seed gives the same page.
        threads: The threads of whyfast's own work; all cores by default.
        progress: Whether to show bars. By default, after two seconds in a terminal or notebook.

    Returns:
        The page, with `save(path)` and `html`.
    """
    require("plotly", "plot")
    sample = Sample.draw(
        model,
        X,
        y,
        ids=ids,
        segments=segments,
        groups=groups,
        output=output,
        target=target,
        sample_weight=sample_weight,
        offset=offset,
        max_rows=max_rows,
        options={"seed": seed, "threads": threads, "progress": progress},
    )
    wording = Wording.of(sample.task, [sample.table, *sample.segments], groups, names, class_names)
    counterfactuals = find_counterfactuals(sample, wording, desired, fixed, constraints or {})
    background = without_named(model, background, y, sample_weight, offset=offset)
    attribution = sample.shap_values(background, budget)
    content = page_content(sample, wording, attribution) | {"counterfactuals": counterfactuals}
    title = f"Exploring {model_name(sample.task.model)}" if title is None else str(title)
    return Explorer(title, render(title, content), sample.positions, attribution)
