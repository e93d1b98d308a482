"""The nearest rows that get another prediction."""

from whyfast.methods.counterfactuals.function import counterfactuals

__all__ = ["counterfactuals"]
