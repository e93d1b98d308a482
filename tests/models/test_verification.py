"""A native model is used only where it matches the original's predictions."""

import functools
import pickle
from contextlib import contextmanager

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import whyfast as wf
from whyfast import _core
from whyfast._models import adapt, read_rows
from whyfast._models.callback import Callback
from whyfast._models.linear import LinearAdapter
from whyfast._models.trees import lightgbm as lightgbm_adapter, sklearn as sklearn_adapter
from whyfast._tables import read_table

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6000, 4))
Y = X.sum(axis=1) + 1


@pytest.fixture
def perturb_predictions(monkeypatch):
    """Make any original model differ by 1 from its native form, on the chosen encoded rows."""

    def apply(is_wrong):
        call = Callback.__call__
        monkeypatch.setattr(
            Callback, "__call__", lambda self, rows: is_wrong(rows)[:, None] + call(self, rows)
        )

    return apply


def adapted(model, *tables):
    return adapt(model, [read_rows(model, table) for table in tables], _core.Job())


def with_cells(cells, table=X):
    table = table.copy()
    for index, value in cells.items():
        table[index] = value
    return table


CODES = np.column_stack([X[:, :3], RNG.choice([0, 2, 9], len(X))])
GAPS = with_cells({(row, row % 2): np.nan for row in range(0, 6000, 7)})
RARE = {
    "least value": (with_cells({(4321, 2): -9}), lambda rows: rows[:, 2] == -9),
    "greatest value": (with_cells({(77, 0): 9}), lambda rows: rows[:, 0] == 9),
    "rare code": (with_cells({(5555, 3): 5}, CODES), lambda rows: rows[:, 3] == 5),
    "missing value": (with_cells({(5900, 3): np.nan}, GAPS), lambda rows: np.isnan(rows[:, 3])),
    "pattern of missing values": (
        with_cells({(3333, 0): np.nan, (3333, 1): np.nan}, GAPS),
        lambda rows: np.isnan(rows[:, :2]).all(axis=1) & (rows[:, 2:] == X[3333, 2:]).all(axis=1),
    ),
    "missing value beside a large one": (
        with_cells({(X[:, 1].argmin(), 3): np.nan}),
        lambda rows: np.isnan(rows[:, 3]) & (rows[:, 1] > 0.5),
    ),
}


@pytest.mark.parametrize("name", RARE)
def test_a_wrong_import_of_one_row_in_thousands_is_found(name, perturb_predictions):
    table, is_wrong = RARE[name]
    model = HistGradientBoostingRegressor(max_iter=3).fit(table, Y)
    assert adapted(model, table).kind == "tree"
    perturb_predictions(is_wrong)
    assert "does not give" in adapted(model, table).fallback_reason


def test_a_wrongly_imported_level_among_hundreds_is_found(perturb_predictions):
    towns = np.array([f"town {number}" for number in RNG.integers(0, 300, 6000)], object)
    towns[4001] = "town 1x"
    frame = pd.DataFrame({"town": towns, "size": X[:, 0]})
    model = make_pipeline(make_column_transformer((OneHotEncoder(), ["town"])), Ridge())
    model.fit(frame, Y)
    code = read_table(frame).schema.columns[0].number("town 1x")
    perturb_predictions(lambda rows: rows[:, 0] == code)
    assert adapted(model, frame).kind == "callback"


def test_a_wrongly_imported_stored_value_far_down_a_sparse_table_is_found(perturb_predictions):
    table = scipy.sparse.random(6000, 400, 0.01, "lil", random_state=0)
    table[5801, 7] = 50
    perturb_predictions(lambda rows: rows[:, 7] == 50)
    assert adapted(Ridge().fit(table.tocsr(), Y), table.tocsr()).kind == "callback"


