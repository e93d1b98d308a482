import importlib
import subprocess
import sys

import pytest

from whyfast import InputError, compat
from whyfast.compat import shap as drop_in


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
