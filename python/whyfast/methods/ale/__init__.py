"""Accumulated local effects (Apley and Zhu, 2020)."""

from whyfast.methods.ale.function import ale

__all__ = ["ale"]
