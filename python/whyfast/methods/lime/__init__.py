"""LIME: a simple model, fitted to the model's answers on the neighbours of one input."""

from whyfast.methods.lime.parts import lime_image, lime_text
from whyfast.methods.lime.table import lime

__all__ = ["lime", "lime_image", "lime_text"]
