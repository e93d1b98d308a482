"""Influential instances: what deleting a training row would do to a model."""

from whyfast.methods.influence.function import influence

__all__ = ["influence"]
