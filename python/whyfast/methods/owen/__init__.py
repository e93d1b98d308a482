"""Owen values: Shapley values that keep nested groups of features together."""

from whyfast.methods.owen.functions import owen, owen_image, owen_text

__all__ = ["owen", "owen_image", "owen_text"]
