"""Plots of the results of `whyfast.nn`, which each result's `plot()` draws."""

from collections.abc import Callable
from typing import Any

from whyfast.nn._attribution.attention_result import AttentionMaps
from whyfast.nn._attribution.l2x_result import Selector
from whyfast.nn._concepts.bottleneck_result import Corrections
from whyfast.nn._concepts.concept_results import ConceptScores, Dissection
from whyfast.nn._concepts.embedding_results import Embedding, Interpolation
from whyfast.nn._concepts.visualization_results import TopExamples, Visualization
from whyfast.nn._distillation.markov_result import MarkovChain
from whyfast.nn._distillation.regularizer_results import PathLengths, RuleAgreement
from whyfast.nn._distillation.soft_tree_result import SoftPath, SoftTree
from whyfast.nn._evaluation.adversarial_result import Adversarial
from whyfast.nn._evaluation.faithfulness_result import Faithfulness
from whyfast.nn._evaluation.sanity_result import SanityCheck
from whyfast.nn._generation.result import Generation
from whyfast.plot._nn.attention import attention_maps, selector_fidelity
from whyfast.plot._nn.concept_bottleneck import corrections
from whyfast.plot._nn.concepts import concept_scores, dissection
from whyfast.plot._nn.embedding import embedding, interpolation
from whyfast.plot._nn.evaluation import adversarial_examples, faithfulness_curves, sanity_stages
from whyfast.plot._nn.feature_visualization import top_examples, visualization
from whyfast.plot._nn.generation import generation_heatmap
from whyfast.plot._nn.markov_chain import markov_chain
from whyfast.plot._nn.regularizers import path_lengths, rule_agreement
from whyfast.plot._nn.soft_tree import soft_path, soft_tree

PLOTS: dict[type, Callable[..., Any]] = {
    Adversarial: adversarial_examples,
    AttentionMaps: attention_maps,
    Faithfulness: faithfulness_curves,
    Generation: generation_heatmap,
    SanityCheck: sanity_stages,
    Selector: selector_fidelity,
    ConceptScores: concept_scores,
    Corrections: corrections,
    Dissection: dissection,
    Embedding: embedding,
    Interpolation: interpolation,
    MarkovChain: markov_chain,
    PathLengths: path_lengths,
    RuleAgreement: rule_agreement,
    SoftPath: soft_path,
    SoftTree: soft_tree,
    TopExamples: top_examples,
    Visualization: visualization,
}
