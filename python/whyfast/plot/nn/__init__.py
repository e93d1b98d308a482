"""Plots of the results of `whyfast.nn`, which each result's `plot()` draws."""

from collections.abc import Callable
from typing import Any

from whyfast.plot.nn.concepts import concept_scores, dissection
from whyfast.plot.nn.corrections import corrections
from whyfast.plot.nn.embedding import embedding, interpolation
from whyfast.plot.nn.features import top_examples, visualization
from whyfast.results.nn.concepts import ConceptScores, Dissection
from whyfast.results.nn.corrections import Corrections
from whyfast.results.nn.embedding import Embedding, Interpolation
from whyfast.results.nn.features import TopExamples, Visualization

PLOTS: dict[type, Callable[..., Any]] = {
    ConceptScores: concept_scores,
    Corrections: corrections,
    Dissection: dissection,
    Embedding: embedding,
    Interpolation: interpolation,
    TopExamples: top_examples,
    Visualization: visualization,
}
