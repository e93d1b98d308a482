"""What every method promises, run over every case."""

import json
import multiprocessing
import pickle
import random
import signal
import sys
import threading
import time
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import whyfast as wf
import whyfast._base.job
from tests.contract import world
from tests.contract.case import all_cases

CASES = all_cases()


def cases(keep=lambda case: True):
    return pytest.mark.parametrize("case", [case for case in CASES if keep(case)], ids=str)


def inputs(case, kind="callback"):
    """A model, X and a background. A global method needs more rows than a local one."""
    model, table = (
        (world.Scorer(), world.people) if kind == "callback" else (world.forest(), world.numbers)
    )
    return model, table(4 if case.local else 150, seed=1), table(60, seed=2)


both_kinds = pytest.mark.parametrize("kind", ["callback", "tree"])


@cases()
@both_kinds
def test_the_same_seed_gives_the_same_bits_on_any_number_of_threads(case, kind):
    first, *others = (case.numbers(case.run(*inputs(case, kind), threads=n)) for n in (1, 2, 5))
    for other in others:
        assert_array_equal(other, first)


@cases(lambda case: case.random)
def test_another_seed_gives_other_numbers(case):
    first, second = (case.run(*inputs(case), seed=seed) for seed in (0, 1))
    assert not np.array_equal(case.numbers(first), case.numbers(second), equal_nan=True)
    assert (first.seed, second.seed) == (0, 1)


@cases(lambda case: case.local)
@both_kinds
def test_a_row_does_not_depend_on_the_rows_beside_it(case, kind):
    model, X, background = inputs(case, kind)
    if kind == "callback":
        X.loc[[0, 2], "city"] = ["Agra", "Rome"]  # Levels that the background lacks.
    together = case.numbers(case.run(model, X, background))
    assert_allclose(
        case.numbers(case.run(model, X.iloc[[2]], background))[0], together[2], atol=1e-12
    )
    assert_allclose(case.numbers(case.run(model, X[::-1], background))[::-1], together, atol=1e-12)


@cases(lambda case: case.local)
@both_kinds
def test_no_rows_give_an_empty_result(case, kind):
    model, X, background = inputs(case, kind)
    result = case.run(model, X[:0], background)
    assert len(result) == len(result.to_frame()) == 0
    assert repr(result)


@cases()
@both_kinds
def test_columns_are_matched_by_name(case, kind):
    model, X, background = inputs(case, kind)
    expected = case.numbers(case.run(model, X, background))
    shuffled = X[world.COLUMNS[::-1]].assign(id=[f"row {n}" for n in range(len(X))])
    assert_array_equal(
        case.numbers(case.run(model, shuffled, background[sorted(background)])), expected
    )
    with pytest.raises(wf.InputError, match="lacks the column 'age'"):
        case.run(model, X.drop(columns="age"), background)


@cases()
def test_the_model_gets_the_users_table_on_the_calling_thread_in_bounded_calls(case):
    model, X, background = inputs(case)
    case.run(model, X, background)
    assert model.threads == {threading.get_ident()}
    for kind, rows, names, dtypes in model.tables:
        assert (kind, names, dtypes) == (pd.DataFrame, world.COLUMNS, list(X.dtypes))
        assert 0 < rows <= 2**15


@cases()
def test_polars_gives_the_numbers_of_pandas(case):
    model, X, background = inputs(case)
    expected = case.numbers(case.run(model, X, background))
    grades = pl.col("grade").cast(pl.Enum(["low", "mid", "high"]))
    X, background = (pl.from_pandas(table).with_columns(grades) for table in (X, background))
    model = world.Scorer()
    assert_allclose(case.numbers(case.run(model, X, background)), expected, atol=1e-12)
    assert {kind for kind, *_ in model.tables} == {pl.DataFrame}


