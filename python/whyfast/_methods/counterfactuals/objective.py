"""Turns `desired` into the search objective, with the models to search and to verify with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.slow_path import record_model_call
from whyfast._base.typing import Floats
from whyfast._base.validation import format_list
from whyfast._models import PreparedModel, adapt
from whyfast._models.adapter import FunctionAdapter, ModelAdapter
from whyfast._models.function_kind import SAMPLED_ROWS, FunctionKind, infer_function_kind
from whyfast._models.registry import get_adapter
from whyfast._tables import Table
from whyfast.errors import InputError, InputTypeError

# Two probabilities come as one column, which holds 0 and 1 if the function is certain.
_PROBABILITIES = (FunctionKind.PROBABILITIES, FunctionKind.PROBABILITY, FunctionKind.LABELS)
_RANGE_HINT = "Give desired=(low, high), a range of its output; either end may be None."


class Scorer(NamedTuple):
    """A model and the kind of its outputs. "vote" is a probability that is a sum of trees."""

    model: _core.Model
    scale: Literal["sum", "vote", "probability", "label"]


@dataclass(frozen=True)
class Objective:
    """The desired outcome, and the models that are used to reach it.

    Attributes:
        search_model: The model used in the search: a fast native copy where possible.
        verify_model: The original model, used to verify each result.
        report_model: The model whose output the result reports.
        kind: The kind of the search model, such as "tree" or "callback".
        bounds: The desired range; None for a class.
        class_code: The code of the desired class; None for the opposite of each row's class.
        classes: The label of each class code. Empty if the codes are the labels.
        fallback_reason: Why the search calls the model, if it does.
    """

    search_model: Scorer
    verify_model: Scorer
    report_model: PreparedModel
    kind: str
    bounds: tuple[float, float] | None = None
    class_code: float | None = None
    classes: Sequence[Any] = ()
    fallback_reason: str = ""

    def outputs(self, rows: Floats, class_codes: Floats, job: _core.Job) -> Floats:
        """Return each row's reported output: for a desired class, the score of that class."""
        outputs = self.report_model.core.predict(rows, job)
        if self.bounds is not None:
            return outputs[:, 0]
        if self.report_model.output == "label":
            return np.asarray(outputs[:, 0] == class_codes, np.float64)
        if outputs.shape[1] > 1:
            return outputs[np.arange(len(rows)), class_codes.astype(np.intp)]
        total = float(self.report_model.output == "probability")
        return np.where(class_codes == 1, outputs[:, 0], total - outputs[:, 0])

    def labels(self, class_codes: Floats) -> NDArray[Any] | None:
        """Return the class label of each code; None for a range."""
        if self.bounds is not None:
            return None
        if not self.classes:
            return class_codes.astype(np.int64)
        return np.asarray(np.array(self.classes, object)[class_codes.astype(np.intp)])


def make_objective(
    desired: Any, model: Any, tables: list[Table], output: str | None, target: Any, job: _core.Job
) -> Callable[[Floats | None], Objective]:
    """Return a function that builds the objective for a class or a range, at an offset.

    The background is the last of `tables`.
    """
    if isinstance(desired, tuple | list | np.ndarray):
        bounds = _parse_bounds(desired)
        adapted = adapt(model, tables, job, output=output, target=target, only_predicts=True)
        return lambda offset: _range_objective(bounds, adapted.at_offset(offset))
    if output is not None or target is not None:
        raise InputError(f"output and target choose what a range is of. {_RANGE_HINT}")
    if getattr(model, "__name__", "") == "predict" and hasattr(model, "__self__"):
        # The classifier behind a bound `predict` also has scores, which guide the search.
        model = model.__self__ if hasattr(model.__self__, "classes_") else model
    adapter = get_adapter(model)[0]
    adapt_once = cache(partial(adapt, model, tables, job, only_predicts=True))

    def adapt_at(offset: Floats | None) -> Callable[..., PreparedModel]:
        return lambda **options: adapt_once(**options).at_offset(offset)

    if isinstance(adapter, FunctionAdapter):
        return lambda offset: _function_objective(desired, adapt_at(offset), tables[-1], job)
    if not adapter.is_classifier():
        raise InputError(f"{adapter.title} is not a classifier. {_RANGE_HINT}")
    return lambda offset: _classifier_objective(desired, adapter, adapt_at(offset))


def _parse_bounds(desired: Any) -> tuple[float, float]:
    if len(desired) != 2 or not all(end is None or isinstance(end, Real) for end in desired):
        raise InputTypeError(f"desired must be a class, or (low, high); got {desired!r}.")
    low = -math.inf if desired[0] is None else float(desired[0])
    high = math.inf if desired[1] is None else float(desired[1])
    if not (low <= high and low < math.inf and high > -math.inf):
        raise InputError(f"desired is {desired!r}, which holds no value. Give (low, high).")
    return low, high


