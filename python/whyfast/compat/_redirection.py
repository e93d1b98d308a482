"""Redirecting `import shap` and the other libraries' imports to the drop-ins.

A finder at the front of `sys.meta_path` resolves each library's name and its submodules to the
drop-in's own module objects, so that a class is the same class under either name.
"""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from whyfast._base.validation import check_choice
from whyfast.compat._workers import pass_on

DROP_INS = {
    "shap": "whyfast.compat.shap",
    "lime": "whyfast.compat.lime",
    "anchor": "whyfast.compat.anchor",
    "sklearn.inspection": "whyfast.compat.inspection",
}
_SHARED_MODULES = {
    "shap.explainers._agnostic": (
        "_additive",
        "_coalition",
        "_exact",
        "_partition",
        "_permutation",
    ),
    "shap.explainers._deep": ("_gradient",),
    "shap.explainers._kernel": ("_sampling",),
    "shap.maskers._composite": ("_fixed", "_fixed_composite", "_output_composite"),
    "shap.plots._bar": ("_group_difference",),
    "shap.plots._beeswarm": ("_heatmap", "_violin"),
    "shap.plots._scatter": ("_embedding", "_monitoring"),
}
"""The drop-in's modules that also stand for others of shap's in the same package."""

FLAT_PACKAGES = {
    "shap.actions": ("_action", "_optimizer"),
    "shap.explainers._deep": (),
    "shap.explainers.other": ("_coefficient", "_treegain"),
    "shap.models": ("_model", "_transformers_pipeline"),
    "shap.plots.colors": ("_colors",),
}
"""shap's packages that are one file in the drop-in, and the submodules that it also stands for."""

_ALIASES = {
    f"{module.rpartition('.')[0]}.{name}": module
    for module, names in _SHARED_MODULES.items()
    for name in names
} | {f"{module}.{name}": module for module, names in FLAT_PACKAGES.items() for name in names}

_SLICER_MODULES = ("slicer", "slicer.slicer", "slicer.slicer_internal")
"""The modules of another package that the pickle of one of shap's explanations names."""


def install(*libraries: str) -> None:
    """Redirect later imports of the libraries to whyfast, whether or not they are installed.

    Names that were imported before keep their meaning, so call this first. Workers that
    multiprocessing or joblib start later do the same.

    Args:
        libraries: Any of "shap", "lime", "anchor" and "sklearn.inspection". By default, all.
    """
    for library in libraries:
        check_choice("library", library, DROP_INS)
    for library in libraries or DROP_INS:
        if library not in _FINDER.displaced and find_spec(DROP_INS[library]):
            _FINDER.displaced[library] = _evict(library)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    pass_on(install, (*_FINDER.displaced,))


def uninstall() -> None:
    """Let later imports reach the libraries themselves again."""
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
    for library in [*_FINDER.displaced]:
        _restore(library)
    pass_on(install, ())


@contextmanager
def suspended(library: str) -> Iterator[None]:
    """Inside this block, imports of a library reach the library itself."""
    if library not in _FINDER.displaced:
        yield
        return
    served = _evict(library)
    _restore(library)
    try:
        yield
    finally:
        _FINDER.displaced[library] = _evict(library)
        sys.modules.update(served)


def served_name(module: str) -> str:
    """Return the name of the drop-in's module that stands for one of a library's."""
    library = _library_of(module, DROP_INS) or ""
    return DROP_INS[library] + _ALIASES.get(module, module).removeprefix(library)


def original_names(module: str) -> list[str]:
    """Return the names of the library's modules for which one of the drop-in's stands."""
    name = module.removeprefix("whyfast.compat.")
    return [name, *(alias for alias, target in _ALIASES.items() if target == name)]


def installed_folder(library: str) -> Path | None:
    """Return the folder of the library itself, if it is installed."""
    specs = (finder.find_spec(library, None) for finder in sys.meta_path if finder is not _FINDER)
    origin = next((spec.origin for spec in specs if spec), None)
    return Path(origin).parent if origin and origin.endswith("__init__.py") else None


def _restore(library: str) -> None:
    modules = _FINDER.displaced.pop(library)
    _evict(library)
    sys.modules.update(modules)
    package, _, attribute = library.rpartition(".")
    if package in sys.modules and library in modules:
        setattr(sys.modules[package], attribute, modules[library])


def _evict(library: str) -> dict[str, ModuleType]:
    package, _, attribute = library.rpartition(".")
    if package in sys.modules:
        vars(sys.modules[package]).pop(attribute, None)
    return {name: sys.modules.pop(name) for name in [*sys.modules] if _library_of(name, [library])}


def _library_of(module: str, libraries: Iterable[str]) -> str | None:
    return next((library for library in libraries if f"{module}.".startswith(f"{library}.")), None)


class _Redirection(MetaPathFinder, Loader):
    def __init__(self) -> None:
        # For each library that is served, the modules that had been imported under its name.
        self.displaced: dict[str, dict[str, ModuleType]] = {}

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        library = _library_of(fullname, self.displaced)
        if library is None:
            is_needed = fullname in _SLICER_MODULES and "shap" in self.displaced
            if is_needed and installed_folder("slicer") is None:
                return ModuleSpec(fullname, self, loader_state="whyfast.compat.shap._slicer")
            return None
        served = served_name(fullname)
        if (served_spec := _whyfast_spec(served)) is not None:
            spec = ModuleSpec(fullname, self, origin=served_spec.origin, loader_state=served)
            spec.submodule_search_locations = served_spec.submodule_search_locations
            return spec
        from whyfast.compat._fallback import original_source

        return ModuleSpec(fullname, self) if original_source(fullname) else None

    def exec_module(self, module: ModuleType) -> None:
        from whyfast.compat._fallback import original_module

        assert module.__spec__ is not None
        name, served = module.__name__, module.__spec__.loader_state
        # An import gives whatever stands under its name once the module has run.
        sys.modules[name] = importlib.import_module(served) if served else original_module(name)

    def find_distributions(self, context: Any) -> Iterator[Any]:
        """Answer `importlib.metadata`."""
        from whyfast.compat._metadata import RELEASES, find_release

        for library in RELEASES.keys() & self.displaced.keys():
            yield from find_release(library, context)


def _whyfast_spec(module: str) -> ModuleSpec | None:
    try:
        return find_spec(module)
    except ModuleNotFoundError:  # Its package is the original's, too.
        return None


_FINDER = _Redirection()
