from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBRegressor

import whyfast as wf

LIGHT = {"n_estimators": 15, "num_leaves": 8, "n_jobs": 1, "verbose": -1}


def month(rows, seed, moved=0.0):
    X = np.random.default_rng(seed).normal([moved, 0, 0], size=(rows, 3))
    return pd.DataFrame(X, columns=["a", "b", "c"])


def score(X):
    X = np.asarray(X)
    return X[:, 0] + X[:, 1] + X[:, 0] * X[:, 1] * np.tanh(X[:, 2] + 1)


def by_definition(predict, X, reference, weights=None, reference_weights=None):
    """The mean over all pairs of rows and all orders of switching the columns."""
    X, reference = np.asarray(X, float), np.asarray(reference, float)
    ends, starts = np.repeat(X, len(reference), axis=0), np.tile(reference, (len(X), 1))
    pair_weights = None if weights is None else np.outer(weights, reference_weights).ravel()
    orders, values = list(permutations(range(X.shape[1]))), np.zeros(X.shape[1])
    for order in orders:
        rows = starts.copy()
        for j in order:
            before = predict(rows)
            rows[:, j] = ends[:, j]
            values[j] += np.average(predict(rows) - before, weights=pair_weights) / len(orders)
    return values


TRAIN = month(600, 0)
BOOSTER = LGBMRegressor(**LIGHT).fit(TRAIN, score(TRAIN))


@pytest.mark.parametrize(
    ("model", "method"),
    [(BOOSTER, "tree"), (LinearRegression().fit(TRAIN, score(TRAIN)), "linear"), (score, "exact")],
)
def test_exact_values_are_the_weighted_mean_over_all_pairs(model, method, monkeypatch):
    monkeypatch.setattr("whyfast._methods.shift.game.CHUNK_CELLS", 40)
    X, reference, rng = month(30, 1, 0.5), month(20, 2), np.random.default_rng(0)
    weights = rng.integers(0, 4, 30), rng.random(20)
    result = wf.shift(
        model, X, reference=reference, sample_weight=weights[0], reference_weight=weights[1]
    )

    def predict(rows):
        return getattr(model, "predict", model)(pd.DataFrame(rows, columns=X.columns))

    assert result.method == method
    assert_allclose(result.values, by_definition(predict, X, reference, *weights), atol=1e-9)
    assert result.mean == pytest.approx(np.average(predict(X), weights=weights[0]))
    assert result.values.sum() == pytest.approx(result.gap)


@pytest.mark.parametrize("sizes", [(40, 40), (60, 7), (1, 30)])
def test_sampled_values_sum_exactly_and_approach_the_definition(sizes):
    X, reference, rng = month(sizes[0], 1, 1.0), month(sizes[1], 2), np.random.default_rng(0)
    weights = rng.random(sizes[0]), rng.random(sizes[1])
    options = {"sample_weight": weights[0], "reference_weight": weights[1], "method": "sampled"}
    gap = np.average(score(X), weights=weights[0]) - np.average(
        score(reference), weights=weights[1]
    )
    once = wf.shift(score, X, reference=reference, rounds=1, **options)
    assert once.values.sum() == pytest.approx(gap, abs=1e-12)
    often = wf.shift(score, X.to_numpy(), reference=reference.to_numpy(), rounds=500, **options)
    assert_allclose(often.values, by_definition(score, X, reference, *weights), atol=0.02)


@pytest.mark.parametrize("model", [BOOSTER, score], ids=["tree", "function"])
def test_a_shift_in_one_column_is_credited_to_it(model):
    result = wf.shift(model, month(5000, 1, moved=0.5), reference=month(4000, 2))
    assert result.values[0] == pytest.approx(result.gap, abs=0.06)
    assert (np.abs(result.values) > 3 * result.standard_errors).tolist() == [True, False, False]
    assert [own[0].psi > 0.1 for own in result.distributions] == [True, False, False]


