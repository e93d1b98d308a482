"""Plots of the results of `whyfast.nn`, which each result's `plot()` draws."""

from collections.abc import Callable
from typing import Any

from whyfast.plot.nn.attention import attention_maps, selector_sizes
from whyfast.plot.nn.chains import chain
from whyfast.plot.nn.checks import adversarial_examples, faithfulness_curves, sanity_stages
from whyfast.plot.nn.concepts import concept_scores, dissection
from whyfast.plot.nn.corrections import corrections
from whyfast.plot.nn.embedding import embedding, interpolation
from whyfast.plot.nn.features import top_examples, visualization
from whyfast.plot.nn.filters import soft_path, soft_tree
from whyfast.plot.nn.penalties import path_lengths, rule_agreement
from whyfast.results.nn.adversarial import Adversarial
from whyfast.results.nn.attention import AttentionMaps
from whyfast.results.nn.concepts import ConceptScores, Dissection
from whyfast.results.nn.corrections import Corrections
from whyfast.results.nn.embedding import Embedding, Interpolation
from whyfast.results.nn.faithfulness import Faithfulness
from whyfast.results.nn.features import TopExamples, Visualization
from whyfast.results.nn.markov import MarkovChain
from whyfast.results.nn.penalties import PathLengths, RuleAgreement
from whyfast.results.nn.sanity import SanityCheck
from whyfast.results.nn.selection import Selector
from whyfast.results.nn.soft_tree import SoftPath, SoftTree

PLOTS: dict[type, Callable[..., Any]] = {
    Adversarial: adversarial_examples,
    AttentionMaps: attention_maps,
    Faithfulness: faithfulness_curves,
    SanityCheck: sanity_stages,
    Selector: selector_sizes,
    ConceptScores: concept_scores,
    Corrections: corrections,
    Dissection: dissection,
    Embedding: embedding,
    Interpolation: interpolation,
    MarkovChain: chain,
    PathLengths: path_lengths,
    RuleAgreement: rule_agreement,
    SoftPath: soft_path,
    SoftTree: soft_tree,
    TopExamples: top_examples,
    Visualization: visualization,
}