def test_unusual_rows_are_the_same_on_any_number_of_threads():
    table = np.tile(with_cells({(5555, 3): 5}, CODES), (100, 1))
    table[599_000, 0], table[300_123, 1], table[400_000, 3] = 20, np.nan, 7
    source = read_table(table).source()
    found = [_core.verification.unusual_rows(source, [(3, 16)], 8, _core.Job(n)) for n in (1, 3)]
    assert found[0] == found[1]
    assert {599_000, 300_123, 400_000, 5555, table[:, 2].argmin()} <= set(found[0])


@pytest.mark.parametrize("count", [1500, 6000])
def test_a_wrong_import_of_the_greatest_output_is_found(count, perturb_predictions):
    table = np.tanh(X[:count])
    model = Ridge().fit(table, Y[:count])
    top = table[model.predict(table).argmax()]
    perturb_predictions(lambda rows: (rows == top).all(axis=1))
    result = wf.shapley(model, table, background=table[:1])
    assert result.method == "exact"
    assert_allclose(result.predictions.max(), model.predict(table).max() + 1)


def test_a_rounding_of_large_numbers_that_the_import_lacks_is_found(monkeypatch):
    times = 1.7e9 + np.random.default_rng(1).integers(0, 2_000_000, (20_000, 1))
    model = HistGradientBoostingRegressor(max_iter=10).fit(times[:2000], times[:2000, 0] / 1e5)
    assert adapted(model, times).kind == "tree"
    call = Callback.__call__
    monkeypatch.setattr(Callback, "__call__", lambda self, rows: call(self, np.float32(rows)))
    assert adapted(model, times).kind == "callback"


def test_a_wrong_import_of_mixed_rows_alone_is_found(perturb_predictions):
    model = Ridge(alpha=1e-9).fit(X[:, :2], X[:, 0] + X[:, 1])
    perturb_predictions(lambda rows: (rows[:, 0] == 1) & (rows[:, 1] == 0))
    result = wf.shapley(model, np.ones((1, 2)), background=np.zeros((1, 2)))
    assert_allclose(result.values, [[1.5, 0.5]], atol=1e-6)


def test_a_refused_mixed_row_breaks_only_the_calls_that_need_it(perturb_predictions):
    def refuse(rows):
        if (rows[:, 0] != rows[:, 1]).any():
            raise ValueError("The columns disagree.")
        return np.zeros(len(rows))

    table = X[:50, [0, 0]]
    model = DecisionTreeRegressor(max_depth=3).fit(table, Y[:50])
    perturb_predictions(refuse)
    assert wf.shapley(model, table).method == "tree"
    with pytest.raises(ValueError, match="disagree"):
        wf.shapley(model, table[:1], background=table[1:3])


def test_every_sizeable_call_of_an_explainer_is_checked_and_tiny_ones_are_not(
    batch_sizes, perturb_predictions
):
    model, table = Ridge().fit(X, Y), with_cells({(5123, 2): 9})
    explainer = wf.ShapleyExplainer(model, X[:1])
    explainer(table[:2000])
    batch_sizes.clear()
    for first in range(20):
        explainer(table[first : first + 5])
    assert not batch_sizes
    perturb_predictions(lambda rows: rows[:, 2] == 9)
    assert explainer(table[4800:5000]).method == "linear"
    result = explainer(table[5000:5200])
    assert_allclose(result.predictions[123], model.predict(table[5123:5124])[0] + 1)


def test_many_small_calls_are_verified_periodically(batch_sizes):
    explainer = wf.ShapleyExplainer(Ridge().fit(X, Y), X[:1])
    for first in range(0, 6000, 100):
        explainer(X[first : first + 100])
    assert len(batch_sizes) == 2


LOANS = pd.DataFrame({"term": RNG.choice([12, 36, 60], 300), "income": RNG.lognormal(size=300)})
FINALS = {"linear": Ridge, "trees": lambda: RandomForestRegressor(3, random_state=0)}


def strict_pipeline(final):
    steps = make_column_transformer(
        (OneHotEncoder(), ["term"]), (PowerTransformer(method="box-cox"), ["income"])
    )
    return make_pipeline(steps, FINALS[final]()).fit(LOANS, LOANS.term + np.log(LOANS.income))


