"""How much of an attribution survives when the model loses what it has learned."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from whyfast.results.nn.attribution import Tokens
from whyfast.results.result import Result, counted, text_table
from whyfast.tables.arrays import Dense
from whyfast.typing import Floats, Frame

UNCHANGED, LABELS = "(unchanged)", "(shuffled labels)"
"""The stages that are no layers."""

Verdict = Literal["passes", "fails", "inconclusive"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SanityCheck(Result):
    """How alike an attribution is to the original after each stage. Measures are (stages,).

    Means and standard errors are over the inputs and the draws of the weights.

    Attributes:
        stages: First the unchanged model, explained a second time. Then each layer, randomised
            together with all before it. Last, if there is one, the model of shuffled labels.
        rank_correlations: Spearman's, of the values with their signs. A map that is nowhere
            positive is negated first.
        rank_correlation_errors: Their standard errors.
        absolute_rank_correlations: Spearman's, of the magnitudes.
        absolute_rank_correlation_errors: Their standard errors.
        ssim: The structural similarity of the magnitudes.
        ssim_errors: Its standard errors.
        least_rank_correlations: The lowest among the draws, so that no chance likeness fails a
            method.
        threshold: The rank correlation from which two attributions count as alike.
        maps: The values of the first four inputs, summed over channels: (4, stages, ...).
        inputs: Those inputs.
        input_count: The number of all inputs.
        tokens: The tokens of those inputs, if they are texts.
        feature_names: Their columns, if they came from a frame.
    """

    stages: tuple[str, ...]
    rank_correlations: Floats
    rank_correlation_errors: Floats
    absolute_rank_correlations: Floats
    absolute_rank_correlation_errors: Floats
    ssim: Floats
    ssim_errors: Floats
    least_rank_correlations: Floats
    threshold: float
    maps: Floats
    inputs: NDArray[Any]
    input_count: int
    tokens: tuple[Tokens, ...] | None = None
    feature_names: tuple[str, ...] | None = None

    @property
    def verdict(self) -> Verdict:
        """It fails if it survives half or all of the layers being random, or shuffled labels."""
        return self._judged()[0]

    @property
    def reason(self) -> str:
        """Why, in words."""
        return self._judged()[1]

    def to_frame(self) -> Frame:
        """A row for each stage."""
        return Dense().frame(
            {
                "stage": np.array(self.stages, object),
                "rank_correlation": self.rank_correlations,
                "rank_correlation_error": self.rank_correlation_errors,
                "absolute_rank_correlation": self.absolute_rank_correlations,
                "absolute_rank_correlation_error": self.absolute_rank_correlation_errors,
                "ssim": self.ssim,
                "ssim_error": self.ssim_errors,
            }
        )

    def __repr__(self) -> str:
        """The verdict, and the measures of each stage."""
        measures = zip(
            self.rank_correlations, self.absolute_rank_correlations, self.ssim, strict=True
        )
        lines = [
            (stage, *(f"{value:.2f}" for value in own))
            for stage, own in zip(self.stages, measures, strict=True)
        ]
        header = ("random down to", "rank correlation", "of magnitudes", "SSIM")
        return (
            f"SanityCheck of {self.method} on {counted(self.input_count, 'input')}: "
            f"{self.verdict}\n{self.reason}\n{text_table([header, *lines], '<>>>')}"
        )

    def _judged(self) -> tuple[Verdict, str]:
        is_alike = self.least_rank_correlations >= self.threshold
        has_labels = self.stages[-1] == LABELS
        last = len(self.stages) - 1 - has_labels
        half = (last + 1) // 2
        if not is_alike[0]:
            return "inconclusive", "It differs between two runs on the same model."
        if is_alike[last]:
            return "fails", "It stays alike when all the tested weights are random."
        if is_alike[half]:
            return "fails", f"It stays alike with random weights down to {self.stages[half]!r}."
        if has_labels and is_alike[-1]:
            return "fails", "It stays alike on a model of shuffled labels."
        reason = f"It depends on the weights{' and on the labels' * has_labels}."
        if self.absolute_rank_correlations[last] >= self.threshold:
            reason += " Only its signs do, though: its magnitudes follow the input."
        return "passes", reason
