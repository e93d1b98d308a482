"""`output="loss"`, against enumeration of scikit-learn's metrics."""

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import whyfast as wf
from tests.oracles import shapley as oracle

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 4))
SCORE = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=300) / 2
ROWS, BACKGROUND = X[:4], X[4:9]
BOOSTER = {"n_estimators": 20, "verbose": -1, "n_jobs": 1}


def assert_explains(a, loss, y, atol=1e-9):
    """Check a result against `loss(rows, y, i)`, the loss of any rows in place of row i."""
    for i, truth in enumerate(y):
        expected = oracle.values(lambda rows: loss(rows, truth, i), ROWS[i : i + 1], BACKGROUND)  # noqa: B023
        np.testing.assert_allclose(a.values[i], expected[0], rtol=0, atol=atol)
        np.testing.assert_allclose(
            a.base_values[i], loss(BACKGROUND, truth, i).mean(axis=0), atol=atol
        )
        np.testing.assert_allclose(a.predictions[i], loss(ROWS, truth, i)[i], atol=atol)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMClassifier(**BOOSTER),
        LogisticRegression(),
        RandomForestClassifier(5, random_state=0),
        KNeighborsClassifier(40),
    ],
    ids=lambda model: type(model).__name__,
)
def test_log_loss_values_equal_enumeration(model, classes):
    y = np.array(["low", "mid", "top"])[np.digitize(SCORE, [0, 1][: classes - 1])]
    model.fit(X, y)
    a = wf.shapley(model, ROWS, background=BACKGROUND, y=y[:4], output="loss")
    assert (a.output, a.scale, a.method) == ("loss", "log loss", "exact")

    def loss(rows, label, _):
        return -np.log(model.predict_proba(rows)[:, list(model.classes_).index(label)].clip(1e-15))

    assert_explains(a, loss, y[:4])


@pytest.mark.parametrize(
    ("model", "power", "scale"),
    [
        (lightgbm.LGBMRegressor(**BOOSTER), 0, "squared error"),
        (KNeighborsRegressor(), 0, "squared error"),
        (lightgbm.LGBMRegressor(objective="poisson", **BOOSTER), 1, "Poisson deviance"),
        (HistGradientBoostingRegressor(loss="gamma", max_iter=10), 2, "gamma deviance"),
        (
            make_pipeline(StandardScaler(), TweedieRegressor(power=3)),
            3,
            "Tweedie deviance of power 3",
        ),
        (
            lightgbm.LGBMRegressor(objective="tweedie", tweedie_variance_power=1.3, **BOOSTER),
            1.3,
            "Tweedie deviance of power 1.3",
        ),
    ],
)
def test_a_regressor_is_explained_on_the_deviance_that_it_was_fitted_on(model, power, scale):
    y = np.exp(SCORE / 2)
    y[0] *= power >= 2
    a = wf.shapley(model.fit(X, y), ROWS, background=BACKGROUND, y=y[:4], output="loss")
    assert a.scale == scale

    def loss(rows, truth, _):
        return np.array(
            [mean_tweedie_deviance([truth], [m], power=power) for m in model.predict(rows)]
        )

    assert_explains(a, loss, y[:4])


@pytest.mark.parametrize("suffix", ["", ".json", ".ubj"])
def test_the_tweedie_power_of_xgboost_is_read_from_the_model_and_its_files(suffix, tmp_path):
    model = xgboost.XGBRegressor(
        n_estimators=3, objective="reg:tweedie", tweedie_variance_power=1.25
    )
    model.fit(X, np.exp(SCORE))
    if suffix:
        model.save_model(path := tmp_path / f"model{suffix}")
        model = path
    a = wf.shapley(model, ROWS, background=BACKGROUND, y=np.ones(4), output="loss")
    assert a.scale == "Tweedie deviance of power 1.25"


def test_several_targets_have_a_squared_error_each():
    y = np.column_stack([SCORE, X[:, 3] - SCORE])
    model = LinearRegression().fit(X, y)
    a = wf.shapley(model, ROWS, background=BACKGROUND, y=y[:4], output="loss")
    assert_explains(a, lambda rows, truth, _: (model.predict(rows) - truth) ** 2, y[:4])


@pytest.mark.parametrize("method", ["auto", "kernel"])
def test_the_loss_is_taken_at_each_rows_offset(method):
    y, offset = SCORE > 0, np.array([-1.0, 0.5, 0.5, 2.0])
    model = lightgbm.LGBMClassifier(**BOOSTER).fit(X, y, init_score=X[:, 3].copy())
    a = wf.shapley(
        model, ROWS, background=BACKGROUND, y=y[:4], offset=offset, output="loss", method=method
    )

    def loss(rows, label, i):
        return np.logaddexp(0, (1 - 2 * label) * (model.predict(rows, raw_score=True) + offset[i]))

    assert_explains(a, loss, y[:4])


def test_interactions_of_the_loss_equal_enumeration():
    model = lightgbm.LGBMRegressor(**BOOSTER).fit(X, SCORE)
    pairs = wf.shapley_interactions(model, ROWS[:1], background=BACKGROUND, y=[2.0], output="loss")
    expected = oracle.interactions(
        lambda rows: (model.predict(rows) - 2) ** 2, ROWS[:1], BACKGROUND
    )
    np.testing.assert_allclose(pairs.values, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LogisticRegression(), {"y": None}, "needs y"),
        (LogisticRegression(), {"y": [0, 1]}, r"y has shape \(2,\), but X has 4 rows"),
        (LogisticRegression(), {"y": [0, 1, 2, 1]}, "y holds 2, but the classes are"),
        (LogisticRegression(), {"target": 1}, "Drop `target`"),
        (LogisticRegression(), {"output": None}, 'y is only for output="loss"'),
        (LogisticRegression(), {"background": None}, "need a background"),
        (LinearSVC(), {}, "has no probabilities"),
        (LinearRegression(), {"y": [0, np.nan, 1, 1]}, "must be finite, but row 1"),
        (TweedieRegressor(power=1), {"y": [0, 1, -1, 1]}, "not negative, but row 2"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, options, message):
    model.fit(X, (SCORE > 0).astype(int))
    options = {"background": BACKGROUND, "y": [0, 1, 1, 0], "output": "loss"} | options
    with pytest.raises(wf.InputError, match=message):
        wf.shapley(model, ROWS, **options)
