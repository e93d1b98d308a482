"""The tabular interface of the anchor-exp package, over `whyfast.anchors`."""

from whyfast.compat._fallback import serve_missing_names
from whyfast.compat.anchor import anchor_explanation, anchor_tabular

__all__ = ["anchor_explanation", "anchor_tabular"]

serve_missing_names("anchor")
