"""The result of `sanity_check`, and how its verdict is decided."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats, Frame
from whyfast._results.result import Result, format_count, format_table
from whyfast._tables.arrays import DenseBackend
from whyfast.nn._base.words import Tokens

UNCHANGED, SHUFFLED_LABELS = "(unchanged)", "(shuffled labels)"
"""The two stages that are not layers."""

_MARGIN = 1 / 3
"""The fraction of the way from the control's correlation to 1 by which a method's may exceed it."""

_Verdict = Literal["passes", "fails", "inconclusive"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SanityCheck(Result):
    """An attribution's similarity to the original after each stage. Measures are (stages,).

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
        least_rank_correlations: The minimum over the draws, so that no chance similarity fails a
            method.
        least_absolute_rank_correlations: The same for the magnitudes.
        control_correlations: That of the magnitudes of gradient × input. It is measured only where
            the method's magnitudes survive a stage that bears on the verdict, and is otherwise NaN.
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
    least_absolute_rank_correlations: Floats | None = None
    control_correlations: Floats | None = None
    threshold: float
    maps: Floats
    inputs: NDArray[Any]
    input_count: int
    tokens: tuple[Tokens, ...] | None = None
    feature_names: tuple[str, ...] | None = None

    @property
    def verdict(self) -> _Verdict:
        """The method fails if its values or magnitudes survive random layers or shuffled labels."""
        return self._verdict_and_reason()[0]

    @property
    def reason(self) -> str:
        """The reason for the verdict."""
        return self._verdict_and_reason()[1]

    def to_frame(self) -> Frame:
        """Return a row for each stage."""
        return DenseBackend().frame(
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
        measures = zip(
            self.rank_correlations, self.absolute_rank_correlations, self.ssim, strict=True
        )
        lines = [
            (stage, *(f"{value:.2f}" for value in values))
            for stage, values in zip(self.stages, measures, strict=True)
        ]
        header = ("random down to", "rank correlation", "of magnitudes", "SSIM")
        return (
            f"SanityCheck of {self.method} on {format_count(self.input_count, 'input')}: "
            f"{self.verdict}\n{self.reason}\n{format_table([header, *lines], '<>>>')}"
        )

    def _verdict_and_reason(self) -> tuple[_Verdict, str]:
        is_alike = self.least_rank_correlations >= self.threshold
        if not is_alike[0]:
            return "inconclusive", "It differs between two runs on the same model."
        has_labels = self.stages[-1] == SHUFFLED_LABELS
        last = len(self.stages) - 1 - has_labels
        half = middle_stage(last)
        tested = {half: f"with random weights down to {self.stages[half]!r}"}
        tested = {last: "when all the tested weights are random"} | (tested if half < last else {})
        tested |= {last + 1: "on a model of shuffled labels"} if has_labels else {}
        for stage, where in tested.items():
            if is_alike[stage]:
                return "fails", f"It stays alike {where}."
        minima = self.least_absolute_rank_correlations
        alike = [s for s in tested if self.absolute_rank_correlations[s] >= self.threshold]
        surviving = [stage for stage in alike if not self._is_like_control(stage, stage < last)]
        for stage in surviving:
            if minima is None or minima[stage] >= self.threshold:
                return "fails", f"Its magnitudes stay alike {tested[stage]}."
        if surviving:
            where = tested[surviving[0]]
            return "inconclusive", f"Its magnitudes stay alike {where}, though not in every draw."
        reason = f"It depends on the weights{' and on the labels' * has_labels}."
        return "passes", reason + " Its magnitudes change as gradient × input's do." * bool(alike)

    def _is_like_control(self, stage: int, is_partly_trained: bool) -> bool:
        """Return whether magnitudes survive a stage hardly more than gradient × input's do.

        Where nothing trained is left, that excuses a correlation only up to halfway from the
        threshold to 1. Beyond that the input decides the magnitudes, whatever the control does.
        """
        if self.control_correlations is None:
            return False
        control = self.control_correlations[stage]
        correlation = self.absolute_rank_correlations[stage]
        ceiling = 1 if is_partly_trained else (1 + self.threshold) / 2
        return bool(correlation < control + _MARGIN * (1 - control) and correlation < ceiling)


def middle_stage(layers: int) -> int:
    """Return the stage after which half of the layers are random."""
    return (layers + 1) // 2
