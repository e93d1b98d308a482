"""Names that a drop-in lacks, served by the original library where that is installed."""

import importlib
import re
import sys
import warnings
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from whyfast.compat._redirection import (
    DROP_INS,
    FLAT_PACKAGES,
    installed_folder,
    original_names,
    served_name,
    suspended,
)
from whyfast.compat._unsupported import FallbackWarning


def serve_missing_names(library: str) -> None:
    """Give each imported module of a drop-in a `__getattr__` that falls back on the original."""
    for name, module in [*sys.modules.items()]:
        if f"{name}.".startswith(f"{DROP_INS[library]}."):
            vars(module).setdefault("__getattr__", partial(missing_name, name))
            if original_names(name)[0] in FLAT_PACKAGES:
                # Python looks for submodules only in a module that has a search path.
                vars(module).setdefault("__path__", [])


def missing_name(module: str, name: str) -> Any:
    """Look up what a drop-in's module lacks: a submodule of its own, or the original's name."""
    original, *aliases = original_names(module)
    path = f"{original}.{name}"
    if not name.startswith("__"):
        is_package = hasattr(sys.modules[module], "__path__")
        if is_package and find_spec(served_name(path)):
            return importlib.import_module(served_name(path))
        if is_package and original_source(path):
            return original_module(path)
        # Tools probe every module for names, which must not cost an import of the original.
        for candidate in original, *aliases:
            source = original_source(candidate)
            if not source or not re.search(rf"\b{re.escape(name)}\b", source.read_text("utf-8")):
                continue
            if hasattr(found := import_original(candidate), name):
                warn_once(f"{candidate}.{name}")
                return getattr(found, name)
    raise AttributeError(
        f"whyfast's {original} has no {name!r}, nor has an installed {path.partition('.')[0]}."
    )


@cache
def original_source(module: str) -> Path | None:
    """Return the file of an original library's module, without importing anything."""
    library, *parts = module.split(".")
    if (folder := installed_folder(library)) is None:
        return None
    path = folder.joinpath(*parts)
    files = path / "__init__.py", *path.parent.glob(f"{path.name}.*")
    return next(
        (file for file in files if file.suffix in (".py", ".so", ".pyd") and file.exists()), None
    )


def import_original(module: str) -> ModuleType:
    with suspended(module.partition(".")[0]):
        return importlib.import_module(module)


def original_module(module: str) -> ModuleType:
    """Import a module that only the original has, with a warning."""
    found = import_original(module)
    warn_once(module)
    return found


@cache
def warn_once(what: str) -> None:
    message = f"whyfast does not cover {what}, so the installed library serves it."
    warnings.warn(message, FallbackWarning, stacklevel=4)
