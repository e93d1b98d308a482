"""One function is the same kind of model to every method."""

import numpy as np
import pytest

import whyfast as wf
from whyfast import _core
from whyfast._models import read_rows
from whyfast._models.function_kind import FunctionKind, infer_function_kind
from whyfast._models.task import Task
from whyfast.errors import InputError

X = np.random.default_rng(0).normal(size=(300, 2))
ROW = np.array([[1.0, 0.0]])


def sigmoid(X):
    return 1 / (1 + np.exp(-3 * X[:, 0]))


def softmax(X):
    odds = np.exp(np.outer(X[:, 0], [-2, 2, 0]))
    return odds / odds.sum(axis=1, keepdims=True)


# The function, its kind, and the classes of ROW and of the other side of x0 = 0.
FUNCTIONS = {
    "one probability": (sigmoid, "PROBABILITY", (1, 0)),
    "two columns": (lambda X: np.c_[1 - sigmoid(X), sigmoid(X)], "PROBABILITIES", (1, 0)),
    "k columns": (softmax, "PROBABILITIES", (1, 0)),
    "0 and 1": (lambda X: (X[:, 0] > 0).astype(int), "LABELS", (1, 0)),
    "booleans": (lambda X: X[:, 0] > 0, "LABELS", (True, False)),
    "text": (lambda X: np.where(X[:, 0] > 0, "yes", "no"), "LABELS", ("yes", "no")),
    "counts": (lambda X: np.round(10 * X[:, 0]).clip(-30, 30) + 30, "INTEGERS", (40, 30)),
    "real numbers": (lambda X: 5.1 * X[:, 0], "NUMBERS", None),
    "regression in 0..1": (lambda X: (0.5 + X[:, 0] / 10).clip(0, 1), "PROBABILITY", (1, 0)),
    "several targets": (lambda X: np.c_[-X[:, 0], X[:, 0]], "SCORES", (1, 0)),
}
every_function = pytest.mark.parametrize(
    ("function", "kind", "classes"), FUNCTIONS.values(), ids=FUNCTIONS
)


@every_function
def test_kind(function, kind, classes):
    assert infer_function_kind(function(X)) is FunctionKind[kind]


@every_function
def test_methods_that_need_classes_agree(function, kind, classes):
    options = {"background": X, "budget": 2000}
    if classes is None:
        for method in (wf.anchors, wf.counterfactuals, wf.lore):
            with pytest.raises(InputError, match=r"amounts|no probabilities"):
                method(function, ROW, background=X)
        with pytest.raises(InputError, match="amounts"):
            wf.muse(function, X)
        return
    assert wf.anchors(function, ROW, **options)[0].prediction == classes[0]
    assert wf.lore(function, ROW, background=X)[0].prediction == classes[0]
    assert set(classes) <= set(wf.muse(function, X).classes)
    found = wf.counterfactuals(function, ROW, desired=classes[1], **options)
    assert found.changes(0)[0].new < 0.06


@every_function
def test_methods_that_take_either_agree(function, kind, classes):
    is_classifier = kind in ("LABELS", "PROBABILITIES")
    assert bool(wf.surrogate_tree(function, X).classes) == (is_classifier or kind == "SCORES")
    y = function(X)
    y = y.argmax(axis=1) if kind == "PROBABILITIES" else y
    metrics = wf.permutation_importance(function, X, y, repeats=2).metrics
    assert metrics == ("accuracy" if is_classifier else "r2",)


@every_function
def test_the_pages_agree(function, kind, classes):
    task = Task.of(function, read_rows(function, X), None, _core.Job(1))
    assert bool(task.classes) == (kind in ("LABELS", "PROBABILITIES"))


def test_report_of_booleans_has_rules_and_counterfactuals():
    pytest.importorskip("matplotlib")
    report = wf.report(lambda X: X[:, 0] > 0, X[:60], (X[:60, 0] > 0).astype(int))
    assert report.results["Surrogate tree"].output == "probability"
    assert sum(name.startswith("Counterfactual") for name in report.results) >= 2


def test_explicit_arguments_win():
    labels, within_range = FUNCTIONS["0 and 1"][0], FUNCTIONS["regression in 0..1"][0]
    assert not wf.surrogate_tree(labels, X, output="raw").classes
    assert wf.surrogate_tree(within_range, X, output="label").classes[1] == 1
    anchor = wf.anchors(within_range, ROW, background=X, target=(0.55, 1), budget=2000)[0]
    assert (anchor.prediction.low, anchor.prediction.high) == (0.55, 1)
