"""`shap.utils`."""

from typing import Any

from whyfast.compat._fallback import missing_name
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


def __getattr__(name: str) -> Any:
    """Import a name from the explainers or the plots late, since they import this package."""
    if name == "MaskedModel":
        from whyfast.compat.shap.explainers._mask_game import MaskedModel

        return MaskedModel
    if name not in ("approximate_interactions", "potential_interactions"):
        return missing_name(__name__, name)
    from whyfast.compat.shap.plots import _scatter

    return getattr(_scatter, name)
