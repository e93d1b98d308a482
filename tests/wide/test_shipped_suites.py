"""The tests in scikit-learn's and lime's wheels, run where they are installed, on the drop-ins."""

import json
import os
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest

DOWNLOADS = "downloads the 20 newsgroups"
NOT_RUN = {
    "test_lime_text_explainer_good_regressor": DOWNLOADS,
    "test_lime_text_tabular_equal_random_state": DOWNLOADS,
    "test_lime_text_tabular_not_equal_random_state": DOWNLOADS,
    "test_partial_dependence_helpers": "tests private functions, which stay scikit-learn's",
    "test_recursion_decision_tree_vs_forest_and_gbdt": "the same",
    "test_partial_dependence_recursion_decision_tree_missing_target_feature": (
        "compares with 0 without an absolute tolerance, so rounding decides it"
    ),
}

REGRESSOR = "model_regressor=LinearRegression() is refused: the native fit is a ridge regression"
RAGGED = "compares ragged lists with array_equal, and so fails on lime itself with NumPy 2"
SUITES = {
    "scikit-learn sklearn/inspection/tests/test_permutation_importance.py": (13, {}),
    "scikit-learn sklearn/inspection/tests/test_partial_dependence.py": (
        16,
        {
            "test_partial_dependence_sample_weight_of_fitted_estimator": (
                "expects the recursion's weighting by the training weights, not the true average"
            ),
            "test_hist_gbdt_sw_not_supported": "expects a refusal of what whyfast computes",
        },
    ),
    "scikit-learn sklearn/inspection/_plot/tests/test_plot_partial_dependence.py": (25, {}),
    "lime lime/tests/test_lime_tabular.py": (
        6,
        {
            "test_lime_explainer_good_regressor": REGRESSOR,
            "test_lime_explainer_with_data_stats": REGRESSOR,
        },
    ),
    "lime lime/tests/test_lime_text.py": (
        0,
        {"test_indexed_string_callable": RAGGED, "test_indexed_string_regex": RAGGED},
    ),
    "lime lime/tests/test_discretize.py": (0, {}),
}
"""For each file, the fewest of its tests that must reach whyfast, and those that fail, with why."""


@pytest.mark.parametrize("suite", SUITES)
def test_a_shipped_suite_passes_but_for_the_listed_exceptions(suite, tmp_path):
    (package, file), (min_native_tests, exceptions) = suite.split(), SUITES[suite]
    installed = distribution(package).locate_file("")
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {"RECORD": str(tmp_path / "record"), "PYTHONPATH": os.pathsep.join(paths)}
    options = ["-p", "counting", "-p", "no:cacheprovider", "--import-mode=importlib", "--tb=short"]
    options += [f"--rootdir={installed}", f"--confcutdir={installed}"]
    options += ["-k", f"not ({' or '.join(NOT_RUN)})"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *options, installed / file],
        cwd=tmp_path,
        env=os.environ | environment | {"MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    record = json.loads((tmp_path / "record").read_text())
    print(suite, done.stdout.splitlines()[-1], f"{sum(record['calls'].values())} native calls")
    assert record["failures"].keys() == exceptions.keys(), done.stdout
    assert any(record["passed"].values())
    assert sum(record["passed"][name] > 0 for name in record["calls"]) >= min_native_tests
