"""Planted slices are found, noise gives none, and the figures follow from their definitions."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, TweedieRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whyfast as wf


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("abcde"))
    X["age"] = rng.integers(18, 80, rows)
    X["city"] = rng.choice(list("ABCDEFGHIJKL"), rows)
    X["owner"] = rng.random(rows) < 0.4
    X["debt"] = np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows))
    return X, rng


def first_column(X):
    return np.asarray(X["a"])


def noisy(X, rng, weak):
    return X["a"].to_numpy() + rng.normal(size=len(X)) * np.where(weak, 3, 1)


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


PLANTED = {
    "tail": lambda X: X.b > 1.7,
    "band": lambda X: X.age.between(40, 46),
    "pair": lambda X: (X.b > 0.5) & (X.c < -0.4),
    "three": lambda X: (X.age > 50) & X.owner & (X.d > 0),
    "levels": lambda X: X.city.isin(["B", "F", "K"]) & (X.e < 0),
    "all but a level": lambda X: (X.city != "A") & (X.city != "C") & (X.b > 1),
    "missing": lambda X: X.debt.isna(),
    "high or missing": lambda X: ~(X.debt <= 0.8) & X.owner,
}


@pytest.mark.parametrize("name", PLANTED)
@pytest.mark.parametrize("seed", range(3))
def test_a_slice_with_three_times_the_noise_is_found_once(name, seed):
    X, rng = table(6000, seed)
    weak = PLANTED[name](X).to_numpy()
    [found] = wf.weak_slices(first_column, X, noisy(X, rng, weak), seed=seed)
    assert overlap(found.covers(X), weak) >= 0.8


def test_a_rule_has_no_needless_condition_and_round_thresholds():
    X, rng = table(40_000)
    X["copy"] = X.b + rng.normal(size=len(X)) / 20
    y = noisy(X, rng, (X.b > 0.5) & (X.age <= 30))
    assert [s.premise for s in wf.weak_slices(first_column, X, y)] == ["b > 0.5 and age <= 30"]


def test_slices_without_a_marginal_effect_are_found():
    X, rng = table(8000)
    weak = ((X.b > 0) != (X.c > 0)).to_numpy()
    found = wf.weak_slices(first_column, X, noisy(X, rng, weak))
    assert overlap(found.covers(X), weak) > 0.9


@pytest.mark.parametrize("noise", ["normal", "cauchy", "weighted", "rare errors", "common errors"])
def test_pure_noise_gives_no_slice_in_95_percent_of_seeds(noise):
    X, rng = table(800)
    X, alarms = X.drop(columns="city").to_numpy(float), 0
    for seed in range(100):
        y, options = (rng.standard_cauchy if noise == "cauchy" else rng.normal)(size=len(X)), {}
        if noise == "weighted":
            options = {"sample_weight": rng.lognormal(0, 1.5, len(X))}
        elif "errors" in noise:
            y, options = y > (1.8 if noise == "rare errors" else -1), {"metric": "error_rate"}
        alarms += bool(wf.weak_slices(lambda X: np.zeros(len(X)), X, y, seed=seed, **options))
    assert alarms <= 5


def test_the_held_out_loss_covers_the_true_loss():
    covered = []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        X = rng.integers(0, 5, (1500, 3))
        y = rng.normal(size=len(X)) * np.where(X[:, 1] == 4, 3, 1)
        worst = wf.weak_slices(lambda X: np.zeros(len(X)), X, y)[0]
        truth = np.where(X[worst.covers(X), 1] == 4, 9, 1).mean()
        covered.append(abs(worst.held_out_loss - truth) <= 1.96 * worst.standard_error)
    assert 0.9 <= np.mean(covered) < 1


def test_slices_are_sorted_and_none_is_a_near_duplicate():
    X, rng = table(30_000)
    X["twin"] = X.b + rng.normal(size=len(X)) / 10
    y = X.a + rng.normal(size=len(X)) * np.exp(X.b / 3) * (1 + 2 * (X.city == "C") + X.debt.isna())
    found = wf.weak_slices(first_column, X, y)
    assert len(found) >= 3
    assert [s.loss for s in found] == sorted((s.loss for s in found), reverse=True)
    assert max(overlap(a.covers(X), b.covers(X)) for a, b in combinations(found, 2)) <= 0.5
    assert len(wf.weak_slices(first_column, X, y, max_slices=2)) == 2


def test_a_few_huge_losses_do_not_hide_a_slice():
    X, rng = table(6000)
    weak = PLANTED["pair"](X).to_numpy()
    y = noisy(X, rng, weak)
    y[rng.choice(len(y), 12)] += 50
    assert overlap(wf.weak_slices(first_column, X, y, metric="mse").covers(X), weak) > 0.8


def test_figures_are_weighted_means_and_rows_of_no_weight_play_no_part():
    X, rng = table(6000)
    weights = rng.random(len(X)) * (X.city != "A").to_numpy()
    y = noisy(X, rng, X.b > 1) - 2 * (X.b > 1) + 100 * (X.city == "A")
    found = wf.weak_slices(first_column, X, y, sample_weight=weights)
    [worst], errors = found, (X.a - y).to_numpy()
    inside = weights * worst.covers(X)
    held_out = inside * np.isin(np.arange(len(X)), found.held_out)
    assert [c.feature for c in worst.conditions] == ["b"]
    assert worst.rows == worst.covers(X).sum()
    assert_allclose(
        [found.loss, worst.loss, worst.held_out_loss, worst.bias, worst.coverage],
        [
            *(np.average(errors**2, weights=w) for w in (weights, inside, held_out)),
            np.average(errors, weights=inside),
            inside.sum() / weights.sum(),
        ],
    )
    assert_allclose(worst.ratio, worst.loss / found.loss)


def test_limits_on_rules_hold():
    X, rng = table(6000)
    y = noisy(X, rng, PLANTED["pair"](X))

    def used(**options):
        found = wf.weak_slices(first_column, X, y, **options)
        assert all(s.rows >= options.get("min_rows", 30) for s in found)
        return [{c.feature for c in s.conditions} for s in found]

    assert used() == [{"b", "c"}]
    assert used(features=["c", "d"]) == [{"c"}]
    assert {len(names) for names in used(max_conditions=1)} == {1}
    assert {"b", "c"} not in used(groups={"both": ["b", "c"]})
    assert used(min_rows=1500)


def test_rules_may_use_columns_that_the_model_does_not_read():
    X, rng = table(4000)
    y = noisy(X, rng, X.city == "D")
    model = Ridge().fit(X[["a", "b"]], y)
    assert not wf.weak_slices(model, X, y)
    for rows in (X, pl.from_pandas(X)):
        [found] = wf.weak_slices(model, rows, y, features=["b", "city"])
        assert_array_equal(found.covers(rows), X.city == "D")


def pipeline(final):
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city"]), ("passthrough", ["a", "b"])
    )
    return make_pipeline(steps, final)


@pytest.mark.parametrize("kind", ["pipeline", "catboost", "list"])
def test_any_regressor_is_judged_by_its_own_predictions(kind):
    X, rng = table(4000)
    weak = X.city.isin(["B", "F"]).to_numpy()
    y = noisy(X, rng, weak)
    boosted = CatBoostRegressor(20, depth=2, cat_features=["city"], verbose=0, thread_count=1)
    boosted.set_params(allow_writing_files=False)
    members = {"pipeline": [pipeline(Ridge())], "catboost": [boosted]}
    members = members.get(kind, [pipeline(Ridge()), pipeline(Ridge(100))])
    losses = (np.mean([member.fit(X, y).predict(X) for member in members], axis=0) - y) ** 2
    [found] = wf.weak_slices(members if kind == "list" else members[0], X, y)
    assert overlap(found.covers(X), weak) > 0.9
    assert_allclose(found.loss, losses[found.covers(X)].mean(), rtol=1e-6)


@pytest.mark.parametrize("classes", [["no", "yes"], ["x", "y", "z"]])
def test_a_classifiers_metrics_are_those_of_scikit_learn(classes):
    X, rng = table(5000)
    weak, labels = (X.city == "E").to_numpy(), np.array(classes)
    y = labels[np.digitize(X.a, [-0.4, 0.4][: len(classes) - 1])]
    y[weak] = rng.choice(labels, weak.sum())
    model = pipeline(LogisticRegression(C=0.05)).fit(X[~weak], y[~weak])
    p, is_class = model.predict_proba(X), y[:, None] == labels
    expected = {
        None: metrics.log_loss(y, p),
        "brier": ((p - is_class) ** 2).sum(axis=1).mean() / (2 if len(classes) == 2 else 1),
        "error_rate": 1 - model.score(X, y),
    }
    for metric, loss in expected.items():
        for form in (model, lambda X: model.predict_proba(X)):
            found = wf.weak_slices(form, X, y, metric=metric)
            assert_allclose(found.loss, loss)
            assert overlap(found[0].covers(X), weak) > 0.3
            assert weak[found[0].covers(X)].all()
    worst = wf.weak_slices(model, X, y)[0]
    errors = p[:, 1] - is_class[:, 1] if len(classes) == 2 else p.max(1) - (model.predict(X) == y)
    assert_allclose(worst.bias, errors[worst.covers(X)].mean())
    labeller = pipeline(RidgeClassifier()).fit(X, y)
    for form in (labeller, labeller.predict):
        assert_allclose(wf.weak_slices(form, X, y).loss, 1 - labeller.score(X, y))


def test_a_functions_columns_are_numbered_classes_even_if_y_lacks_one():
    X, y = np.zeros((4, 1)), np.array([0, 2, 2, 2])
    found = wf.weak_slices(lambda X: np.tile([0.2, 0.3, 0.5], (len(X), 1)), X, y)
    assert_allclose(found.loss, -np.log([0.2, 0.5, 0.5, 0.5]).mean())


@pytest.mark.parametrize("power", [1, 1.5, 2, 3])
def test_a_regressors_default_is_its_own_deviance(power):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = rng.poisson(np.exp(X[:, 0])) + (power >= 2)
    model = TweedieRegressor(power=power).fit(X, y)
    expected = metrics.mean_tweedie_deviance(y, model.predict(X), power=power)
    assert_allclose(wf.weak_slices(model, X, y).loss, expected)
    absolute = metrics.mean_absolute_error(y, model.predict(X))
    assert_allclose(wf.weak_slices(model, X, y, metric="mae").loss, absolute)


def test_each_row_is_predicted_at_its_offset():
    X, rng = table(6000)
    X, offset = X[["a", "b", "age"]], np.log(rng.uniform(0.5, 8, len(X)))
    model = LGBMRegressor(objective="poisson", n_estimators=10, n_jobs=1, verbose=-1)
    model.fit(X, rng.poisson(np.exp(offset)), init_score=offset)
    y = rng.poisson(np.exp(offset) * np.where(X.age <= 25, 3, 1))
    [found] = wf.weak_slices(model, X, y, offset=offset)
    means, rows = model.predict(X) * np.exp(offset), found.covers(X)
    assert found.premise == "age <= 25"
    assert_allclose(found.loss, metrics.mean_poisson_deviance(y[rows], means[rows]))
    assert found.bias < 0


@pytest.mark.parametrize("scale", [0, 1])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_results_with_and_without_slices_print_draw_and_convert(scale, frame):
    X, rng = table(3000)
    y = X.a + scale * (noisy(X, rng, X.b > 1) - X.a)
    found = wf.weak_slices(first_column, frame(X), y)
    assert len(found) == len(found.to_frame()) == len(found[:5]) == scale
    assert found.covers(frame(X)).any() == scale
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["metric"] == "squared error"
    assert ("No weak slice" in repr(found)) == ("No weak slice" in found._repr_html_()) != scale
    with wf.plot._axes.offscreen():
        ax = found.plot()
        found.plot(kind="table")
    assert [bar.get_width() for bar in ax.patches] == [s.loss for s in found]
    assert [label.get_text() for label in ax.get_yticklabels()] == [s.premise for s in found]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "roc_auc"}, "metric must be one of"),
        ({"metric": "log_loss"}, "metric for classifiers"),
        ({"metric": "gamma_deviance"}, "finite and positive"),
        ({"features": ["z"]}, "features names 'z'"),
        ({"features": []}, "features is empty"),
        ({"holdout": 0}, "holdout"),
        ({"sample_weight": np.eye(50)[0]}, "at least two rows"),
        ({"y": np.zeros(49)}, "y has shape"),
        ({"y": np.full(50, np.nan)}, "NaN"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    X = table(50)[0][["a", "b"]]
    with pytest.raises(wf.InputError, match=message):
        wf.weak_slices(Ridge().fit(X, X.a), X, **{"y": X.a} | options)
