import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import whyfast as wf
from whyfast.errors import InputError, InputTypeError
from whyfast.glassbox import (
    ExplainableBoostingClassifier as Classifier,
    ExplainableBoostingRegressor as Regressor,
)


def customers(rows=3000, seed=0):
    """A raw table, and a margin with a curve, levels, missing values, a step and one pair."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "income": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
            "region": rng.choice(np.array(["north", "south", "west", None], object), rows),
            "owner": rng.random(rows) < 0.4,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D"),
            "noise": rng.normal(size=rows),
        }
    )
    margin = 0.6 * np.sin(X.age / 10) + 0.4 * X.income.fillna(1.5) + 0.5 * (X.region == "west")
    margin += 0.4 * (X.joined > "2021") + 0.5 * np.where(X.owner, 1, -1) * np.sign(X.age - 45.5)
    return X, margin.to_numpy(float), rng


def fit(kind, rows=3000, **options):
    X, margin, rng = customers(rows)
    if kind == "binary":
        return Classifier(**options).fit(X, np.where(rng.random(rows) < expit(margin), "y", "n"))
    if kind == "classes":
        labels = (np.outer(margin, [-1, 0, 1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
        return Classifier(**options).fit(X, labels)
    y = {
        "squared_error": lambda: margin + rng.normal(0, 0.5, rows),
        "poisson": lambda: rng.poisson(np.exp(margin)),
        "gamma": lambda: rng.gamma(3, np.exp(margin) / 3),
        "tweedie": lambda: rng.gamma(2 * rng.poisson(np.exp(margin)), 0.5),
    }[kind]()
    return Regressor(loss=kind, **options).fit(X, y)


KINDS = ["squared_error", "poisson", "gamma", "tweedie", "binary", "classes"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_true_margin_and_its_pair_are_recovered(kind):
    model, (X, margin, _) = fit(kind, 10_000), customers(seed=1)
    if kind == "classes":
        error = model.predict_proba(X) - softmax(np.outer(margin, [-1, 0, 1]), axis=1)
        assert np.abs(error).mean() < 0.03
    else:
        assert np.mean((model.margins(X) - margin) ** 2) < 0.06 * margin.var()
    importance = {term.name: term.importance.sum() for term in model.summary_.terms}
    assert max((name for name in importance if "×" in name), key=importance.get) == "age × owner"
    assert importance["noise"] < 0.15 * importance["income"]


@pytest.mark.parametrize("model", [Classifier(), Regressor(), Regressor(loss="poisson")], ids=repr)
def test_scikit_learns_estimator_checks_pass(model):
    check_estimator(model)


@pytest.mark.parametrize("seed", range(5))
def test_pure_noise_gives_a_nearly_constant_model(seed):
    rng = np.random.default_rng(seed)
    model = Regressor().fit(rng.normal(size=(1000, 12)), rng.normal(size=1000))
    assert model.predict(rng.normal(size=(1000, 12))).var() < 0.03


def test_a_category_of_many_meaningless_levels_gets_no_large_pairs():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(6000, 4)), columns=list("abcd"))
    X["code"] = rng.integers(200, size=len(X)).astype(str)
    y = X.a + rng.normal(size=len(X))
    error = Regressor().fit(X[:3000], y[:3000]).predict(X[3000:]) - X.a[3000:]
    assert np.mean(error**2) < 0.015


def test_a_table_of_few_distinct_rows_gets_its_cell_means():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (8000, 2))
    rates = np.array([[0.1, 0.7], [0.6, 0.2]])
    model = Classifier().fit(X, rng.random(8000) < rates[X[:, 0], X[:, 1]])
    found = model.predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 1]
    assert_allclose(found, rates.ravel(), atol=0.03)


def test_copies_of_rows_do_not_cause_overfitting():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 8)), rng.normal(size=400)
    model = Regressor().fit(np.tile(X, (5, 1)), np.tile(y, 5))
    assert model.predict(X).var() < 0.1


@pytest.mark.parametrize("kind", ["squared_error", "classes"])
def test_the_model_has_the_same_bits_on_any_number_of_threads(kind):
    X = customers(200)[0]
    one, three = (fit(kind, 40_000, threads=n, interactions=1).margins(X) for n in (1, 3))
    assert_array_equal(one, three)


@pytest.mark.parametrize("kind", KINDS)
def test_the_scorecard_and_the_effects_add_up_to_the_margin(kind):
    model, X = fit(kind), customers(40, seed=2)[0]
    X.loc[0, "region"], X.loc[1, "noise"] = "unseen", np.nan
    margins = model.margins(X).reshape(40, -1)
    total = np.tile(model.summary_.intercepts, (40, 1))
    for term in model.summary_.terms:
        holds = [
            np.array([condition.holds(X[condition.feature]) for condition in term.conditions(axis)])
            for axis in range(len(term.bins))
        ]
        assert all((each.sum(axis=0) == 1).all() for each in holds)
        total += term.scores[tuple(each.argmax(axis=0) for each in holds)]
    assert_allclose(total, margins, atol=1e-12)
    effects = model.effects(X).full()
    assert_allclose(effects.predictions, margins, atol=1e-12)
    assert not effects[0, "region"].values.any()
    assert not effects[1, "noise"].values.any()
    frame = model.to_frame()
    assert_allclose(frame.groupby("term")["share"].sum(), 1)
    assert ("factor" in frame) == (kind in ("poisson", "gamma", "tweedie"))


def test_importances_are_mean_absolute_scores_of_the_training_rows():
    model, X = fit("binary"), customers()[0]
    effects = model.effects(X)
    assert_allclose(model.importance().values, np.abs(effects.values).mean(axis=0), atol=1e-9)
    assert_allclose(effects.values.mean(axis=0), 0, atol=1e-9)


def test_bands_cover_most_of_a_smooth_shape():
    covered = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.integers(0, 40, (3000, 2))
        shape = (
            Regressor(interactions=0)
            .fit(X, np.sin(X[:, 0] / 6) + rng.normal(size=3000))
            .summary_[0]
        )
        truth = np.sin(np.arange(40) / 6) - np.sin(X[:, 0] / 6).mean()
        covered += [np.abs(shape.scores[:40, 0] - truth) < 2.365 * shape.standard_errors[:40, 0]]
    assert 0.85 < np.mean(covered) < 0.995


@pytest.mark.parametrize("kind", ["squared_error", "poisson", "binary"])
def test_monotone_features_never_reverse_and_keep_their_trend(kind):
    model, X = fit(kind, monotone={"age": "down", "income": "up", "noise": "up"}), customers(20)[0]
    grids = {"age": np.arange(90, 10, -1), "income": np.linspace(-4, 4, 300)}
    for name, grid in (grids | {"noise": grids["income"]}).items():
        rows = X.loc[X.index.repeat(len(grid))].assign(**{name: np.tile(grid, 20)})
        curves = model.margins(rows).reshape(20, -1)
        assert (np.diff(curves) >= 0).all()
        assert name == "noise" or (curves[:, -1] - curves[:, 0] > 0.4).all()


def test_named_pairs_are_the_only_pairs():
    model = fit("squared_error", interactions=[("owner", "age"), ("age", "owner"), (1, "region")])
    assert model.summary_.names[6:] == ["owner × age", "income × region"]
    assert model.summary_["age", "owner"].importance > 0.4
    assert fit("squared_error", interactions=0).size_["pairs"] == 0


def test_an_offset_and_weights_give_the_same_rates():
    X, margin, rng = customers(10_000)
    exposure = rng.uniform(0.1, 1, len(X)) * np.exp(X.noise.clip(-1, 1))
    counts = rng.poisson(exposure * np.exp(margin))
    held = X.assign(log_exposure=np.log(exposure))
    model = Regressor(loss="poisson").fit(held, counts, offset="log_exposure")
    rates = Regressor(loss="poisson").fit(X, counts / exposure, sample_weight=exposure)
    assert model.n_features_in_ == 6
    assert np.abs(model.margins(X) - margin).mean() < 0.15
    assert np.abs(model.margins(X) - rates.margins(X)).mean() < 0.05
    expected = model.predict(held, offset="log_exposure")
    assert_allclose(expected, exposure * model.predict(X))
    assert expected.sum() == pytest.approx(counts.sum(), rel=0.01)
    result = wf.shapley(
        model, held[:9], background=X[:9], offset="log_exposure", output="prediction"
    )
    assert_allclose(result.predictions, expected[:9])


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("loss", ["squared_error", "gamma", "poisson"])
def test_the_units_of_targets_and_weights_do_not_matter(loss, scale):
    X, margin, rng = customers()
    y = rng.gamma(3, np.exp(margin) / 3)
    plain = Regressor(loss=loss).fit(X, y).predict(X)
    scaled = Regressor(loss=loss).fit(X, y * scale, np.full(len(y), scale)).predict(X)
    assert np.abs(scaled / scale - plain).mean() < 0.02 * plain.std()


def test_separable_classes_and_constant_columns_are_fitted():
    X = pd.DataFrame({"x": np.arange(200.0), "same": 1.0, "empty": np.nan, "word": "a"})
    model = Classifier(interactions=[("x", "same"), ("empty", "word")]).fit(X, X.x > 70)
    assert model.score(X, X.x > 70) > 0.98
    assert_allclose(Regressor().fit(X, np.full(200, 3.0)).predict(X), 3)


def test_a_few_rows_without_events_get_a_moderate_score_and_a_few_with_many_a_high_one():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=8000), "lucky": 0, "risky": 0})
    y = rng.random(8000) < expit(X.x - 3.3)
    X.loc[np.flatnonzero(~y)[:40], "lucky"] = 1
    X.loc[np.flatnonzero(y)[:8], "risky"] = 1
    model = Classifier(interactions=0).fit(X, y)
    rows = pd.DataFrame({"x": 0.0, "lucky": [0, 1, 0], "risky": [0, 0, 1]})
    usual, lucky, risky = model.decision_function(rows)
    # Two events were expected among the lucky rows, and one in seven such groups has none.
    assert lucky - usual > -2
    assert risky - usual > 3


def test_rare_levels_beyond_the_bins_share_a_score():
    rng = np.random.default_rng(0)
    codes = np.where(rng.random(6000) < 0.7, rng.integers(0, 5, 6000), rng.integers(5, 2000, 6000))
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes], "x": rng.normal(size=6000)})
    y = np.minimum(codes, 5) + X.x * (codes == 1)
    model = Regressor().fit(X, y + rng.normal(0, 0.3, 6000))
    assert np.abs(model.predict(X) - y).mean() < 0.1
    assert wf.shapley(model, X[:50], background=X[50:90]).model_rows == 0


@pytest.mark.parametrize("kind", ["squared_error", "tweedie", "binary", "classes"])
def test_shapley_values_are_read_from_the_model_and_equal_enumeration(kind):
    model, X = fit(kind), customers(30, seed=3)[0]
    X.loc[0, "region"], X.loc[1, "noise"] = "unseen", np.nan
    read = wf.shapley(model, X[:6], background=X[6:], output="raw")
    called = wf.shapley(lambda rows: model.margins(rows), X[:6], background=X[6:], method="exact")
    assert (read.method, read.model_rows) == ("tree", 0)
    assert_allclose(read.values, called.values, atol=1e-9)


def test_without_pairs_shapley_values_are_the_scores():
    model, X = fit("binary", interactions=0), customers(30, seed=3)[0]
    assert_allclose(wf.shapley(model, X).values, model.effects(X).values, atol=1e-8)


def test_a_model_behind_a_pipeline_is_read_too():
    X = np.random.default_rng(0).normal(5, 3, size=(800, 3))
    model = make_pipeline(StandardScaler(), Regressor()).fit(X, X[:, 0] * X[:, 1])
    result = wf.shapley(model, X[:20], background=X[20:40])
    assert result.method == "tree"
    assert_allclose(result.predictions, model.predict(X[:20]))


def test_a_model_survives_saving_and_pickling(tmp_path):
    model, X = fit("classes"), customers(30, seed=3)[0]
    model.save(tmp_path / "model.whyfast")
    for copy in wf.load(tmp_path / "model.whyfast"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        assert str(copy) == str(model)


def test_the_plot_draws_each_bins_score_and_every_kind_of_term():
    model = fit("poisson")
    steps = model.plot(terms="age")[0].patches[0].get_data()
    assert_array_equal(steps.edges, [18, *np.arange(18.5, 79), 79])
    assert_array_equal(steps.values, model.summary_["age"].scores[:62, 0])
    pairs = [("age", "owner"), ("region", "joined"), ("income", "noise")]
    axes = fit("classes", interactions=pairs).plot()
    axes[0].figure.canvas.draw()
    assert {ax.get_xlabel() for ax in axes} == set(customers(5)[0])


def test_too_few_rounds_warn():
    with pytest.warns(ConvergenceWarning, match="max_rounds"):
        fit("squared_error", max_rounds=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "huber"}, "loss"),
        ({"loss": "gamma"}, "above 0"),
        ({"loss": "poisson"}, "at least 0"),
        ({"loss": "tweedie", "power": 3}, "power"),
        ({"monotone": {"region": "up"}}, "not numeric"),
        ({"monotone": {"age": 1}}, "up"),
        ({"monotone": [1, 0]}, "must map"),
        ({"monotone": {"age": "up"}, "interactions": [("age", "owner")]}, "reverse"),
        ({"interactions": ("age", "owner")}, "pairs of different"),
        ({"interactions": [("age", "height")]}, "height"),
        ({"interactions": -1}, "interactions"),
        ({"max_bins": 1024}, "max_bins"),
    ],
)
def test_bad_options_are_named(options, message):
    X, margin, _ = customers(50)
    with pytest.raises((InputError, InputTypeError), match=message):
        Regressor(**options).fit(X, margin)


@pytest.mark.parametrize("kind", ["level", "flag", "missing"])
@pytest.mark.parametrize(("rows", "effect"), [(20, 0), (100, -1), (400, -3)])
def test_bands_cover_a_small_group_with_few_events(kind, rows, effect):
    in_group, covered = np.arange(4000) < rows, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        column = {
            "level": np.where(in_group, "z", rng.choice(["a", "b", "c"], 4000)),
            "flag": in_group * 1.0,
            "missing": np.where(in_group, np.nan, rng.random(4000)),
        }[kind]
        X, y = pd.DataFrame({"x": column}), effect * in_group + rng.logistic(size=4000) > 2.5
        model = Classifier().fit(X, y)
        score, shape = model.effects(X[:1]).values[0, 0], model.summary_[0]
        error = shape.standard_errors[shape.scores == score].max()
        covered.append(abs(score - effect * (1 - in_group.mean())) < 2.365 * error)
    assert np.mean(covered) >= 0.85


def test_a_levels_error_is_that_of_its_mean():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": np.repeat(["a", "b"], [25, 975])})
    errors = Regressor().fit(X, 3 * rng.normal(size=1000)).to_frame().standard_error
    assert errors.max() == pytest.approx(3 * np.sqrt(1 / 25 - 1 / 1000), rel=0.1)
