"""The explainers, under their long and their short names."""

from whyfast.compat.shap.explainers import other
from whyfast.compat.shap.explainers._agnostic import (
    AdditiveExplainer,
    CoalitionExplainer,
    ExactExplainer,
    PartitionExplainer,
    PermutationExplainer,
)
from whyfast.compat.shap.explainers._deep import DeepExplainer, GradientExplainer
from whyfast.compat.shap.explainers._kernel import KernelExplainer, SamplingExplainer
from whyfast.compat.shap.explainers._linear import LinearExplainer
from whyfast.compat.shap.explainers._tree import TreeExplainer

Additive, Coalition, Exact = AdditiveExplainer, CoalitionExplainer, ExactExplainer
Deep, Gradient = DeepExplainer, GradientExplainer
Kernel, Linear, Partition = KernelExplainer, LinearExplainer, PartitionExplainer
Permutation, Sampling, Tree = PermutationExplainer, SamplingExplainer, TreeExplainer

__all__ = [
    "AdditiveExplainer",
    "CoalitionExplainer",
    "DeepExplainer",
    "ExactExplainer",
    "GradientExplainer",
    "KernelExplainer",
    "LinearExplainer",
    "PartitionExplainer",
    "PermutationExplainer",
    "SamplingExplainer",
    "TreeExplainer",
    "other",
]
