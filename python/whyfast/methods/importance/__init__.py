"""Permutation importance."""

from whyfast.methods.importance.function import permutation_importance

__all__ = ["permutation_importance"]