@pytest.mark.parametrize("final", FINALS)
@pytest.mark.parametrize(
    ("column", "value", "error"),
    [(0, 24, "unknown categories"), (1, 0, "strictly positive"), (1, -2, "strictly positive")],
)
def test_a_point_that_the_model_refuses_raises_its_error(final, column, value, error):
    model = strict_pipeline(final)
    read, table = adapted(model, LOANS), read_rows(model, LOANS)
    assert read.kind != "callback"
    assert (
        read.for_column_values(table, {0: np.array([12.0, 60.0]), 1: np.array([1e-9, 1e9])}) is read
    )
    with pytest.raises(ValueError, match=error):
        read.for_column_values(table, {column: np.array([36.0, value])})
    with pytest.raises(ValueError, match=error):
        wf.partial_dependence(model, LOANS, features=[column], grid=[*[36] * 40, value])


@pytest.mark.parametrize("final", FINALS)
def test_lime_raises_the_models_error_for_draws_that_it_refuses(final):
    with pytest.raises(ValueError, match=r"unknown categories|strictly positive"):
        wf.lime(strict_pipeline(final), LOANS[:1], background=LOANS, bins=None, sampling="normal")


def clipped(self, rows):
    return np.maximum(rows @ self.coef_ + self.intercept_, -40)


class Wrapped(Ridge):
    predict = functools.wraps(Ridge.predict)(lambda self, rows: clipped(self, rows))


class Private(Ridge):
    _decision_function = clipped


class OwnPipeline(Pipeline):
    @functools.wraps(Pipeline.predict)
    def predict(self, X):
        return np.maximum(super().predict(X), -40)


class OwnVoting(VotingRegressor):
    def _predict(self, X):
        return np.maximum(super()._predict(X), -40)


class OwnFrozen(FrozenEstimator):
    def predict(self, X):
        return clipped(self.estimator, X)


def patched_object(name):
    model = Ridge().fit(X, Y)
    setattr(model, name, functools.partial(clipped, model))
    return model


OVERRIDES = {
    "wraps": lambda: Wrapped().fit(X, Y),
    "private method": lambda: Private().fit(X, Y),
    "attribute": lambda: patched_object("predict"),
    "private attribute": lambda: patched_object("_decision_function"),
    "pipeline": lambda: OwnPipeline([("ridge", Ridge())]).fit(X, Y),
    "last step": lambda: make_pipeline(StandardScaler(), Private()).fit(X, Y),
    "voting": lambda: OwnVoting([("ridge", Ridge())]).fit(X, Y),
    "member": lambda: VotingRegressor([("ridge", Private())]).fit(X, Y),
    "frozen": lambda: OwnFrozen(Ridge().fit(X, Y)),
}


@pytest.mark.parametrize("name", OVERRIDES)
def test_an_override_is_seen_where_no_row_of_the_check_shows_it(name):
    model = OVERRIDES[name]()
    assert "of its own" in adapted(model, X[:5]).fallback_reason
    [effect] = wf.partial_dependence(model, X[:5], features=[0], grid=[-99]).values()
    assert_allclose(effect.values, -40)


def test_a_patched_step_is_called_and_not_folded():
    model = make_pipeline(StandardScaler(), Ridge()).fit(X, Y)
    model[0].transform = lambda rows, scale=model[0].transform: scale(rows).clip(-40)
    assert adapted(model, X[:5]).native_model.calls_steps


def test_a_patched_class_is_a_black_box_for_as_long_as_it_is_patched(monkeypatch):
    model = Ridge().fit(X, Y)
    assert adapted(model, X[:5]).kind == "linear"
    with monkeypatch.context() as patch:
        patch.setattr(Ridge, "_decision_function", clipped, raising=False)
        assert adapted(model, X[:5]).kind == "callback"
    assert adapted(model, X[:5]).kind == "linear"


