"""shap's own explainers, for the models that only they can read."""

import importlib
import inspect
import pickle
from functools import partial
from typing import Any

import cloudpickle

from whyfast.compat._fallback import import_original, original_source, warn_once
from whyfast.compat._redirection import suspended
from whyfast.compat.shap import links, maskers
from whyfast.compat.shap._explanation import from_original

_TREE_PACKAGES = {
    "causalml",
    "econml",
    "gpboost",
    "imblearn",
    "ngboost",
    "pyod",
    "pyspark",
    "skopt",
}
_NETWORK_PACKAGES = {"keras", "tensorflow", "tf_keras"}


class OriginalExplainer:
    """One of shap's own explainers, whose results are the drop-in's explanations."""

    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._explainer = _call(getattr(import_original("shap"), name), *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._explainer, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._explainer, name)
        return partial(_call, value) if inspect.ismethod(value) else value

    def __getstate__(self) -> bytes:
        # shap's explainer can be pickled even where its model cannot, as in Spark.
        with suspended("shap"):
            return bytes(cloudpickle.dumps(self._explainer))

    def __setstate__(self, state: bytes) -> None:
        with suspended("shap"):
            self._explainer = pickle.loads(state)


def original_explainer(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Build shap's explainer if the model needs it and shap is installed; else return None."""
    model = args[0] if args else kwargs.get("model")
    if not kind.__module__.startswith("whyfast.") or not _needs_original(kind.__name__, model):
        return None
    if original_source("shap") is None:
        return None
    warn_once(f"shap.{kind.__name__} for a {type(model).__name__}")
    return OriginalExplainer(kind.__name__, args, kwargs)


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    # shap recognises its own classes by their names in `sys.modules`.
    with suspended("shap"):
        shap = importlib.import_module("shap")
        named = {name: _convert(value, shap) for name, value in kwargs.items()}
        return from_original(function(*(_convert(value, shap) for value in args), **named))


def _needs_original(explainer: str, model: Any) -> bool:
    from whyfast.compat.shap.explainers._tree import TreeExplainer

    first = model[0] if isinstance(model, tuple | list) and model else model
    packages = {kind.__module__.partition(".")[0] for kind in type(first).__mro__}
    if explainer in ("DeepExplainer", "GradientExplainer"):
        return bool(packages & _NETWORK_PACKAGES)
    if "shap" in packages or (hasattr(type(model), "can_generate") and model.can_generate()):
        return True
    if explainer not in ("Explainer", "TreeExplainer") or not packages & _TREE_PACKAGES:
        return False
    # Only some of these packages' models are made of trees.
    is_trees = explainer == "TreeExplainer" or _is_read_by_original(model)
    return is_trees and not TreeExplainer.supports_model_with_masker(model, None)


def _is_read_by_original(model: Any) -> bool:
    if original_source("shap") is None:
        return False
    return bool(import_original("shap").TreeExplainer.supports_model_with_masker(model, None))


def _convert(value: Any, shap: Any) -> Any:
    """Convert one of the drop-in's links or maskers to shap's."""
    if value is links.identity or value is links.logit:
        return getattr(shap.links, value.__name__)
    if isinstance(value, maskers.Independent):
        return shap.maskers.Independent(value.table, max_samples=value.shape[0])
    if isinstance(value, maskers.Text):
        options = value.mask_token, value.collapse_mask_token, value.output_type
        return shap.maskers.Text(value.tokenizer, *options)
    return value