def _range_objective(bounds: tuple[float, float], model: PreparedModel) -> Objective:
    if len(model.output_names) > 1:
        raise InputError(
            f"The model has the outputs {format_list(model.output_names)}. "
            "Set target to the one that the desired range is of."
        )
    if model.output == "probability" and (bounds[0] > 1 or bounds[1] < 0):
        raise InputError(f"desired is {bounds}, but a probability lies from 0 to 1.")
    scorer = _search_scorer(model)
    original = scorer._replace(model=model.original)
    return Objective(
        scorer, original, model, model.kind, bounds, fallback_reason=model.fallback_reason
    )


def _search_scorer(model: PreparedModel) -> Scorer:
    if model.output != "probability":
        return Scorer(model.core, "sum")
    return Scorer(model.core, "vote" if model.additive else "probability")


def _classifier_objective(
    desired: Any, adapter: ModelAdapter, adapt_to: Callable[..., PreparedModel]
) -> Objective:
    labelled = adapt_to(output="label", native=False)
    verify_model, classes = Scorer(labelled.original, "label"), labelled.classes
    has_probability = adapter.predictor("probability") is not None
    if adapter.predictor(adapter.deciding_output) == adapter.predictor("label"):
        return _black_box_objective(verify_model, labelled, _class_code(desired, classes), classes)
    scored = reported = adapt_to(output=adapter.deciding_output)
    if has_probability and scored.output != "probability":
        reported = adapt_to(output="probability", native=False)
    n_scores = len(scored.output_names)
    classes = classes or list(range(max(n_scores, 2)))
    class_code = _class_code(desired, classes)
    if n_scores != (len(classes) if len(classes) > 2 else 1):
        # For example, one-vs-one scores.
        scored = reported = reported if has_probability else labelled
    search_model = verify_model if scored is labelled else _search_scorer(scored)
    return Objective(
        search_model,
        verify_model,
        reported,
        scored.kind,
        None,
        class_code,
        classes,
        scored.fallback_reason,
    )


def _function_objective(
    desired: Any, adapt_to: Callable[..., PreparedModel], background: Table, job: _core.Job
) -> Objective:
    """Build the objective of a function that returns class scores, one probability, or labels."""
    rows = background.matrix(slice(None, None, -(-len(background) // SAMPLED_ROWS)))
    labelled = adapt_to(output="label")
    labels = labelled.core.predict(rows, job)
    classes: Sequence[Any] = labelled.classes
    has_scores = len(classes) > 1 and repr(classes) == repr([*range(len(classes))])
    kind = infer_function_kind(labels)
    if has_scores or kind is FunctionKind.PROBABILITY:
        scored = adapt_to(output="probability")
        if has_scores and infer_function_kind(scored.core.predict(rows, job)) not in _PROBABILITIES:
            scored = adapt_to(output="raw")
        scorer, classes = _search_scorer(scored), classes or (0, 1)
        return _black_box_objective(scorer, scored, _class_code(desired, classes), classes)
    scorer = Scorer(labelled.core, "label")
    if classes:
        # A label that no background row has gets its code now.
        if isinstance(desired, type(classes[0])) and desired not in classes:
            labelled.classes.append(desired)
        return _black_box_objective(scorer, labelled, _class_code(desired, classes), classes)
    if isinstance(desired, Real) and not (labels % 1).any():
        return _black_box_objective(scorer, labelled, float(desired))
    if kind is FunctionKind.NUMBERS:
        raise InputError(f"The function returns no probabilities, nor labels. {_RANGE_HINT}")
    if not np.isin(labels, (0, 1)).all():
        found = format_list(np.unique(labels).astype(np.int64).tolist())
        raise InputError(
            f"If the function's answers {found} are classes, set desired to one. {_RANGE_HINT}"
        )
    return _black_box_objective(scorer, labelled, _class_code(desired, (0, 1)))


def _black_box_objective(
    scorer: Scorer, model: PreparedModel, code: float | None, classes: Sequence[Any] = ()
) -> Objective:
    """Search and verify with the same scorer."""
    reason = model.fallback_reason or "The model gives only labels, which the search asks it for."
    record_model_call(reason, 0)
    return Objective(scorer, scorer, model, "callback", None, code, classes, reason)


def _class_code(desired: Any, classes: Sequence[Any]) -> float | None:
    if desired is None and len(classes) == 2:
        return None
    if desired is None:
        raise InputError(f"Set desired to one of the model's classes: {format_list(classes)}.")
    if desired not in classes:
        raise InputError(
            f"desired is {desired!r}, but the model's classes are {format_list(classes)}. "
            "Give one of them, or (low, high) for a range of a probability."
        )
    return float(classes.index(desired))