@pytest.mark.parametrize(("method", "rounds"), [("exact", None), ("sampled", 1), ("sampled", 8)])
def test_standard_errors_match_the_spread_over_new_rows(method, rounds):
    def run(seed):
        X, reference = month(60, 2 * seed, 0.5).to_numpy(), month(40, 2 * seed + 1).to_numpy()
        found = wf.shift(score, X, reference=reference, method=method, rounds=rounds, seed=seed)
        return [*found.values, found.gap], [*found.standard_errors, found.gap_error]

    values, errors = np.swapaxes([run(seed) for seed in range(120)], 0, 1)
    ratios = np.sqrt((errors**2).mean(axis=0)) / values.std(axis=0)
    # Column c's values are products with heavy tails, for which so few rows get wider errors.
    assert ((ratios > 0.85) & (ratios < [1.45, 1.45, 1.8, 1.2])).all(), ratios


def test_the_error_of_a_feature_that_only_interacts_is_its_spread_on_more_rows():
    def run(seed):
        X, reference = month(500, 2 * seed, 0.5).to_numpy(), month(400, 2 * seed + 1).to_numpy()
        found = wf.shift(score, X, reference=reference, method="sampled", rounds=2, seed=seed)
        return found.values[2], found.standard_errors[2]

    values, errors = np.transpose([run(seed) for seed in range(200)])
    assert np.sqrt((errors**2).mean()) == pytest.approx(values.std(), rel=0.15)


def test_a_deep_forest_on_large_tables_is_sampled(monkeypatch):
    monkeypatch.setattr("whyfast._methods.shift.game._MAX_TREE_CYCLES", 0)
    rows = np.random.default_rng(0).normal(size=(6000, 25))
    forest = RandomForestRegressor(1, max_features=1, random_state=0).fit(rows, rows[:, 0])
    result = wf.shift(forest, rows + 0.2, reference=rows)
    assert result.method == "sampled"
    gap = forest.predict(rows + 0.2).mean() - forest.predict(rows).mean()
    assert result.values.sum() == pytest.approx(gap)


@pytest.mark.parametrize(
    ("last", "other", "groups", "method"),
    [
        (LGBMRegressor(n_estimators=5, verbose=-1), "b", None, "sampled"),
        (LGBMRegressor(n_estimators=5, verbose=-1), "b", {"both": ["a", "b"]}, "tree"),
        (LinearRegression(), "b", None, "sampled"),
        (LinearRegression(), "flag", None, "linear"),
    ],
)
def test_a_derived_column_is_not_computed_for_every_pair_of_rows(last, other, groups, method):
    counts = []

    def product(X):
        counts.append(len(X))
        return X.assign(product=X.a * X[other])

    X = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["a", "b"])
    X["flag"] = 1.0 * (X.a + X.b > 0)
    model = make_pipeline(FunctionTransformer(product), last).fit(X, X.a * X[other])
    now = X.assign(a=X.a + 0.3)
    result = wf.shift(model, now, reference=X, groups=groups)
    assert (result.method, sum(counts) < len(X) ** 2 / 10) == (method, True)
    assert result.values.sum() == pytest.approx(model.predict(now).mean() - model.predict(X).mean())


def test_groups_and_new_levels_and_missing_values_of_a_pipeline():
    reference = TRAIN.assign(city=np.where(TRAIN.c > 0, "Oslo", "Lima"))
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city"]), ("passthrough", ["a", "b"])
    )
    model = make_pipeline(steps, LGBMClassifier(**LIGHT)).fit(reference, TRAIN.a + TRAIN.c > 0)
    X = reference.assign(
        city=["Pune"] * 300 + ["Oslo"] * 300, b=reference.b.mask(TRAIN.index < 150)
    )
    groups = {"numbers": ["a", "b"]}
    result = wf.shift(model, X, reference=reference, groups=groups)
    expected = wf.shapley(model, X, background=reference, groups=groups)
    assert_allclose(result.values, expected.values.mean(axis=0), atol=1e-9)
    [city] = result["city"].distributions[0]
    assert dict(zip(city.bins, city.shares, strict=True)) == pytest.approx(
        {"Lima": 0, "Oslo": 0.5, "Pune": 0.5}
    )
    assert result["numbers"].most_changed()[0].summary == "missing: 0.0% → 25.0%"
    probability = wf.shift(model, X, reference=reference, output="probability")
    before, after = (model.predict_proba(rows)[:, 1].mean() for rows in (reference, X))
    assert probability.values.sum() == pytest.approx(after - before)