@pytest.mark.parametrize("base", [Ridge, RandomForestRegressor, lightgbm.LGBMRegressor])
def test_a_subclass_that_predicts_as_its_base_does_is_imported(base):
    class Harmless(base):
        def fit(self, X, y):
            return super().fit(X[:60], y[:60])

        def get_params(self, deep=True):
            return super().get_params(deep)

        def score(self, X, y):
            return 0.0

        def describe(self):
            return "harmless"

    assert adapted(Harmless().fit(X, Y), X[:5]).fallback_reason == ""


def renamed(*_):
    raise AttributeError("no attribute '_renamed'")


def booster():
    return lightgbm.LGBMRegressor(n_estimators=3, objective="poisson", verbose=-1, n_jobs=1)


BREAKAGES = {
    "import": (Ridge, LinearAdapter, "to_native"),
    "override": (Ridge, LinearAdapter, "find_override"),
    "link": (lambda: HistGradientBoostingRegressor(max_iter=3), sklearn_adapter, "link_of_loss"),
    "objective": (booster, lightgbm_adapter.LightGBMAdapter, "read_objective"),
}


@pytest.mark.parametrize("name", BREAKAGES)
def test_a_model_whose_import_fails_is_a_black_box_and_the_reason_is_kept(name, monkeypatch):
    make, owner, attribute = BREAKAGES[name]
    model = make().fit(X, np.abs(Y))
    monkeypatch.setattr(owner, attribute, renamed)
    result = wf.shapley(model, X[:2], background=X[2:4])
    assert result.method == "exact"
    assert_allclose(result.predictions, model.predict(X[:2]))
    with pytest.raises(wf.InputError, match="_renamed"):
        wf.shapley(model, X[:2])


def test_a_prediction_does_not_pass_for_the_margin_of_an_unknown_objective(monkeypatch):
    model = booster().fit(X, np.abs(Y))
    monkeypatch.setattr(lightgbm_adapter.LightGBMAdapter, "read_objective", renamed)
    assert wf.shapley(model, X[:2], background=X[2:4]).output == "prediction"
    with pytest.raises(wf.UnreadableModelError, match="_renamed"):
        wf.shapley(model, X[:2], background=X[2:4], output="raw")


def test_a_model_is_still_imported_if_only_its_threads_cannot_be_limited(monkeypatch):
    model = booster().fit(X, np.abs(Y))
    monkeypatch.setattr(lightgbm_adapter.LightGBMAdapter, "on_one_thread", contextmanager(renamed))
    assert wf.shapley(model, X[:2]).method == "tree"


def test_names_that_cannot_be_read_follow_the_conventions():
    class Broken(LinearAdapter):
        names = renamed

    assert Broken(Ridge().fit(LOANS, LOANS.term)).names() == ["term", "income"]


TEXTS = ["a good film", "a bad film", "good fun", "bad plot"]


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
@pytest.mark.parametrize("as_function", [False, True])
def test_texts_in_a_method_for_tables_are_pointed_to_those_for_texts(container, as_function):
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS, [1, 0, 1, 0])
    model = (lambda texts: fitted.predict_proba(texts)) if as_function else fitted
    if as_function and container is pd.Series:
        model = lambda texts: texts.str.len()  # noqa: E731
    texts = container(TEXTS)
    for call in (
        lambda: wf.shapley(model, texts[:2], background=texts),
        lambda: wf.shapley(model, texts, background=texts),
        lambda: wf.partial_dependence(model, texts),
        lambda: wf.lime(model, texts[:2], background=texts),
    ):
        with pytest.raises(wf.InputError, match="owen_text"):
            call()
    assert wf.owen_text(fitted, TEXTS[0]).values.shape == (3,)


def test_a_pickled_explainer_holds_none_of_the_rows_that_it_explained():
    explainer = wf.ShapleyExplainer(Ridge().fit(X, Y), X[:3])
    first = explainer(X[100:102])
    stored = pickle.dumps(explainer)
    assert X[100, 0].tobytes() not in stored
    assert_array_equal(pickle.loads(stored)(X[100:102]).values, first.values)
