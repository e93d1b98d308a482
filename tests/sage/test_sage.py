"""SAGE values equal enumeration from the definition, and their errors hold."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, xlogy
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import whyfast as wf
from tests.oracles.sage import row_values

QUIET = {"n_estimators": 15, "n_jobs": 1, "verbose": -1, "min_child_samples": 5}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.integers(0, 4, rows)})
    X["city"] = pd.Categorical.from_codes(rng.integers(0, 3, rows), list("ABC"))
    X["c"] = X.a / 2 + rng.normal(size=rows)
    return X, score(X) + rng.normal(size=rows) / 2


def score(X):
    return np.asarray(X.a * (1 + (X.city == "B")) + np.sin(2 * X.c) * X.b / 2)


def encoded(final):
    steps = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    return make_pipeline(steps, final)


def squared_errors(y):
    return lambda means: ((means - y) ** 2).reshape(len(y), -1).mean(axis=1)


def log_losses(y):
    return lambda means: -np.log(means[np.arange(len(y)), y].clip(1e-15))


def assert_within_errors(found, expected):
    assert found.method == "sampled"
    # This is a check of hundreds of values. How often the intervals hold has a test of its own.
    assert (np.abs(found.values - expected) <= 4.5 * found.standard_errors + 1e-9).all()
    assert_allclose(found.values.sum(), expected.sum(), rtol=1e-5)


def assert_equals_enumeration(model, predict, losses, X, y, background, **options):
    rows, baselines = row_values(predict, losses, X, background)
    exact = wf.sage(model, X, y, background=background, **options)
    assert_allclose(exact.values, rows.mean(axis=0), atol=1e-6)
    assert_allclose(exact.row_errors, rows.std(axis=0) / np.sqrt(len(X)), atol=1e-6)
    assert_allclose(exact.baseline_loss, baselines.mean(), rtol=1e-6)
    assert not exact.standard_errors.any()
    options |= {"method": "sampled", "tolerance": 0.03}
    assert_within_errors(wf.sage(model, X, y, background=background, **options), exact.values)
    return exact


REGRESSORS = {
    "booster": lambda: LGBMRegressor(**QUIET),
    "forest": lambda: encoded(RandomForestRegressor(5, random_state=0)),
    "linear": lambda: encoded(Ridge()),
    "network": lambda: encoded(MLPRegressor(hidden_layer_sizes=8, tol=0.1, random_state=0)),
}


@pytest.mark.parametrize("kind", [*REGRESSORS, "function", "list"])
def test_a_regressors_values_equal_enumeration(kind):
    (X, y), background = table(40, 1), table(25, 2)[0]
    names = ["booster", "linear"] if kind == "list" else [kind] * (kind in REGRESSORS)
    members = [REGRESSORS[name]().fit(*table(300, 0)) for name in names]

    def predict(X):
        return np.mean([member.predict(X) for member in members], 0) if members else score(X)

    model = {"function": score, "list": members}.get(kind) or members[0]
    found = assert_equals_enumeration(model, predict, squared_errors(y), X, y, background)
    assert found.method == ("linear" if kind == "linear" else "exact")
    assert_allclose(found.loss, np.mean((predict(X) - y) ** 2), rtol=1e-6)


@pytest.mark.parametrize("kind", ["linear", "forest"])
def test_several_targets_have_their_mean_squared_error(kind):
    X, y = table(60, 0)
    y = np.column_stack([y, X.c * X.b])
    model = REGRESSORS[kind]().fit(X, y)
    assert_equals_enumeration(model, model.predict, squared_errors(y), X, y, X[:12])


CLASSIFIERS = {
    "booster": lambda: LGBMClassifier(**QUIET),
    "tree": lambda: encoded(DecisionTreeClassifier(random_state=0)),
    "linear": lambda: encoded(LogisticRegression()),
    "catboost": lambda: CatBoostClassifier(
        8, depth=3, cat_features=["city"], verbose=0, thread_count=1, allow_writing_files=False
    ),
}


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("edges", [[0.5], [-1, 1]], ids=["two classes", "three classes"])
def test_a_classifiers_values_equal_enumeration_of_its_mean_probabilities(kind, edges):
    (train, known), (X, y), labels = table(300, 0), table(30, 1), np.array(["x", "y", "z"])
    model, y = (
        CLASSIFIERS[kind]().fit(train, labels[np.digitize(known, edges)]),
        np.digitize(y, edges),
    )
    background = table(40, 2)[0]
    assert_equals_enumeration(model, model.predict_proba, log_losses(y), X, labels[y], background)


@pytest.mark.parametrize("metric", ["mae", "poisson_deviance", "brier", "error_rate"])
def test_each_metric_is_taken_of_the_mean_output(metric):
    X, y = table(40, 1)
    is_class = metric in ("brier", "error_rate")
    y = (y > 0) * 1 if is_class else np.exp(y / 2).round()
    losses = {
        "mae": lambda means: np.abs(means - y),
        "poisson_deviance": lambda means: 2 * (xlogy(y, y / means) - y + means),
        "brier": lambda means: (means - y) ** 2,
        "error_rate": lambda means: ((means > 0.5) != y) * 1.0,
    }[metric]

    def model(X):
        return expit(score(X)) if is_class else np.exp(score(X) / 2)

    assert_equals_enumeration(model, model, losses, X, y, table(35, 2)[0], metric=metric)


def test_a_classifier_without_probabilities_has_the_error_rate_of_its_mean_score():
    X, y = table(60, 0)
    model = encoded(RidgeClassifier()).fit(X, y := y > 0)
    errors = lambda means: ((means > 0) != y) * 1.0  # noqa: E731
    found = assert_equals_enumeration(model, model.decision_function, errors, X, y, X[:20])
    assert found.metric == "error rate"


@pytest.mark.parametrize("kind", ["linear", "booster"])
def test_weights_and_groups_follow_the_definition(kind):
    (X, y), background, rng = table(50, 1), table(30, 2)[0], np.random.default_rng(0)
    model = REGRESSORS[kind]().fit(*table(300, 0))
    weights, others = (rng.exponential(size=n) ** 2 * (np.arange(n) % 5 > 0) for n in (50, 30))
    players = [["a", "c"], ["b"], ["city"]]
    rows = row_values(model.predict, squared_errors(y), X, background, others, players)[0]
    expected, options = np.average(rows, 0, weights), {"groups": {"ac": ["a", "c"]}}
    options |= {"sample_weight": weights, "background": background, "background_weights": others}
    found = wf.sage(model, X, y, **options)
    assert found.feature_names == ["ac", "b", "city"]
    assert_allclose(found.values, expected, atol=1e-9)
    assert_allclose(found.row_errors**2, (weights / weights.sum()) ** 2 @ (rows - expected) ** 2)
    assert_within_errors(wf.sage(model, X, y, method="sampled", **options), expected)
    itself = {"background": X, "background_weights": weights}
    first, second = (wf.sage(model, X, y, sample_weight=weights, **each) for each in ({}, itself))
    assert_array_equal(first.values, second.values)


@pytest.mark.parametrize("objective", ["poisson", "binary"])
def test_each_row_keeps_its_offset_in_all_coalitions(objective):
    (X, y), rng = table(60, 0), np.random.default_rng(0)
    offset = rng.normal(size=len(X)) / 2
    if objective == "poisson":
        model, y, link = (
            LGBMRegressor(objective=objective, **QUIET),
            rng.poisson(np.exp(y / 2)),
            np.exp,
        )
        losses = lambda means: 2 * (xlogy(y, y / means) - y + means)  # noqa: E731
    else:
        model, y, link = LGBMClassifier(**QUIET), (y > 0) * 1, expit
        losses = lambda means: -np.log(np.where(y, means, 1 - means))  # noqa: E731
    model.fit(X, y, init_score=offset)

    def predict(mixes):
        return link(model.predict(mixes, raw_score=True) + np.repeat(offset, 20))

    assert_equals_enumeration(model, predict, losses, X, y, X[:20], offset=offset)


def margins(X):
    return X[:, 0] + X[:, 1] * X[:, 2] * (X[:, 0] > 0) + np.abs(X[:, 3]) / 2


@cache
def problem(kind):
    """A function, rows, targets and a background, with their exact values."""
    rng = np.random.default_rng(0)
    X, background = rng.normal(size=(150, 4)), rng.normal(size=(3000 if kind == "rare" else 60, 4))
    if kind == "squared":
        model, y = margins, margins(X) + rng.standard_t(3, size=len(X))
    else:
        model = lambda X: expit(3 * margins(X) - (8 if kind == "rare" else 1))  # noqa: E731
        y = (rng.random(len(X)) < model(X)) * 1
    return model, X, y, background, wf.sage(model, X, y, background=background, method="exact")


@pytest.mark.parametrize("kind", ["squared", "log", "rare"])
def test_sampled_values_have_no_bias_and_their_errors_hold(kind):
    model, X, y, background, exact = problem(kind)
    options = {"background": background, "method": "sampled", "tolerance": 0.04}
    found = [wf.sage(model, X, y, seed=seed, **options) for seed in range(30)]
    misses = np.array([each.values - exact.values for each in found])
    scores = misses / [each.standard_errors for each in found]
    assert all(each.converged for each in found)
    assert np.mean(np.abs(scores) < 1.96) >= 0.9
    assert np.sqrt(np.mean(scores**2)) > 0.5
    assert (np.abs(misses.mean(axis=0)) < 4 * misses.std(axis=0) / np.sqrt(len(found))).all()
    ratios = np.mean([each.row_errors for each in found], axis=0) / exact.row_errors
    assert ((ratios > 0.9) & (ratios < 2)).all()


@pytest.mark.parametrize("kind", ["squared", "log"])
def test_the_work_grows_neither_with_the_background_nor_with_the_rows(kind):
    model, rng = problem(kind)[0], np.random.default_rng(1)

    def mixed_rows(rows, references):
        X, background = rng.normal(size=(rows, 4)), rng.normal(size=(references, 4))
        y = model(X) + rng.normal(size=rows) if kind == "squared" else rng.random(rows) < model(X)
        found = wf.sage(model, X, y, background=background, tolerance=0.02)
        assert found.converged
        return found.model_rows - rows - references

    assert mixed_rows(100_000, 100_000) < 2 * mixed_rows(10_000, 500)


def test_the_tolerance_and_the_budget_hold():
    model, X, y, background, exact = problem("log")
    options = {"background": background, "method": "sampled"}
    close = wf.sage(model, X, y, tolerance=0.015, **options)
    assert close.converged
    assert np.linalg.norm(close.standard_errors) <= 0.015 * np.linalg.norm(close.values)
    assert_within_errors(close, exact.values)
    cut = wf.sage(model, X, y, tolerance=0, budget=50_000, **options)
    assert 20_000 < cut.model_rows <= 50_000
    assert not cut.converged
    assert "not converged" in repr(cut)
    assert_within_errors(cut, exact.values)


def test_by_default_a_useless_model_is_sampled_no_finer_than_its_rows_can_tell():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 4)), rng.random(200) < 0.5
    model, options = lambda X: expit(margins(X) / 10), {"background": X[:50], "method": "sampled"}
    found, fine = (wf.sage(model, X, y, tolerance=each, **options) for each in (None, 0.01))
    assert found.converged
    assert np.linalg.norm(found.standard_errors) <= 0.1 * np.linalg.norm(found.row_errors)
    assert found.model_rows < fine.model_rows / 2
    assert_within_errors(found, wf.sage(model, X, y, background=X[:50], method="exact").values)


def test_values_are_enumerated_where_sampling_would_cost_more():
    model, X, y, _, _ = problem("log")
    options = {"background": np.random.default_rng(1).normal(size=(400, 4))}
    exact = wf.sage(model, X, y, method="exact", **options)
    assert wf.sage(model, X, y, tolerance=0.1, **options).method == "sampled"
    assert wf.sage(model, X, y, tolerance=0, budget=500_000, **options).method == "sampled"
    found = wf.sage(model, X, y, tolerance=0.002, **options)
    assert (found.method, found.converged) == ("exact", True)
    assert_array_equal(found.values, exact.values)
    assert found.model_rows < 1.2 * exact.model_rows


def test_an_error_of_zero_is_claimed_only_for_a_feature_that_is_proved_unused():
    X = np.random.default_rng(0).normal(size=(500, 5))
    X[:, 4], y = 0, margins(X)
    model = LGBMRegressor(**QUIET).fit(X, y)
    X[:, 4] = y
    read, called = (wf.sage(m, X, y) for m in (model.booster_, lambda X: model.booster_.predict(X)))
    assert read.values[4] == read.standard_errors[4] == called.values[4] == 0
    assert called.standard_errors[4] > 0
    constant = wf.sage(lambda X: np.zeros(len(X)), X, y)
    assert np.isnan(constant.standard_errors).all()


def test_an_effect_too_rare_to_be_drawn_is_within_the_errors():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    X[:, 2] = np.arange(len(X)) < 3
    y = X[:, 0] + X[:, 1] + 60 * X[:, 2]
    found = wf.sage(lambda X: X @ [1, 1, 60], X, y)
    assert_within_errors(found, wf.sage(Ridge(1e-9).fit(X, y), X, y).values)


def test_a_wide_table_gives_the_closed_form():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 70)).round()
    y = X @ rng.normal(size=70) ** 3 + rng.normal(size=300)
    model = Ridge().fit(X, y)
    for form in (model, lambda X: X @ model.coef_ + model.intercept_):
        found = wf.sage(form, X, y, method="sampled", tolerance=0.05)
        assert_within_errors(found, wf.sage(model, X, y).values)


def test_one_feature_gets_the_whole_decrease():
    X, y = table(50, 0)
    found = wf.sage(score, X, y, groups={"all": list(X)}, method="sampled")
    assert_allclose(found.values, [np.mean((y - score(X).mean()) ** 2 - (y - score(X)) ** 2)])


@pytest.mark.parametrize("kind", ["linear", "booster"])
def test_the_row_errors_of_one_row_are_unknown(kind):
    X, y = table(50, 0)
    found = wf.sage(REGRESSORS[kind]().fit(X, y), X[:1], y[:1], background=X)
    assert np.isfinite(found.values).all()
    assert np.isnan(found.row_errors).all()
    with wf.plot._axes.offscreen():
        assert len(found.plot().patches) == 4


def test_features_are_selected_by_name_or_position():
    found = wf.sage(score, *table(50, 0), method="sampled")
    some, frame = found[["c", "a"]], found.to_frame().set_index("feature")
    assert some.feature_names == ["c", "a"]
    assert some.to_frame().set_index("feature").sort_index().equals(frame.loc[["a", "c"]])
    assert_array_equal(found["b"].values, found[1:2].values)


def test_a_function_of_whole_numbers_is_asked_for_its_metric():
    X = np.array([[0.0, 0], [0, 2], [2, 0], [2, 2]])
    with pytest.raises(wf.InputError, match='metric="mse"'):
        wf.sage(lambda X: X @ [3, 1], X, X @ [3, 1])


def test_a_result_prints_draws_and_converts():
    found = wf.sage(score, *table(50, 0), method="sampled")
    frame = found.to_frame()
    assert list(frame) == ["feature", "importance", "standard_error", "row_error"]
    assert list(frame.importance) == sorted(found.values, reverse=True)
    assert json.loads(json.dumps(found.to_dict()))["baseline_loss"] == found.baseline_loss
    assert repr(found).startswith("SAGE values of 4 features: squared error from")
    with wf.plot._axes.offscreen():
        ax = found.plot()
    assert [bar.get_width() for bar in ax.patches] == list(frame.importance)
    lengths = [np.ptp(line[:, 0]) for line in ax.collections[0].get_segments()]
    assert_allclose(lengths, 2 * 1.96 * np.hypot(frame.standard_error, frame.row_error), rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"metric": "roc_auc"}, wf.InputError, "metric must be one of"),
        ({"metric": "log_loss"}, wf.InputError, "probabilities|classes"),
        ({"method": "kernel"}, wf.InputError, "method must be one of"),
        ({"tolerance": -1}, wf.InputError, "tolerance"),
        ({"budget": 10}, wf.InputError, "budget must be at least"),
        ({"method": "exact", "budget": 10}, wf.CostError, "Exact values of 4 features"),
        ({"background_weights": np.ones(50)}, wf.InputError, "needs a background"),
        ({"background": table(0, 0)[0]}, wf.InputError, "background has no rows"),
        ({"y": np.zeros(49)}, wf.InputError, "y has shape"),
        ({"y": np.zeros((50, 2))}, wf.InputError, "y "),
        ({"y": np.full(50, np.nan)}, wf.InputError, "NaN"),
    ],
)
def test_bad_input_names_its_cause(options, error, message):
    X, y = table(50, 0)
    with pytest.raises(error, match=message):
        wf.sage(score, X, **{"y": y} | options)
