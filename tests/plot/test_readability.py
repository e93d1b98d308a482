import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import whyfast as wf
from tests.plot.axes_contents import all_text, find_artists, rows
from whyfast._results.rules import Condition
from whyfast._tables import Column
from whyfast.plot._format import wrap_label

RNG = np.random.default_rng(0)
EFFECTS = pd.Series(RNG.normal(size=50), [f"s{i:02}" for i in range(50)])
X = pd.DataFrame(
    {
        "state": pd.Categorical(RNG.choice(EFFECTS.index, 1000)),
        "year": RNG.integers(1980, 1990, 1000),
        "income": np.exp(2 * RNG.normal(size=1000)),
    }
)


def by_state(table):
    return EFFECTS[table.state].to_numpy()


def ticks(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def heights_by_label(ax, line):
    return {ticks(ax)[round(x)]: y for x, y in zip(*line.get_data(), strict=True)}


@pytest.fixture(scope="module")
def values():
    y = by_state(X) + np.log(X.income) + X.year
    return wf.shapley(lightgbm.LGBMRegressor(n_estimators=10, verbose=-1).fit(X, y), X)


def test_many_levels_are_all_labelled_and_sorted_by_effect():
    ax = wf.partial_dependence(by_state, X, features=["state"]).plot()
    assert ticks(ax) == [*EFFECTS.sort_values().index]
    assert heights_by_label(ax, ax.lines[0]) == pytest.approx(EFFECTS.to_dict())


def test_a_small_panel_keeps_the_most_common_levels_and_says_so():
    ax, _ = wf.partial_dependence(by_state, X, features=["state", "year"]).plot()
    counts = X.state.value_counts()
    assert counts[ticks(ax)].min() >= counts.drop(ticks(ax)).max()
    assert f"the {len(ticks(ax))} most common of 50 levels" in all_text(ax.figure)


def test_a_second_curve_puts_each_level_under_its_own_label():
    ax = wf.partial_dependence(by_state, X, features=["state"]).plot(label="old")
    other = X.assign(state=X.state.cat.reorder_categories(EFFECTS.index[::-1]))
    wf.partial_dependence(lambda x: -by_state(x), other, features=["state"]).plot(
        ax=ax, label="new"
    )
    first, second = find_artists(ax, "mean")
    assert heights_by_label(ax, first) == pytest.approx(EFFECTS.to_dict())
    assert heights_by_label(ax, second) == pytest.approx((-EFFECTS).to_dict())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["old", "new"]


def test_a_second_curve_clips_neither_and_has_its_own_colour():
    ax = wf.partial_dependence(lambda x: x.year - 1980.0, X, features=["year"]).plot()
    wf.partial_dependence(lambda x: x.year / 2000, X[X.year < 1985], features=["year"]).plot(ax=ax)
    first, second = find_artists(ax, "mean")
    assert ax.get_ylim()[0] < 0 < 9 < ax.get_ylim()[1]
    assert ax.get_xlim()[1] > 1989
    assert first.get_color() != second.get_color()
    assert len(find_artists(ax, "caption")) == len(ax.get_legend().get_texts()) - 1 == 1


def test_a_long_tail_leaves_most_of_the_axis_to_most_of_the_rows(values):
    ax = wf.plot.scatter(values, "income")
    ends = np.column_stack([X.income.quantile([0.05, 0.95]), [0, 0]])
    assert np.ptp(ax.transData.transform(ends)[:, 0]) > 0.25 * ax.bbox.width
    assert_allclose([float(text.replace(",", "")) for text in ticks(ax)], ax.get_xticks())
    assert np.isin(ax.collections[0].get_offsets()[:, 0], X.income).all()
    assert wf.plot.scatter(values, "income", compress_tails=False).get_xscale() == "linear"


def test_a_year_has_no_separator_or_decimals(values):
    assert "1980 to 1989" in all_text(values.plot())
    assert "1984" in ticks(wf.plot.scatter(values, "year"))


@pytest.mark.parametrize("kind", ["force", "heatmap"])
def test_rows_in_table_order_are_labelled_by_their_dates(kind):
    table = X[["year", "income"]][:6].set_index(pd.date_range("2020", periods=6))
    result = wf.shapley(lambda x: x.income, table, background=table)
    assert ticks(result.plot(kind=kind, row_order="table")) == [
        f"2020-01-0{i}" for i in range(1, 7)
    ]


def test_a_group_is_labelled_by_its_name_alone():
    groups = {"money": ["year", "income"]}
    result = wf.shapley(lambda x: x.income, X[:1], background=X[:9], groups=groups)
    assert rows(result.plot())[0] == "money"


def test_a_force_plot_sums_the_other_features_by_sign():
    weights = np.array([-9.0, 1, 2, -3, -4])
    result = wf.shapley(lambda x: x @ weights, np.ones((1, 5)), background=np.zeros((1, 5)))
    text = all_text(wf.plot.force(result, max_features=1))
    assert "+3 | 2 other features" in text
    assert "−7 | 2 other features" in text


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("months_since_last_credit_inquiry", ["months_since_last_credit_", "inquiry"]),
        ("monthsSinceTheLastCreditInquiryMade", ["monthsSinceTheLastCreditInquiry", "Made"]),
        ("number of open accounts in total = 1.5", ["number of open accounts in", "total = 1.5"]),
    ],
)
def test_names_break_between_words(name, lines):
    assert wrap_label(name).split("\n") == lines


def test_a_range_that_holds_one_integer_is_an_equation():
    assert repr(Condition(Column("day", "integer"), 0, 10, 11)) == "day = 11"
    assert repr(Condition(Column("day", "integer"), 0, 10, 12)) == "10 < day <= 12"
    assert repr(Condition(Column("day", "float"), 0, 10, 11)) == "10 < day <= 11"
