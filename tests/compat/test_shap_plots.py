import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from whyfast.compat import shap

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 4)), columns=["a", "b", "c", "<d>"])
VALUES = X.to_numpy() * [1, 4, 2, 0.1]
VALUES[:, 0] *= X.c > 0
WHOLE = shap.Explanation(VALUES, np.ones(200), X.to_numpy(), feature_names=X.columns)
RANKED = ["b", "c", "a", "<d>"]


def rows():
    return [label.get_text() for label in pyplot.gca().get_yticklabels()]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: shap.summary_plot(VALUES, X, show=False),
        lambda: shap.summary_plot(VALUES, X, plot_type="bar", show=False),
        lambda: shap.summary_plot([VALUES, -VALUES], X, class_names=["no", "yes"], show=False),
        lambda: shap.plots.violin(WHOLE, show=False),
        lambda: shap.plots.beeswarm(WHOLE, color="shap_red", show=False),
        lambda: shap.plots.heatmap(WHOLE, instance_order=WHOLE.sum(1), show=False),
        lambda: shap.plots.bar(WHOLE.cohorts(2).abs.mean(0), show=False),
        lambda: shap.decision_plot(1, VALUES[:30], X[:30], show=False),
    ],
)
def test_features_are_ranked_on_the_current_axes(draw):
    figure = pyplot.figure()
    draw()
    assert pyplot.get_fignums() == [figure.number]
    assert rows() == RANKED


def test_max_display_counts_the_row_that_sums_the_others():
    ax = shap.plots.bar(WHOLE, max_display=3, show=False)
    sizes = np.abs(VALUES).mean(axis=0)
    assert_allclose([bar.get_width() for bar in ax.patches], [sizes[1], sizes[2], sizes[::3].sum()])


def test_clustered_features_stand_together_under_one_number():
    merges = np.array([[1, 3, 0.1, 2], [0, 2, 0.9, 2], [4, 5, 1, 4]])
    shap.plots.bar(WHOLE, clustering=merges, show=False)
    assert rows() == ["b [1]", "<d> [1]", "c", "a"]


def test_a_waterfall_runs_from_the_base_value_to_the_prediction():
    first, *_, last = shap.plots.waterfall(WHOLE[0], show=False).patches
    assert first.get_x() == 1
    assert last.get_x() + last.get_width() == pytest.approx(1 + VALUES[0].sum())


def test_a_dependence_plot_shows_a_features_values_and_finds_its_partner():
    shap.dependence_plot("a", VALUES, X, xmin="percentile(10)", show=False)
    dots = next(artist for artist in pyplot.gca().collections if len(artist.get_offsets()) == 200)
    assert_allclose(np.sort(dots.get_offsets(), axis=0), np.sort([X.a, VALUES[:, 0]]).T)
    assert pyplot.xlim()[0] == np.percentile(X.a, 10)
    assert shap.approximate_interactions("a", VALUES, X)[0] == 2


def test_force_and_text_plots_are_html_in_which_names_stay_text():
    page = io.StringIO()
    shap.save_html(page, shap.force_plot(1, VALUES[0], X.iloc[0], contribution_threshold=0))
    words = shap.Explanation(np.array([1.0, -1]), 0, np.array(["<b>", "fine"]))
    passage = shap.plots.text(words, display=False)
    assert "<svg" in page.getvalue() or "<img" in page.getvalue()
    assert "<d>" not in page.getvalue()
    assert "&lt;b&gt;" in passage


def test_each_image_stands_beside_its_values_for_every_output():
    values, pixels = RNG.normal(size=(2, 5, 5, 3, 2)), RNG.random((2, 5, 5, 3))
    shap.image_plot(shap.Explanation(values, data=pixels, output_names=["cat", "dog"]), show=False)
    axes = pyplot.gcf().axes
    assert [ax.get_title() for ax in axes] == ["", "cat", "dog"] * 2 + [""]
    assert_allclose(axes[5].images[-1].get_array(), values[1, ..., 1].sum(axis=2))


def test_the_partial_dependence_curve_is_the_mean_prediction():
    _, ax = shap.partial_dependence_plot(
        "a", lambda rows: 2 * rows.a + rows.b, X, ice=False, show=False
    )
    x, mean = max(ax.lines, key=lambda line: len(line.get_xdata())).get_data()
    assert_allclose(mean, 2 * x + X.b.mean(), atol=1e-12)


def total(table):
    return np.asarray(table).sum(axis=1)


NEW_FIGURES = {
    "dependence": (lambda: shap.dependence_plot("a", VALUES, X, show=False), 2),
    "scatter": (lambda: shap.plots.scatter(WHOLE[:, 0], WHOLE, show=False), 3),
    "partial dependence": (lambda: shap.partial_dependence_plot(0, total, X, show=False), 2),
    "monitoring": (lambda: shap.monitoring_plot(0, VALUES, X, show=False), 2),
    "groups": (lambda: shap.group_difference_plot(VALUES, X.a > 0, show=False), 1),
}


@pytest.mark.parametrize("name", NEW_FIGURES)
def test_a_plot_opens_a_figure_where_shaps_does(name):
    (draw, n_axes), earlier = NEW_FIGURES[name], pyplot.figure()
    draw()
    assert not earlier.axes
    assert len(pyplot.gcf().axes) == n_axes
    assert pyplot.gca() is pyplot.gcf().axes[0]


