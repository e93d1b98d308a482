"""Work on a model that has to be called warns early, and its result says why."""

import itertools
import re
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

import whyfast as wf
from tests.contract import world
from tests.contract.case import all_cases
from tests.trees.cases import CLASSIFIERS, REGRESSORS, labelled, numbers
from whyfast._base import slow_path
from whyfast._models.linear import LinearAdapter

pytestmark = pytest.mark.filterwarnings("error::whyfast.SlowPathWarning")

X, Y = numbers()


class Opaque:
    """A classifier of which each call takes longer than the core waits between two reports."""

    classes_ = np.array([0, 1])

    def __init__(self, seconds=0.0):
        self.seconds = seconds

    def predict_proba(self, rows):
        time.sleep(self.seconds * (len(rows) > 200))
        rows = np.asarray(rows, float)
        second = 1 / (1 + np.exp(-rows[:, 0] - rows[:, 1] * rows[:, 2]))
        return np.c_[1 - second, second]

    def predict(self, rows):
        return self.predict_proba(rows).argmax(axis=1)


def set_clock(monkeypatch, times):
    monkeypatch.setattr(slow_path, "time", SimpleNamespace(monotonic=iter(times).__next__))


def run_forecast(total, steps, **options):
    with slow_path.Forecast("Work", total, **options) as forecast:
        for units in steps:
            slow_path.record_model_call("It is opaque.", 1)
            forecast.advance(units)


def test_the_forecast_comes_within_seconds_with_cause_time_and_remedy(monkeypatch):
    set_clock(monkeypatch, range(4))
    expected = r"Work will take about 3 hours.*It is opaque\. To shorten it"
    with pytest.warns(wf.SlowPathWarning, match=expected) as caught:
        run_forecast(3 * 3600, [1] * 50)
    assert [each.filename for each in caught] == [__file__]


def test_work_of_under_a_minute_does_not_warn_even_after_a_slow_start(monkeypatch):
    set_clock(monkeypatch, itertools.chain([0], itertools.count(10)))
    run_forecast(45, [1] * 45)


@pytest.mark.parametrize("case", all_cases(), ids=str)
def test_every_method_warns_and_says_why(case, monkeypatch):
    background = world.numbers(30, seed=2)
    result = case.run(Opaque(), world.numbers(2 if case.local else 80, seed=1), background)
    assert repr(result).count("The model was called. ") == 1
    assert result.fallback_reason in repr(result)
    # Each reading of the clock is 20 seconds after the last.
    set_clock(monkeypatch, itertools.count(step=20))
    with pytest.raises(wf.SlowPathWarning, match=r"will take about .* (Opaque|scorer)"):
        case.run(Opaque(0.051), world.numbers(400 if case.local else 30_000, seed=1), background)


def test_a_model_that_is_read_never_warns(monkeypatch):
    monkeypatch.setattr(slow_path, "LONG_SECONDS", -1)
    result = wf.partial_dependence(REGRESSORS["forest"]().fit(X, Y), X)
    assert "called" not in repr(result)
    model = CLASSIFIERS["lightgbm"]().fit(X, Y > 0)
    monkeypatch.undo()
    assert "called" not in repr(wf.counterfactuals(model, X[:2], background=X))


def test_a_batch_job_forecasts_all_its_parts_once(tmp_path, monkeypatch):
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr(slow_path, "LONG_SECONDS", 1.0)
    monkeypatch.setattr(slow_path, "OBSERVED_SECONDS", 0.0)
    options = {"background": frame[:100], "part_rows": 50}
    with pytest.warns(wf.SlowPathWarning) as caught:
        wf.explain_files(Opaque(0.051), tmp_path / "rows.parquet", tmp_path / "out", **options)
    assert len(caught) == 1


def test_the_reason_survives_slicing_and_saving(tmp_path):
    result = wf.shapley(KNeighborsRegressor().fit(X, Y), X[:2], background=X[5:9])
    result.to_parquet(tmp_path / "values.parquet")
    for each in (result[0], result.importance(), wf.load(tmp_path / "values.parquet")):
        assert repr(each).endswith("a KNeighborsRegressor cannot be read.")


def test_an_import_that_fails_warns_at_once(monkeypatch):
    model = Ridge().fit(X, Y)
    monkeypatch.setattr(LinearAdapter, "output_links", lambda self: self.renamed)
    with pytest.warns(wf.SlowPathWarning, match=r"Reading the Ridge failed \(AttributeError"):
        result = wf.shapley(model, X[:2], background=X[5:9])
    assert result.method == "exact"


def test_a_boosters_own_refusal_gets_the_cause():
    table, y = labelled()
    model = REGRESSORS["lightgbm"]().fit(table, y)
    with pytest.raises(ValueError, match=r"(?s)do not match.*2 columns of type category"):
        wf.shapley(model, table.astype({"k": int}))


@pytest.mark.parametrize(
    ("rows", "options"),
    [(300, {}), (300, {"metric": "brier"}), (3000, {"tolerance": 0.2}), (20, {"method": "exact"})],
)
def test_the_forecast_of_sage_is_near_its_time(rows, options, monkeypatch):
    rng, clock = np.random.default_rng(0), SimpleNamespace(seconds=0.0)
    table, weights = rng.normal(size=(rows, 8)), rng.normal(size=8) / 2
    y = table @ weights + rng.logistic(size=rows) > 0

    def probability(X):
        return 1 / (1 + np.exp(-X @ weights))

    def slow_probability(X):
        clock.seconds += len(X) / 10_000
        time.sleep(0.06)  # The core reports its progress by the real clock.
        return probability(X)

    seconds = wf.sage(probability, table, y, **options).model_rows / 10_000
    monkeypatch.setattr(slow_path, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(slow_path, "format_duration", lambda seconds: f"<{seconds}>")
    monkeypatch.setattr(slow_path, "LONG_SECONDS", seconds / 4)
    monkeypatch.setattr(slow_path, "OBSERVED_SECONDS", 0.1)
    with pytest.raises(wf.SlowPathWarning) as caught:
        wf.sage(slow_probability, table, y, **options)
    assert 0.4 < float(re.search("<(.*)>", str(caught.value))[1]) / seconds < 2.5
