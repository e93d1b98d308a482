"""`shap.utils`."""

import importlib
from typing import Any

from whyfast.compat.shap.utils import _exceptions, _warnings
from whyfast.compat.shap.utils._clustering import (
    hclust,
    hclust_ordering,
    partition_tree,
    partition_tree_shuffle,
)
from whyfast.compat.shap.utils._general import (
    OpChain,
    assert_import,
    convert_name,
    format_value,
    ordinal_str,
    safe_isinstance,
    sample,
)

__all__ = [
    "OpChain",
    "_exceptions",
    "_warnings",
    "assert_import",
    "convert_name",
    "format_value",
    "hclust",
    "hclust_ordering",
    "ordinal_str",
    "partition_tree",
    "partition_tree_shuffle",
    "safe_isinstance",
    "sample",
]

_ABOVE = {
    "MaskedModel": "explainers._mask_game",
    "approximate_interactions": "plots._scatter",
    "potential_interactions": "plots._scatter",
}


def __getattr__(name: str) -> Any:
    """A name that stands on the explainers or on the plots, which themselves import this."""
    if name not in _ABOVE:
        raise AttributeError(f"whyfast's shap.utils has no {name!r}.")
    return getattr(importlib.import_module(f"whyfast.compat.shap.{_ABOVE[name]}"), name)
