"""Anchors: rules under which the model keeps its answer, with a certificate of how often."""

from whyfast.methods.anchors.table import anchors
from whyfast.methods.anchors.text import anchors_text

__all__ = ["anchors", "anchors_text"]
