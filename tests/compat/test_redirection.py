import importlib
import io
import multiprocessing.spawn
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from whyfast import InputError, compat
from whyfast.compat import shap as drop_in
from whyfast.compat.shap._serializable import Deserializer, Serializable, Serializer


@pytest.fixture
def installed():
    compat.install()
    yield
    compat.uninstall()


def test_a_library_and_its_submodules_are_the_drop_ins_own_modules(installed):
    import shap
    from shap.links import logit

    assert shap is drop_in
    assert logit is importlib.import_module("whyfast.compat.shap.links").logit


def test_a_submodule_that_is_not_covered_is_missing_under_its_own_name(installed):
    with pytest.raises(ModuleNotFoundError, match=r"'shap\.nothing'"):
        importlib.import_module("shap.nothing")


def test_a_library_imported_earlier_gives_way_and_comes_back(monkeypatch):
    original = type(sys)("shap")
    monkeypatch.setitem(sys.modules, "shap", original)
    compat.install("shap")
    compat.install("shap")
    served = importlib.import_module("shap")
    compat.uninstall()
    assert served is drop_in
    assert importlib.import_module("shap") is original


def test_an_unknown_library_is_refused():
    with pytest.raises(InputError, match="'shap'"):
        compat.install("eli5")


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]])
def test_a_program_runs_as_main_with_its_arguments_neighbours_and_exit_code(tmp_path, how):
    (tmp_path / "neighbour.py").write_text("")
    (tmp_path / "program.py").write_text(
        "import sys, neighbour, shap\nprint(__name__, shap.__name__, sys.argv[1:])\nsys.exit(3)"
    )
    command = [sys.executable, "-m", "whyfast.compat", *how, "--", "-m", "-h"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "__main__ whyfast.compat.shap ['--', '-m', '-h']\n"
    assert done.returncode == 3


def run_program(folder, text, files=None):
    """Run a program on the drop-ins. The files stand in front of the installed packages."""
    for name, content in {"program.py": text, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    paths = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-m", "whyfast.compat", "program.py"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done


WORKERS = """
import multiprocessing, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
import anchor

def at_top(): return anchor.__name__
def inside():
    import anchor
    return anchor.__name__
def in_worker(method, function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(function, *args).result()

if __name__ == "__main__":
    import joblib
    print(in_worker("spawn", in_worker, "spawn", at_top))
    print(in_worker(multiprocessing.get_all_start_methods()[-1], at_top))
    print(*joblib.Parallel(2)([joblib.delayed(inside)()]), flush=True)
    subprocess.run([sys.executable, "-c", "import anchor; print(anchor.__name__)"])
"""


def test_workers_and_their_workers_follow_the_parent_but_other_processes_do_not(tmp_path):
    done = run_program(tmp_path, WORKERS, {"anchor/__init__.py": ""})
    assert done.stdout.split() == ["whyfast.compat.anchor"] * 3 + ["anchor"]


def test_after_uninstalling_workers_are_told_nothing():
    before = multiprocessing.spawn.get_preparation_data("worker")
    compat.install()
    compat.uninstall()
    assert multiprocessing.spawn.get_preparation_data("worker") == before
    assert b"whyfast" not in pickle.dumps([*multiprocessing.Process()._config])


OLD_SHAP = {
    "shap-0.1.dist-info/METADATA": "Name: shap\nVersion: 0.1\n",
    "shap/__init__.py": """
print("imported")
import shap.links
def rare(): return shap.links.identity
class TreeExplainer:
    def __init__(self, model, data): self.data = data
    supports_model_with_masker = staticmethod(lambda model, masker: True)
Explainer = TreeExplainer
""",
    "shap/links.py": "identity = 'own link'",
    "shap/hidden/__init__.py": "",
    "shap/hidden/_inner.py": "from ..links import identity",
    "gpboost.py": "class Booster: pass",
}
FALLBACK = """
import importlib.metadata, gpboost, shap
print(importlib.metadata.version("shap") == shap.__version__, hasattr(shap, "nothing"))
print(shap.rare(), shap.rare())
from shap.hidden._inner import identity
import shap.links
from shap.explainers._permutation import PermutationExplainer
print(identity, shap.links.identity, PermutationExplainer is shap.PermutationExplainer)
for explainer in shap.TreeExplainer, shap.TreeExplainer, shap.Explainer:
    print(explainer(gpboost.Booster(), "rows").data)
"""


def test_the_installed_library_serves_only_what_the_drop_in_lacks_and_warns_once(tmp_path):
    done = run_program(tmp_path, FALLBACK, OLD_SHAP)
    assert done.stdout.splitlines() == [
        "True False",
        "imported",
        "own link own link",
        "own link identity True",
        *["rows"] * 3,
    ]
    assert done.stderr.count("cover shap.rare,") == 1
    assert done.stderr.count("cover shap.TreeExplainer for a Booster") == 1


class SavesItself(drop_in.KernelExplainer):
    """Saves and loads in the way that shap asks of its subclasses."""

    def save(self, out_file):
        pickle.dump(type(self), out_file)
        with Serializer(out_file, "mine", version=1) as block:
            block.save("model", self.model)
            block.save("data", self.data.data, lambda array, file: np.save(file, array))

    @classmethod
    def load(cls, in_file, instantiate=True):
        arguments = Serializable.load(in_file, instantiate=False)
        with Deserializer(in_file, "mine", min_version=0, max_version=1) as block:
            return arguments | {"model": block.load("model"), "data": block.load("data", np.load)}


def test_an_explainer_with_a_save_of_its_own_is_loaded_by_the_base_class():
    file = io.BytesIO()
    SavesItself(lambda rows: rows @ [1, 2], np.zeros((1, 2))).save(file)
    file.seek(0)
    np.testing.assert_allclose(drop_in.Explainer.load(file).shap_values(np.ones(2)), [1, 2])


def test_other_packages_find_the_names_that_they_import_from_shap(installed):
    from shap.explainers._exact import ExactExplainer
    from shap.plots.colors._colors import red_blue
    from shap.utils._legacy import Data, DenseDataWithIndex

    assert ExactExplainer is drop_in.ExactExplainer
    assert red_blue is drop_in.plots.colors.red_blue
    assert issubclass(DenseDataWithIndex, Data)
