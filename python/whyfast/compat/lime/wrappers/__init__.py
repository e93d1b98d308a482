"""Other libraries' functions, as lime's explainers take them."""

from whyfast.compat.lime.wrappers import scikit_image

__all__ = ["scikit_image"]
