"""The promises that apply to the methods which take no fitted model to call."""

import pickle
import random
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

import whyfast as wf
from tests.contract import test_promises as promises, world
from tests.contract.case import Case


def prototypes(model, X, background, **options):
    return wf.prototypes(X, **options)


def by_formula(model, X, background, **options):
    columns = [name for name in X.columns if name not in ("income", "debt")]
    return wf.influence(wf.glassbox.LogisticRegression(), X[columns], world.labels(X), **options)


def by_refits(model, X, background, **options):
    tree = DecisionTreeRegressor(max_depth=2)
    return wf.influence(tree, X[["age", "owner"]], X["income"], rows=range(5), **options)


def feature_groups(model, X, background, **options):
    add_columns = X.assign if isinstance(X, pd.DataFrame) else X.with_columns
    return wf.feature_groups(add_columns(rich=X["income"] > 0), **options)


GROUPS = Case(wf.feature_groups, feature_groups, lambda found: found.associations, local=False)
PROTOTYPES = Case(wf.prototypes, prototypes, lambda found: found.witness, local=False)
FORMULA = Case(wf.influence, by_formula, lambda found: found.values, local=False, variant="formula")
REFITS = Case(wf.influence, by_refits, lambda found: found.values, local=False, variant="refits")

cases = pytest.mark.parametrize("case", [GROUPS, PROTOTYPES, FORMULA, REFITS], ids=str)


@cases
def test_results_are_frozen_labelled_readable_and_picklable(case):
    promises.test_results_are_frozen_labelled_readable_and_picklable(case)


@pytest.mark.parametrize("case", [GROUPS, PROTOTYPES, FORMULA], ids=str)
def test_any_number_of_threads_gives_the_same_bits(case):
    promises.test_the_same_seed_gives_the_same_bits_on_any_number_of_threads(case, "callback")


@cases
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_the_same_result(case):
    promises.test_a_forked_child_gets_the_same_result(case)


@pytest.mark.parametrize("case", [GROUPS, PROTOTYPES, REFITS], ids=str)
def test_a_bar_appears_for_long_work_in_a_terminal_and_nowhere_else(case, capsys, monkeypatch):
    promises.test_a_bar_appears_for_long_work_in_a_terminal_and_nowhere_else(
        case, capsys, monkeypatch
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_an_interrupt_stops_prototypes_within_a_second():
    promises.test_an_interrupt_stops_native_work_within_a_second(PROTOTYPES)


@cases
def test_polars_gives_the_numbers_of_pandas(case):
    X = world.people(150, seed=1)
    found = case.run(None, pl.from_pandas(X), None)
    assert_allclose(case.numbers(found), case.numbers(case.run(None, X, None)), atol=1e-12)
    assert isinstance(found.to_frame(), pl.DataFrame)


@cases
def test_inputs_and_global_random_state_are_left_alone(case):
    X = world.people(150, seed=1)
    states = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    first, second = (case.numbers(case.run(None, X, None)) for _ in range(2))
    assert pickle.dumps((random.getstate(), np.random.get_state())) == states  # noqa: NPY002
    pd.testing.assert_frame_equal(X, world.people(150, seed=1))
    assert_array_equal(first, second)


@cases
def test_bad_threads_get_a_typed_error(case):
    with pytest.raises(wf.InputError, match="threads"):
        case.run(*promises.inputs(case), threads=0)
