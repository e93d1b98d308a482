"""Plots and the report.

A plot is timed from the attributions to a PNG in memory, at 100 dots per inch. The report is timed
from the fitted model to the page, with outcomes.
"""

import io
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib import pyplot
from sklearn.linear_model import LinearRegression

import whyfast as wf
from benches import data
from benches.harness import Line, compare, limit_line, measure

matplotlib.use("Agg")


def saved(draw: Callable[[], Any]) -> Callable[[], list[str]]:
    """A call that draws and saves a figure, and gives its features from the top down."""

    def call() -> list[str]:
        ax = draw()
        ax.figure.savefig(io.BytesIO(), format="png", dpi=100)
        names = [label.get_text() for label in ax.get_yticklabels()]
        pyplot.close("all")
        return names if ax.yaxis_inverted() else names[::-1]

    return call


def bench_beeswarm() -> Iterator[Line]:
    import shap

    cells, y = data.array("cells")
    model = LinearRegression().fit(cells[:, :20], y)
    for rows, target in ((1000, None), (100_000, 5)):
        X = data.resampled(cells[:, :20], rows)
        ours = wf.shapley(model, X, background=cells[:, :20])
        theirs = shap.Explanation(ours.values, data=X, feature_names=ours.feature_names)
        yield compare(
            f"Beeswarm, {rows:,} rows × 20 features",
            saved(lambda a=ours: wf.plot.beeswarm(a, max_features=20)),
            {"shap": saved(lambda a=theirs: shap.plots.beeswarm(a, max_display=20, show=False))},
            np.testing.assert_array_equal,
            target,
        )


def bench_report() -> Iterator[Line]:
    model, (X, y) = data.model("xgboost", "diamonds"), data.array("diamonds")
    timing = measure(lambda: wf.report(model, X[:50_000], y[:50_000]))
    work = "Report, XGBoost on 50,000 diamonds"
    yield limit_line(f"{work}: time", 1000 * timing.seconds, 15_000, " ms")
    yield limit_line(f"{work}: size", len(timing.result.html.encode()) / 1000, 5000, " kB")


def bench_force_html() -> Iterator[Line]:
    import shap

    from whyfast.compat import shap as drop_in

    cells, y = data.array("cells")
    X = data.resampled(cells[:, :20], 500)
    found = wf.shapley(LinearRegression().fit(cells[:, :20], y), X, background=X)

    def pages(library: Any, rows: list[Any]) -> Callable[[], list[float]]:
        whole = library.Explanation(
            found.values, found.base_values, X, feature_names=[*found.feature_names]
        )

        def call() -> list[float]:
            plots = [library.plots.force(whole[row]) for row in rows]
            return [plot.data["baseValue"] for plot in plots if plot.html()]

        return call

    for work, rows in ("each of 500 rows", [*range(500)]), ("500 rows stacked", [slice(None)]):
        yield compare(
            f"Drop-in force plot as HTML, {work}",
            pages(drop_in, rows),
            {"shap": pages(shap, rows)},
            np.testing.assert_allclose,
            1,
        )