def test_distributions_count_every_row_with_its_weight():
    X = pd.DataFrame({"n": [0, 0, 1, 5], "level": list("abcd"), "blank": np.nan})
    result = wf.shift(lambda X: X.n, X, reference=X[:2], sample_weight=[1, 1, 2, 4])
    [n], [level], [blank] = result.distributions
    assert (n.bins, n.mean, n.reference_mean) == (["≤ 0", "(0, 1]", "> 1"], 2.75, 0)
    assert_allclose([n.shares, n.reference_shares], [[0.25, 0.25, 0.5], [1, 0, 0]])
    assert (level.bins, blank.bins, blank.summary) == (list("abcd"), ["missing"], "unchanged")


def test_each_class_has_its_own_gap():
    model = RandomForestClassifier(3, max_depth=3).fit(TRAIN, np.digitize(TRAIN.a, [-0.5, 0.5]))
    X = month(50, 1, 1.0)
    result = wf.shift(model, X, reference=TRAIN)
    gaps = model.predict_proba(X).mean(axis=0) - model.predict_proba(TRAIN).mean(axis=0)
    assert_allclose(result.values.sum(axis=0), gaps, atol=1e-9)
    assert len(result.to_frame()) == 9
    assert "class" in result.plot().get_xlabel()


def test_two_models_with_other_columns_split_the_gap_and_list_changed_rows():
    X, reference = month(300, 1, 0.5).set_axis(range(7, 307)), month(200, 2)
    old = LogisticRegression().fit(TRAIN[["b", "a"]], score(TRAIN) > 0.5)
    new = RandomForestClassifier(5, max_depth=3).fit(TRAIN[["a", "c"]], score(TRAIN) > 0)

    def probability(model, rows):
        return model.predict_proba(rows[model.feature_names_in_])[:, 1]

    [[a, b], [c, d]] = [[probability(m, t).mean() for t in (X, reference)] for m in (new, old)]
    result = wf.shift(new, X, reference=reference, reference_model=old)
    assert (result.scale, result.feature_names) == ("probability", ["a", "c", "b"])
    assert_allclose([result.mean, result.reference_mean], [a, d])
    assert_allclose([result.data_part, result.values.sum()], (a - b + c - d) / 2)
    assert result.model_part == pytest.approx((a - c + b - d) / 2)
    assert result.to_frame()["contribution"].sum() == pytest.approx(a - d)
    for threshold in (None, 0.3):
        changed = wf.shift(new, X, reference_model=old, threshold=threshold).changed
        before, after = (probability(m, X) > (threshold or 0.5) for m in (old, new))
        assert_array_equal(changed.to_frame().index, X.index[before != after])
        assert_array_equal(changed.after, after[changed.rows])
        assert changed.share == pytest.approx((before != after).mean())


def test_two_models_on_the_same_rows_differ_by_the_model_alone():
    result = wf.shift(BOOSTER, TRAIN, reference_model=score)
    differences = BOOSTER.predict(TRAIN) - score(TRAIN)
    assert not result.values.any()
    assert result.changed is None
    assert result.model_part == pytest.approx(differences.mean())
    assert 1 <= result.gap_error / (differences.std() / 600**0.5) < 1.3


def test_the_loss_has_the_outcomes_as_one_more_player():
    X, reference = month(12, 1, 0.5), month(9, 2)
    y, reference_y = np.arange(12.0) / 6, -np.arange(9.0) / 9
    result = wf.shift(score, X, reference=reference, y=y, reference_y=reference_y)
    expected = by_definition(
        lambda rows: (score(rows) - rows[:, 3]) ** 2, X.assign(y=y), reference.assign(y=reference_y)
    )
    assert_allclose([*result.values, result.other_parts["outcomes"]], expected)


