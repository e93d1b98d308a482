"""The options of the anchor search, and which outputs count as the same prediction."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._base.validation import check_float, check_int, check_seed, format_list
from whyfast._models import PreparedModel, is_module
from whyfast._models.adapter import FunctionAdapter
from whyfast._models.function_kind import THRESHOLD, FunctionKind, infer_function_kind
from whyfast._models.registry import get_adapter
from whyfast._results.anchors import OutputRange
from whyfast.errors import InputError

_MAX_BEAM = 64
_MIN_BUDGET = 1000


class AnchorOptions:
    """Validated options. The core reads these attributes by name."""

    def __init__(
        self,
        precision: float,
        confidence: float,
        beam: int,
        max_conditions: int | None,
        budget: int,
        seed: int,
    ) -> None:
        for name, value in (("precision", precision), ("confidence", confidence)):
            if check_float(name, value, 0, 1) in (0, 1):
                raise InputError(f"{name} must be above 0 and below 1: no sample can show {value}.")
        self.precision, self.confidence = float(precision), float(confidence)
        self.beam = check_int("beam", beam, 1, _MAX_BEAM)
        self.max_conditions = (
            None if max_conditions is None else check_int("max_conditions", max_conditions)
        )
        self.budget = check_int("budget", budget, _MIN_BUDGET, 10**7)
        self.seed = check_seed(seed)

    @property
    def typical_rows(self) -> int:
        """How many rows the model usually predicts for one anchor."""
        return min(self.budget, 3000)

    def test_fields(
        self, path: Sequence[tuple[float, float]], bound: float, draws: int
    ) -> dict[str, Any]:
        """Return the fields of an anchor that come from its precision test."""
        precisions, coverages = zip(*path, strict=True)
        return {
            "precision": precisions[-1],
            "coverage": coverages[-1],
            "certified": bound >= self.precision,
            "lower_bound": bound,
            "draws": draws,
            "precisions": precisions,
            "coverages": coverages,
        }

    def metadata(self, output: str, scale: str, model_rows: int, reason: str) -> dict[str, Any]:
        return {
            "method": "anchors",
            "output": output,
            "scale": scale,
            "seed": self.seed,
            "model_rows": model_rows,
            "fallback_reason": reason,
            "asked_precision": self.precision,
            "confidence": self.confidence,
        }


class PredictionMatcher:
    """Decides which outputs count as the same prediction: a class, a side of a range, or nearby.

    Attributes:
        output: The model output to use; None for its probability or prediction.
    """

    def __init__(self, model: Any, target: Any, within: float | None) -> None:
        is_range = isinstance(target, tuple | list | np.ndarray | OutputRange)
        if within is not None and target is not None:
            raise InputError("Pass target or within, not both.")
        self._range = _parse_range(target) if is_range else None
        self._class = None if is_range else target
        self._within = None if within is None else check_float("within", within, 0)
        self.output = None if is_range or within is not None else "label"
        adapter = get_adapter(model)[0]
        is_function = isinstance(adapter, FunctionAdapter)
        # A torch module's probabilities come with classes, so no other output of it is one.
        self._may_be_probability = is_function and not is_module(adapter.model)
        self._is_regressor = not is_function and not adapter.is_classifier()

    def match(
        self, model: PreparedModel, outputs: Floats, sample_outputs: Floats
    ) -> list[tuple[Any, OutputRange]]:
        """Return, for each row of the (n, 1) `outputs`, its prediction and the matching range.

        Further `sample_outputs` help to tell regression outputs from class labels.
        """
        if model.core.outputs > 1:
            raise InputError(
                f"A range needs one output, but there are {format_list(model.output_names)}. Pass "
                "a function that gives the one of interest."
            )
        values: list[float] = outputs[:, 0].tolist()
        if self.output is None:
            return [(bounds, bounds) for bounds in map(self._matching_range, values)]
        if not model.classes:
            kind = infer_function_kind(np.concatenate([outputs, sample_outputs]))
            if kind is FunctionKind.PROBABILITY and self._may_be_probability:
                return [self._threshold_side(value) for value in values]
            self._require_classes(kind)
        if self._class is not None:
            values = [self._class_code(model.classes)] * len(values)
        labels = (model.classes[int(v)] if model.classes else int(v) for v in values)
        return [(label, OutputRange(v, v)) for label, v in zip(labels, values, strict=True)]

    def _matching_range(self, value: float) -> OutputRange:
        if self._range is None:
            margin = self._within or 0.0
            return OutputRange(value - margin, value + margin)
        if value < self._range.low:
            return OutputRange(-math.inf, math.nextafter(self._range.low, -math.inf))
        if value > self._range.high:
            return OutputRange(math.nextafter(self._range.high, math.inf), math.inf)
        return self._range

    def _threshold_side(self, probability: float) -> tuple[int, OutputRange]:
        """Return the class of a single probability, or the target class, and its range."""
        is_second = probability > THRESHOLD if self._class is None else self._class_code([0, 1])
        if is_second:
            return 1, OutputRange(math.nextafter(THRESHOLD, math.inf), math.inf)
        return 0, OutputRange(-math.inf, THRESHOLD)

    def _require_classes(self, kind: FunctionKind) -> None:
        are_classes = kind is FunctionKind.INTEGERS and not self._is_regressor
        if kind is not FunctionKind.LABELS and not are_classes:
            raise InputError(
                "The model gives amounts, so say which count as the same answer: "
                "target=(low, high), such as (0.5, 1) for a probability, or within= for a distance "
                "from each row's own."
            )

    def _class_code(self, classes: list[Any]) -> float:
        if not classes:
            return float(check_int("target", self._class, -(2**53), 2**53))
        if self._class not in classes:
            raise InputError(
                f"target is {self._class!r}, but the classes are {format_list(classes)}."
            )
        return float(classes.index(self._class))


def _parse_range(target: Any) -> OutputRange:
    if isinstance(target, OutputRange):
        return target
    try:
        low, high = target
        bounds = OutputRange(
            -math.inf if low is None else float(low), math.inf if high is None else float(high)
        )
    except (TypeError, ValueError):
        bounds = OutputRange(math.nan, math.nan)
    if not bounds.low <= bounds.high:
        raise InputError(
            f"A target range is (low, high), with None for an open end, not {target!r}."
        )
    return bounds