@cases()
def test_inputs_and_global_random_state_are_left_alone_even_by_a_model_that_overwrites(case):
    class Overwriting(world.Scorer):
        def predict_proba(self, X):
            probabilities = super().predict_proba(X)
            X.loc[:, "income"] = 0.0
            return probabilities

    model, X, background = inputs(case)
    states = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    found = case.numbers(case.run(Overwriting(), X, background))
    assert pickle.dumps((random.getstate(), np.random.get_state())) == states  # noqa: NPY002
    for table, original in zip((X, background), inputs(case)[1:], strict=True):
        pd.testing.assert_frame_equal(table, original)
    assert_array_equal(found, case.numbers(case.run(model, X, background)))


@cases()
@pytest.mark.parametrize("calls", [0, 1])
def test_a_models_own_exception_passes_through_unchanged(case, calls):
    failure = ZeroDivisionError("mine")

    class Failing(world.Scorer):
        def predict_proba(self, X):
            if len(self.tables) >= calls:
                raise failure
            return super().predict_proba(X)

    with pytest.raises(ZeroDivisionError) as caught:
        case.run(Failing(), *inputs(case)[1:])
    assert caught.value is failure


@cases()
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p * np.nan, r"NaN or infinity for \d+ of .*income="),
        (lambda p: np.vstack([p, p]), "shape"),
    ],
    ids=["nan", "shape"],
)
def test_a_broken_prediction_is_an_error_that_shows_it(case, spoil, message):
    model, X, background = inputs(case)
    with pytest.raises(wf.ModelError, match=message):
        case.run(lambda table: spoil(model.predict_proba(table)), X, background)


@cases()
def test_dicts_are_rows_and_results_are_json(case):
    model, X, background = inputs(case)
    records = X.to_dict("records")
    result, framed = (
        case.run(model, rows, background) for rows in (records, pd.DataFrame(records))
    )
    assert_allclose(case.numbers(result), case.numbers(framed), atol=1e-9)
    plain = result.to_dict()
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert plain["method"] == result.method


@cases()
def test_bad_arguments_get_typed_errors(case):
    model, X, background = inputs(case)
    with pytest.raises(wf.InputError, match="threads"):
        case.run(model, X, background, threads=0)
    with pytest.raises(wf.InputTypeError, match="model must be"):
        case.run(42, X, background)


@cases()
def test_results_are_frozen_labelled_readable_and_picklable(case):
    result = case.run(*inputs(case))
    with pytest.raises(FrozenInstanceError):
        result.method = "other"
    assert result.method
    assert result.output
    assert " at 0x" not in repr(result)
    assert len(result.to_frame()) > 0
    assert_array_equal(case.numbers(pickle.loads(pickle.dumps(result))), case.numbers(result))


@cases()
def test_a_bar_appears_for_long_work_in_a_terminal_and_nowhere_else(case, capsys, monkeypatch):
    def shown(*, terminal, quiet_seconds, **options):
        monkeypatch.setattr(whyfast._base.job, "QUIET_SECONDS", quiet_seconds)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
        case.run(*inputs(case), **options)
        return "".join(capsys.readouterr())

    assert "%" in shown(terminal=True, quiet_seconds=0)
    assert shown(terminal=True, quiet_seconds=1e9) == ""
    assert shown(terminal=False, quiet_seconds=0) == ""
    assert shown(terminal=True, quiet_seconds=0, progress=False) == ""


@cases()
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_the_same_result(case):
    arguments = inputs(case, "tree")
    expected = case.numbers(case.run(*arguments))

    def child():
        assert_array_equal(case.numbers(case.run(*arguments)), expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(timeout=120)
    assert process.exitcode == 0


@cases()
@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_an_interrupt_stops_native_work_within_a_second(case):
    model, X = world.forest(trees=40, depth=None, rows=3000), world.numbers(case.long_rows, seed=1)
    # Both clocks count this process's own time, so a busy machine does not matter.
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    started = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            case.run(model, X, world.numbers(200, seed=2), threads=1)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert time.process_time() - started < 1.2