def test_a_broken_column_is_blamed_for_the_loss_and_noisier_outcomes_are_not_blamed_on_columns():
    X, reference = month(8000, 1), month(8000, 2)
    model, noise = LinearRegression().fit(TRAIN, TRAIN.sum(axis=1)), month(8000, 3).a
    options = {"reference": reference, "reference_y": reference.sum(axis=1)}
    broken = wf.shift(model, X.assign(b=X.b + 1), y=X.sum(axis=1), **options)
    assert_allclose([*broken.values, broken.other_parts["outcomes"]], [0, 1, 0, 0], atol=0.1)
    noisy = wf.shift(model, X, y=X.sum(axis=1) + noise, **options)
    assert_allclose([*noisy.values, noisy.other_parts["outcomes"]], [0, 0, 0, 1], atol=0.1)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_gap_is_that_of_its_log_loss(classes):
    def labels(X):
        return np.array(list("xyz"))[np.digitize(X.a + X.b, [0, 1][: classes - 1])]

    new, old = (LGBMClassifier(**LIGHT).fit(rows, labels(rows)) for rows in (TRAIN, TRAIN[:200]))
    X, reference = month(400, 1, 0.5), month(300, 2)
    result = wf.shift(
        new, X, reference=reference, reference_model=old, y=labels(X), reference_y=labels(reference)
    )
    ends = [log_loss(labels(t), m.predict_proba(t)) for m, t in ((new, X), (old, reference))]
    assert_allclose([result.mean, result.reference_mean], ends)
    assert result.to_frame()["contribution"].sum() == pytest.approx(result.gap)


@pytest.mark.parametrize("output", ["raw", "prediction", "loss"])
def test_offsets_have_a_part_of_their_own(output):
    counts = np.random.default_rng(0).poisson(np.exp(TRAIN.a / 2))
    model = XGBRegressor(objective="count:poisson", n_estimators=5, n_jobs=1).fit(TRAIN, counts)
    X, reference = TRAIN.assign(e=1 + TRAIN.b / 9), TRAIN.assign(e=TRAIN.b / 9)
    outcomes = {"y": counts, "reference_y": counts} if output == "loss" else {}
    result = wf.shift(model, X, reference=reference, offset="e", output=output, **outcomes)
    after, before = (
        model.predict(TRAIN, base_margin=t.e, output_margin=output == "raw") for t in (X, reference)
    )
    if output == "loss":
        after, before = (mean_poisson_deviance(counts, each) for each in (after, before))
    assert result.gap == pytest.approx(np.mean(after - before), rel=1e-5)
    assert result.other_parts["offset"] == pytest.approx(result.gap, rel=0.03)
    assert result.to_frame()["contribution"].sum() == pytest.approx(result.gap)


def test_the_plot_has_a_bar_for_each_part_and_one_feature_its_distributions():
    result = wf.shift(BOOSTER, month(80, 1, 1.0), reference=TRAIN, reference_model=score)
    ax = result.plot()
    assert ax.get_yticklabels()[-1].get_text() == "(model)"
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(result.gap)
    [[own]] = result["a"].distributions
    heights = [bar.get_height() for bar in result["a"].plot().patches]
    assert_allclose(heights, [*own.reference_shares, *own.shares])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": None}, "nothing to compare"),
        ({"reference": TRAIN[:0]}, "reference has no rows"),
        ({"reference": TRAIN[["a"]]}, "reference lacks"),
        ({"y": TRAIN.a}, "y and reference_y"),
        ({"y": TRAIN.a, "reference_y": [1]}, "reference_y"),
        ({"output": "loss"}, "needs y"),
        ({"output": "label"}, "output must be"),
        ({"reference_weight": [1]}, "reference_weight has shape"),
        ({"threshold": 0.5}, "reference_model"),
        ({"offset": np.zeros(600)}, "reference_offset"),
        ({"reference_model": LogisticRegression().fit(TRAIN, TRAIN.a > 0)}, "different scales"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wf.InputError, match=message):
        wf.shift(BOOSTER, TRAIN, **{"reference": TRAIN} | options)
