"""Large tables, which the core reads where their library holds them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import whyfast as wf
from whyfast import _core
from whyfast._tables import read_table

RNG = np.random.default_rng(0)
DENSE = RNG.integers(0, 100, (300, 7)) * (RNG.random((300, 7)) < 0.6)
DENSE[:, 2] = 3
TYPES = ["f8", "f4", "f2", ">f8", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", ">i4"]


def unaligned(array):
    held = np.empty(array.shape, [("pad", "u1"), ("value", "f8")])["value"]
    held[:] = array
    return held


def in_halves(array):
    """A CSR matrix with two entries for each cell."""
    half = sp.csr_matrix(array / 2)
    parts = (half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr)
    return sp.csr_matrix(parts, array.shape)


FORMS = {name: DENSE.astype(name) for name in TYPES} | {
    "fortran": np.asfortranarray(DENSE, float),
    "backwards": np.array(DENSE[::-1, ::-1], float, order="C")[::-1, ::-1],
    "every other": DENSE.astype(float).repeat(2, axis=1)[:, ::2],
    "unaligned": unaligned(DENSE),
    "frame": pd.DataFrame({i: DENSE[:, i].astype(TYPES[i + 4]) for i in range(7)}),
    "csr": sp.csr_matrix(DENSE),
    "csc": sp.csc_array(DENSE.astype("f4")),
    "repeated entries": in_halves(DENSE),
}


@pytest.fixture(autouse=True)
def every_table_is_large(monkeypatch):
    monkeypatch.setattr("whyfast._tables.reading.CHUNK_CELLS", 0)


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_its_own_numbers(form):
    table = read_table(FORMS[form])
    np.testing.assert_array_equal(table.source().matrix(5, 290), DENSE[5:290])
    for rows in (slice(None), slice(-70, None), slice(9, 2), slice(None, None, -3), [7, 0, 7]):
        np.testing.assert_array_equal(table.matrix(rows), DENSE[rows])
    minimum, maximum, missing = table.source().value_range(_core.Job())
    assert (minimum, missing) == (0, False)
    assert maximum >= DENSE.max()


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_on_all_threads_has_the_same_numbers(form, monkeypatch):
    monkeypatch.setattr("whyfast._tables.table._MIN_PARALLEL_BYTES", 0)
    np.testing.assert_array_equal(read_table(FORMS[form]).owned(_core.Job()).matrix(), DENSE)


@pytest.mark.parametrize("order", "CF")
def test_a_result_keeps_megabytes_of_rows_that_are_overwritten(order):
    X = np.random.default_rng(0).normal(size=(200_001, 3)).copy(order)
    expected = X.copy()
    found = wf.shapley(Ridge().fit(X[:9], X[:9, 0]), X, background=X[:9])
    X[:] = 0
    np.testing.assert_array_equal(found.table.matrix(), expected)


@pytest.mark.parametrize("form", ["f4", "backwards", "frame", "csr", "repeated entries"])
@pytest.mark.parametrize("model", [RandomForestRegressor(3, random_state=0), Ridge()])
def test_values_do_not_depend_on_the_layout(form, model):
    model.fit(DENSE * [1, 0, 1, 1, 0, 1, 1], DENSE.sum(axis=1))
    weights, plain = np.arange(300.0), DENSE.astype(float)
    expected = wf.shapley(model, plain, background=plain, background_weights=weights)
    found = wf.shapley(model, FORMS[form], background=FORMS[form], background_weights=weights)
    assert found.method == expected.method != "exact"
    np.testing.assert_allclose(found.values, expected.values, atol=1e-10)
    np.testing.assert_allclose(found.predictions, model.predict(DENSE))
    assert not found.values[:, [1, 2, 4]].any()


@pytest.mark.parametrize("count", [5, 300_001])
@pytest.mark.parametrize("form", [np.array, np.float32, sp.csr_matrix])
def test_the_value_range_covers_every_cell(count, form):
    cells = np.zeros((count, 1))
    cells[[0, count // 2, -1], 0] = -np.inf, np.nan, 2
    assert read_table(form(cells)).source().value_range(_core.Job()) == (-np.inf, 2, True)


def test_an_explainer_takes_absent_cells_as_xgboost_does_whatever_it_saw_first():
    model = pytest.importorskip("xgboost").XGBRegressor(n_estimators=5)
    explainer = wf.ShapleyExplainer(model.fit(FORMS["csr"], DENSE.sum(axis=1)))
    for X in (DENSE, FORMS["csr"], DENSE):
        np.testing.assert_allclose(explainer(X).predictions, model.predict(X), rtol=1e-5)


def test_trees_take_a_sparse_background_that_would_not_fit_in_memory_once_dense():
    count = 100_000
    background = sp.eye(count, format="csr")
    model = RandomForestRegressor(1, bootstrap=False).fit(background[:3], [5.0, 0.0, 0.0])
    found = wf.shapley(model, background[:1], background=background)
    assert found.base_values[0] == pytest.approx(5 / count)
    assert found.values[0, 0] == pytest.approx(5 - 5 / count)


@pytest.mark.parametrize(
    ("filled", "options"),
    [(4, {"method": "exact"}), (12, {"budget": 3000}), (90, {"budget": 3000})],
    ids=["enumeration", "regression", "permutations"],
)
def test_a_function_of_wide_sparse_rows_has_the_values_that_it_has_on_dense_ones(filled, options):
    rng = np.random.default_rng(0)
    rows, weights = np.zeros((5, 600)), rng.normal(size=(600, 2))
    for row in rows:
        row[rng.integers(600, size=filled)] = rng.integers(1, 3, filled)
    rows[:, 7] = 1
    options |= {"groups": {"some": list(np.flatnonzero(rows[0])[-2:])}}

    def explained(form):
        def function(X):
            assert type(X) is type(form(rows))
            return np.sin(X @ weights)

        return wf.shapley(function, form(rows[:2]), background=form(rows[2:]), **options).values

    np.testing.assert_allclose(explained(sp.csc_matrix), explained(np.array), atol=1e-10)


def test_a_wide_sparse_row_on_which_a_function_fails_is_shown():
    X, background = sp.csr_matrix(np.eye(1, 600, 1)), sp.csr_matrix(np.eye(1, 600))
    with pytest.raises(wf.ModelError, match="x0=1, x1=1, x2=0"):
        wf.shapley(lambda S: np.where(S.getnnz(axis=1) == 2, np.nan, 0), X, background=background)
