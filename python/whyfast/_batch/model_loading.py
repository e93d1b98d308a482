"""Loading a model from a file, or from `module:attribute`."""

import importlib
import os
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from whyfast._base.extras import require
from whyfast._loading import is_pickle, load, load_pickle
from whyfast._methods.shapley.explainer import ShapleyExplainer
from whyfast._models.trees import saved_model
from whyfast._saved.container import is_saved_file
from whyfast.errors import InputError, ModelError

# Types that skops does not vouch for, but that hold only a fitted model's data.
_TRUSTED = re.compile(
    r"numpy\.dtype|collections\.(OrderedDict|defaultdict)"
    r"|sklearn\.(tree\._tree\.Tree|compose\._column_transformer\.\w+|_loss\.[\w.]+"
    r"|ensemble\._hist_gradient_boosting\.\w+\.[A-Z_]\w+|neural_network\._stochastic_optimizers\.\w+)"
    r"|xgboost\.(core\.Booster|sklearn\.XGB\w+)|lightgbm\.(basic\.Booster|sklearn\.LGBM\w+)"
    r"|catboost\.core\.CatBoost\w*"
)


class LoadedModel(NamedTuple):
    """A model, the files that it came from, and the explainer that held it, if one did."""

    model: Any
    files: list[Path]
    explainer: ShapleyExplainer | None = None

    def defaults(self, method: str, *, has_background: bool) -> dict[str, Any]:
        """Return the explainer's background and options, as far as a job can use them."""
        if self.explainer is None:
            return {}
        options = self.explainer.options() if method == "shapley" else {}
        options["background"] = self.explainer._background
        unused = {"threads", "progress"}
        unused |= {"background", "background_weights"} if has_background else set()
        return {name: x for name, x in options.items() if x is not None and name not in unused}


def load_model(model: Any, *, trust_pickle: bool) -> LoadedModel:
    """Load the model that a name stands for, or a list of them. A model object stays as it is."""
    if isinstance(model, str | os.PathLike):
        return _unwrapped(*_load_named(model, trust_pickle))
    if type(model) in (list, tuple):
        members = [load_model(member, trust_pickle=trust_pickle) for member in model]
        files = [path for member in members for path in member.files]
        return LoadedModel([member.model for member in members], files)
    return model if isinstance(model, LoadedModel) else _unwrapped(model, [])


def _unwrapped(model: Any, files: list[Path]) -> LoadedModel:
    if isinstance(model, ShapleyExplainer):
        return LoadedModel(model.model, files, model)
    return LoadedModel(model, files)


def _load_named(model: str | os.PathLike[str], trust_pickle: bool) -> tuple[Any, list[Path]]:
    path = Path(model)
    if not path.is_file():
        if named := re.fullmatch(r"([\w.]+):([\w.]+)", str(model)):
            return _import_model(*named.groups())
        raise InputError(f"The model {model} is no file, nor of the form module:attribute.")
    if is_saved_file(path):
        return load(path), [path]
    is_pickled = is_pickle(path)
    if not is_pickled and path.suffix.lower() != ".skops":
        return saved_model.load_model(path), [path]
    if is_pickled and not trust_pickle:
        raise _untrusted_error(f"{path} is a pickle, which runs code when it is loaded.")
    try:
        if is_pickled:
            return load_pickle(path), [path]
        skops = require("skops.io", "batch")
        types = skops.get_untrusted_types(file=path)
        unknown = [name for name in types if not _TRUSTED.fullmatch(name)]
        if trust_pickle or not unknown:
            return skops.load(path, trusted=types), [path]
    except ImportError:
        raise
    except Exception as error:
        raise ModelError(f"{path} cannot be loaded: {type(error).__name__}: {error}") from error
    raise _untrusted_error(f"{path} holds {', '.join(unknown)}, which may run code.")


def _untrusted_error(reason: str) -> InputError:
    return InputError(f"{reason} If you trust its source, pass --trust-pickle (trust_pickle=True).")


def _import_model(name: str, attribute: str) -> tuple[Any, list[Path]]:
    # As with `python -m`, modules of the working directory can be named.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(name)
        model = reduce(getattr, attribute.split("."), module)
    except (ModuleNotFoundError, AttributeError) as error:
        raise InputError(f"The model {name}:{attribute} cannot be found: {error}.") from error
    file = getattr(module, "__file__", None)
    return model, [Path(file)] if file else []
