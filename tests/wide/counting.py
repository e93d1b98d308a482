"""A pytest plugin that installs the drop-ins, and records each test's outcome and native calls."""

import json
import os
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from whyfast import compat
from whyfast._methods.effects import partial_dependence
from whyfast._methods.lime import tabular
from whyfast._methods.permutation_importance import permutations

compat.install()
# pytest would load a test file's parent packages from disk, were they not imported.
for library in ("lime", "sklearn.inspection"):
    import_module(library)
# The test files have names inside the libraries, but pytest's own finder must load them.
sys.meta_path[:2] = reversed(sys.meta_path[:2])
CALLS, FAILURES, PASSED = Counter(), {}, Counter()


def name_of(nodeid):
    return nodeid.partition("[")[0].rpartition("::")[2]


@pytest.fixture(autouse=True)
def counted(request, monkeypatch):
    def count(module, name):
        function = getattr(module, name)

        def counting(*arguments, **options):
            CALLS[name_of(request.node.nodeid)] += 1
            return function(*arguments, **options)

        monkeypatch.setattr(module, name, counting)

    count(partial_dependence, "partial_dependence")
    count(permutations, "compute_importance")
    count(tabular, "lime")
    # lime's tests split iris with the global state, and on some splits lime itself fails them.
    np.random.seed(7)  # noqa: NPY002


def pytest_runtest_logreport(report):
    if report.failed:
        FAILURES[name_of(report.nodeid)] = report.longreprtext[-2000:]
    PASSED[name_of(report.nodeid)] += report.passed and report.when == "call"


def pytest_sessionfinish():
    record = {"calls": CALLS, "failures": FAILURES, "passed": PASSED}
    Path(os.environ["RECORD"]).write_text(json.dumps(record))