@pytest.mark.parametrize("draw", [shap.plots.beeswarm, shap.plots.violin, shap.plots.heatmap])
def test_the_colour_bar_is_the_second_axes_and_all_labels_fit(draw):
    names = ["a rather long name of a feature, in two lines", *"bcd"]
    figure = pyplot.figure()
    draw(shap.Explanation(VALUES, 1.0, X.to_numpy(), feature_names=names), show=False)
    assert [ax.get_label() for ax in figure.axes] == ["", "<colorbar>"]
    drawn = figure.get_tightbbox()
    assert (drawn.min >= 0).all()
    assert (drawn.max <= figure.get_size_inches()).all()


def test_boolean_colours_are_those_of_their_key():
    flags = X.assign(c=X.c > 0)
    shap.dependence_plot("a", VALUES, flags, interaction_index="c", show=False)
    ax, bar = pyplot.gcf().axes
    dots = ax.collections[0]
    assert [label.get_text() for label in bar.get_yticklabels()] == ["False", "True"]
    is_true = dots.get_offsets()[:, 1] != 0
    assert_allclose(dots.get_facecolors(), bar.collections[-1].to_rgba(is_true * 1.0))

    pyplot.figure()
    shap.summary_plot(VALUES, flags, show=False)
    ax, bar = pyplot.gcf().axes
    dots = ax.collections[1]
    assert "True" in bar.get_yticklabels()[1].get_text()
    is_true = dots.get_offsets()[:, 0] > 0
    assert_allclose(dots.get_facecolors(), bar.collections[-1].to_rgba(is_true * 1.0))


def test_the_axis_of_an_interaction_says_so():
    pairs = VALUES[:, :, None] * VALUES[:, None]
    shap.dependence_plot(("a", "b"), pairs, X, show=False)
    assert pyplot.gca().get_ylabel() == "interaction value of\na and b"
    shap.dependence_plot(("a", "a"), pairs, X, show=False)
    assert pyplot.gca().get_ylabel() == "main effect of a"
    whole = shap.Explanation(pairs, np.ones(200), X.to_numpy(), feature_names=X.columns)
    assert shap.plots.scatter(whole[:, 0, 1], show=False).get_ylabel() == "interaction value"
    assert "contribution" in shap.plots.scatter(whole.sum(2)[:, 0], show=False).get_ylabel()


def test_of_longer_display_data_the_first_rows_are_shown():
    part = WHOLE[:50]
    part.display_data = X.to_numpy() + 100
    dots = shap.plots.scatter(part[:, "b"], show=False).collections[0]
    assert_allclose(np.sort(dots.get_offsets()[:, 0]), np.sort(X.b[:50] + 100))


def test_a_force_plot_shows_all_that_raises_and_all_that_lowers():
    values = np.array([-30.0, *[1] * 20, *[-0.5] * 8])
    plot = shap.force_plot(100, values)
    page = plot.html()
    assert re.findall(r">([+−]\d+)</b><br>([^<]+)", page) == [
        ("+20", "20 other features"),
        ("−30", "Feature 0"),
        ("−4", "8 other features"),
    ]
    arrows = np.array(re.findall(r'"M(\d+) 47H(\d+)', page), float)
    assert_allclose(
        np.diff(arrows).ravel() / np.diff(arrows).sum(), [20 / 54, 30 / 54, 4 / 54], atol=0.003
    )
    assert "prediction 86<" in page
    assert plot.data["outValue"] == 86


def test_a_stacked_force_plot_follows_its_keys():
    days = ["03.01.2020", "01.02.2019", "02.01.2020"]
    values = np.array([[3.0, 0], [1, -3], [1, 0]])
    keys = {"ordering_keys": days, "ordering_keys_time_format": "%d.%m.%Y"}
    page = shap.force_plot(0, values, feature_names=["<a>", "b"], **keys).html()
    assert re.findall(r"\d+\.\d+\.\d{4}", page) == [days[1], days[2], days[0]]
    line = ElementTree.fromstring(page.replace("<br>", "")).findall(".//path")[-1].get("d")
    first, second, third = map(float, re.findall(r"V(\d+)", line))
    assert (first - second) / (second - third) == pytest.approx(3 / 2, abs=0.05)
    assert "<a>" not in page


def test_text_labels_the_strongest_tokens_and_ends_its_colours_at_cmax():
    words = shap.Explanation(np.array([1.0, -2]), 0, np.array(["so ", "bad "]))
    page = shap.plots.text(words, 1, 0.01, cmax=8, display=False)
    assert "bad [−2]" in page
    assert "so [" not in page
    assert ">+8<" in page


def test_a_dependence_plot_has_ticks_within_narrow_limits():
    shap.dependence_plot("a", VALUES, X, xmin=0.2, xmax=0.3, show=False)
    ticks = pyplot.gcf().axes[0].get_xticklabels()
    shown = {tick.get_position()[0]: tick.get_text() for tick in ticks}
    shown = {x: float(text) for x, text in shown.items() if 0.2 <= x <= 0.3}
    assert len(shown) >= 3
    assert_allclose(list(shown), list(shown.values()))


def test_a_dependence_plot_leaves_whole_numbers_where_they_are():
    data = np.column_stack([np.arange(60) % 3, np.arange(60)])
    shap.dependence_plot(0, data / 10, data, interaction_index=None, show=False)
    assert set(pyplot.gca().collections[0].get_offsets()[:, 0]) == {0, 1, 2}
