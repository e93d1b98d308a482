"""Results name their scale, keep it, and are not mixed with those on another."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import linear_model as linear
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, StackingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import whyfast as wf
from whyfast.errors import InputError

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 2))
COUNTS = rng.poisson(np.exp(X[:, 0]))
TWO, THREE = COUNTS.clip(0, 1), COUNTS.clip(0, 2)
INVERSES = {
    "identity": lambda raw: raw,
    "probability": lambda raw: raw,
    "log": np.exp,
    "log-odds": expit,
    "half log-odds": lambda raw: expit(2 * raw),
    "softmax margin": lambda raw: softmax(raw, axis=1),
}


def explained(model, output="raw"):
    return wf.shapley(model, X[:4], background=X[:8], output=output)


@pytest.mark.parametrize(
    ("model", "y", "scale"),
    [
        (linear.Ridge(), COUNTS, "identity"),
        (make_pipeline(StandardScaler(), linear.PoissonRegressor()), COUNTS, "log"),
        (linear.LogisticRegression(), TWO, "log-odds"),
        (linear.LogisticRegression(), THREE, "softmax margin"),
        (linear.RidgeClassifier(), TWO, "margin"),
        (SVC(), TWO, "margin"),
        (GradientBoostingClassifier(loss="exponential", n_estimators=3), TWO, "half log-odds"),
        (RandomForestClassifier(3), TWO, "probability"),
        (CalibratedClassifierCV(SVC(), cv=2), TWO, "probability"),
        (StackingClassifier([("svc", SVC())], cv=2), TWO, "log-odds"),
    ],
)
def test_scale_leads_to_the_models_own_prediction(model, y, scale):
    result = explained(model.fit(X, y))
    assert result.scale == result[0].scale == result.importance().scale == scale
    assert scale in repr(result)
    if scale in INVERSES:
        expected = getattr(model, "predict_proba", model.predict)(X[:4])
        expected = expected[:, 1] if y is TWO else expected
        np.testing.assert_allclose(INVERSES[scale](result.predictions), expected, atol=1e-6)


def test_other_methods_name_it():
    model = linear.PoissonRegressor().fit(X, COUNTS)
    assert wf.partial_dependence(model, X, features=0, output="raw").scale == "log"
    assert wf.ale(model, X, features=0).scale == "identity"
    assert wf.lime(model, X[:1], background=X, output="raw").scale == "log"
    assert wf.surrogate_tree(model, X).scale == "identity"
    assert wf.influence(linear.LogisticRegression().fit(X, TWO), X, TWO).scale == "log-odds"


def test_a_function_is_unknown_until_declared():
    scales = [
        explained(lambda X: expit(X[:, 0]), each).scale
        for each in (None, "prediction", "probability")
    ]
    assert scales == ["unknown", "identity", "probability"]


def test_boosters_live_and_saved(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")

    def squared_error(y, margins):
        return margins - y, np.ones(len(y))

    for objective, scale in [("poisson", "log"), (squared_error, "unknown"), ("l2", "identity")]:
        model = lightgbm.LGBMRegressor(objective=objective, n_estimators=3, verbose=-1, n_jobs=1)
        model.fit(X, COUNTS).booster_.save_model(path := tmp_path / "model.txt")
        assert explained(model).scale == explained(path).scale == scale
    with pytest.raises(InputError, match="The saved model is not a classifier"):
        explained(path, "probability")


def test_different_scales_are_not_mixed():
    api = pytest.importorskip("statsmodels.api")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    assert explained(api.Logit(TWO, X).fit(disp=0)).scale == "log-odds"
    rate = explained(api.GLM(COUNTS, X, family=api.families.Poisson()).fit(), "prediction")
    model = linear.PoissonRegressor().fit(X, COUNTS)
    with pytest.raises(InputError, match=r"'rate': identity; 'other': log.*prediction"):
        wf.plot.bar({"rate": rate, "other": explained(model)})
    with pytest.raises(InputError, match="different scales"):
        wf.submodular_pick([rate[0], explained(model)[0]], 1)
    axes = wf.plot.bar({"rate": rate, "other": explained(model, "prediction")})
    assert "to the prediction" in axes.get_xlabel()
    pyplot.close(axes.figure)


def test_parquet_keeps_it(tmp_path):
    pytest.importorskip("pyarrow")
    explained(linear.PoissonRegressor().fit(X, COUNTS)).to_parquet(tmp_path / "a.parquet")
    assert wf.load(tmp_path / "a.parquet").scale == "log"
