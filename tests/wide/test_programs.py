"""Packages that depend on shap, run unchanged on the drop-in and on shap."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("shap")

PROGRAM = """
import json, numpy as np, optuna, pandas as pd
from optuna_integration.shap import ShapleyImportanceEvaluator
from probatus.interpret import ShapModelInterpreter
from sklearn.ensemble import RandomForestClassifier

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["a", "b", "c"])
y = (X.a + X.b * X.c > 0).astype(int)
model = RandomForestClassifier(5, random_state=0).fit(X, y)
interpreter = ShapModelInterpreter(model, random_state=0)
table = interpreter.fit_compute(X[:60], X[60:], y[:60], y[60:])
interpreter.plot("summary", show=False)
interpreter.plot("sample", samples_index=[60], show=False)

study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
study.optimize(lambda trial: 5 * trial.suggest_float("x", 0, 1) + trial.suggest_int("n", 0, 1), 20)
sizes = ShapleyImportanceEvaluator(seed=0).evaluate(study)
print(json.dumps([*table.to_numpy().ravel(), sizes["x"], sizes["n"]]))
"""


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_probatus_and_optuna_give_the_numbers_that_they_give_on_shap(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    ours = run("-W", "error:whyfast does not cover", "-m", "whyfast.compat", program)
    np.testing.assert_allclose(json.loads(ours), json.loads(run(program)), atol=1e-7)


LOAD = """
import pickle, sys, whyfast.compat._redirection as redirection
redirection.installed_folder = lambda library: None  # As if neither shap nor slicer were there.
redirection.install()
column = pickle.load(open(sys.argv[1], "rb"))[:, "b"]
print(column.values, column.data, column.base_values, sys.modules["slicer"].__name__)
"""


def test_an_explanation_that_shap_pickled_loads_without_shap(tmp_path):
    import shap

    values = np.arange(6).reshape(3, 2)
    whole = shap.Explanation(values, np.array([7, 8, 9]), -values, feature_names=["a", "b"])
    (file := tmp_path / "values.pickle").write_bytes(pickle.dumps(whole[1:]))
    assert run("-c", LOAD, file).strip() == b"[3 5] [-3 -5] [8 9] whyfast.compat.shap._slicer"


PRIVATE_NAMES = """
import shap
from shap.actions._action import Action
from shap.explainers._coalition import create_partition_hierarchy
from shap.explainers.other._maple import MAPLE
from shap.models._model import Model
from shap.models._text_generation import TextGeneration

print(Action is shap.actions.Action, Model is shap.models.Model, Model.__module__)
print(*(served.__module__ for served in (create_partition_hierarchy, MAPLE, TextGeneration)))
"""


def test_private_modules_give_the_drop_ins_classes_and_else_those_of_shap(tmp_path):
    (program := tmp_path / "program.py").write_text(PRIVATE_NAMES)
    assert run("-m", "whyfast.compat", program).decode().split() == [
        *("True", "True", "whyfast.compat.shap.models", "shap.explainers._coalition"),
        *("shap.explainers.other._maple", "shap.models._text_generation"),
    ]


SERVED_EXPLAINER = """
import pickle, threading, numpy as np, shap
from sklearn.ensemble import RandomForestClassifier
from whyfast.compat.shap._original import OriginalExplainer

X = np.random.default_rng(0).normal(size=(60, 3))
model = RandomForestClassifier(3, random_state=0).fit(X, X[:, 0] > 0)
explainer = OriginalExplainer("TreeExplainer", (model,), {})
# As for a Spark model: shap lets go of it, since it cannot be pickled.
model.lock, explainer.model.original_model = threading.RLock(), None
found = pickle.loads(pickle.dumps(explainer))(X)
np.testing.assert_allclose(found.values.sum(1) + found.base_values, model.predict_proba(X), 0, 1e-9)
print(type(found) is shap.Explanation)
"""


def test_an_explainer_that_shap_serves_is_pickled_without_the_programs_model(tmp_path):
    (program := tmp_path / "program.py").write_text(SERVED_EXPLAINER)
    assert run("-m", "whyfast.compat", program).strip() == b"True"
