"""`stability`: compare several models' SHAP values, holding one model's in memory at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_choice, check_int, format_list
from whyfast._methods.moments import Moments
from whyfast._methods.row_sample import RowSample
from whyfast._methods.shapley.api import shapley
from whyfast._methods.shapley.engine import MissingBackgroundError
from whyfast._methods.stability.result import ReasonStability, Swap
from whyfast._models import adapt, read_rows
from whyfast._models.common_output import common_output
from whyfast._models.mean import members_of
from whyfast._models.named_options import split_named, without_named
from whyfast._results.attribution import Attribution
from whyfast._results.reasons import SIGN_OF_DIRECTION
from whyfast._results.result import check_same_scale
from whyfast._tables import Groups
from whyfast.errors import InputError, InputTypeError


def stability(
    models: Sequence[Any],
    X: Data,
    *,
    top: int = 4,
    direction: Literal["any", "up", "down"] = "any",
    background: Data = None,
    background_weights: Any = None,
    sample_weight: Any = None,
    groups: Groups | None = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    budget: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> ReasonStability:
    """Measure how far several fitted models agree on each row's reasons, and on the ranking.

    A reason is a feature with the sign of its SHAP value. Two models agree on a row if they have
    the same `top` reasons, in any order.

    Args:
        models: Two or more models of one task, such as folds or seeds. Their columns may differ.
        X: The n rows to explain.
        top: The number of reasons for a row.
        direction: "up" or "down" keeps only reasons that raise, or lower, the output.
        background: The rows whose values replace absent features. By default, tree models use
            their own paths, and other models use X.
        background_weights: A weight for each background row.
        sample_weight: A weight for each row of X, in the shares and the importances.
        groups: A name for each set of columns that acts as one feature.
        output: As in `shapley`. Models on different scales default to the probability or the
            prediction.
        target: The class or output. With several classes, the default is the one that the mean of
            the models predicts for each row.
        offset: What is added to each row's margin, as in `shapley`.
        budget: For sampled SHAP values, the maximum number of model rows for each row and model.
        tolerance: The relative error at which that sampling stops.
        seed: The same seed gives identical results on any number of threads.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        The agreement of each row and of all, each model's ranking, and the features that trade
        places.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> models = [lambda X: 2 * X[:, 0] + X[:, 1], lambda X: X[:, 0] + 2 * X[:, 1]]
        >>> X = np.array([[1.0, 1.0], [5.0, 1.0]])
        >>> wf.stability(models, X, top=1, background=np.zeros((1, 2))).row_agreement
        array([0., 1.])
    """
    if (members := members_of(models)) is None:
        raise InputTypeError(
            f"models must be a list of fitted models, such as folds, not {type(models).__name__}."
        )
    if len(members) < 2:
        raise InputError(f"Stability compares two or more models, but got {len(members)}.")
    top = check_int("top", top)
    check_choice("direction", direction, SIGN_OF_DIRECTION)
    background = without_named(members[0], background, sample_weight, offset=offset)
    X, sample_weight = split_named(members[0], X, offset, sample_weight=sample_weight)
    sample = RowSample.from_table(
        read_rows(members[0], X, offset=offset), sample_weight=sample_weight
    )
    explain = partial(
        shapley,
        X=X,
        background=background,
        background_weights=background_weights,
        groups=groups,
        output=common_output(members, sample.table.schema, output),
        target=target,
        offset=offset,
        budget=budget,
        tolerance=tolerance,
        seed=seed,
        threads=threads,
        progress=progress,
    )
    with open_job("Stability", 1, threads=threads, progress=False, parts=len(members)) as job:
        predicted_classes = partial(_predicted_classes, members, X, offset, job)
        compare = partial(_compare, members, sample, top, direction, predicted_classes, job)
        try:
            return compare(explain)
        except MissingBackgroundError:
            pass
        return compare(partial(explain, background=X, background_weights=sample.weights))


def _compare(
    models: Sequence[Any],
    sample: RowSample,
    top: int,
    direction: str,
    predicted_classes: Callable[[Sequence[Any]], Integers],
    job: _core.Job,
    explain: Callable[[Any], Attribution],
) -> ReasonStability:
    weights, positions = sample.normalized_weights(), dict[str, int]()
    means = squares = np.zeros((len(weights), 0))
    reasons, importances, labels, classes = [], [], list[Attribution](), None
    for number, model in enumerate(models):
        found = explain(model)
        labels.append(found[:0])
        _check_alike(labels[0], found, number)
        values = found.values
        if values.ndim == 3:
            classes = predicted_classes(found.output_names) if classes is None else classes
            values = values[np.arange(len(values)), :, classes]
        values = _aligned(values, found.feature_names, positions)
        if (added := len(positions) - means.shape[1]) > 0:
            means, squares = (np.pad(each, [(0, 0), (0, added)]) for each in (means, squares))
        top = min(top, len(positions)) if number == 0 else top
        spread = number, means, squares
        top_reasons, sizes = _core.review.add_model(
            values, weights, top, SIGN_OF_DIRECTION[direction], spread, job
        )
        reasons.append(top_reasons)
        importances.append(sizes)
    shares, overlap, swaps = _core.review.compare_reasons(reasons, top, weights, job)
    shares, names = shares.reshape(-1, top), list(positions)
    by_rank = Moments.of(shares, weights, job)
    swaps.sort(key=lambda swap: (-swap[1], swap[0]))
    squares /= len(models) - 1
    return ReasonStability(
        feature_names=names,
        top=top,
        direction=direction,
        row_agreement=shares[:, -1],
        agreement_by_rank=by_rank.mean.clip(0, 1),
        agreement_error=float(np.sqrt(by_rank.variance[-1])),
        unanimous=min(float(weights @ (shares[:, -1] == 1)), 1.0),
        overlap=min(float(weights @ overlap), 1.0),
        swaps=[Swap(names[a], names[b], share) for (a, b), share in swaps if share > 0],
        importances=np.array(
            [np.pad(sizes, (0, len(names) - len(sizes))) for sizes in importances]
        ),
        ranks=_ranks(importances, len(names)),
        values=means,
        spreads=np.sqrt(squares, out=squares),
        container=sample.table.origin,
        **_joined_labels(labels),
    )


def _check_alike(first: Attribution, other: Attribution, number: int) -> None:
    check_same_scale({"model 0": first, f"model {number}": other})
    names = first.output_names, other.output_names
    if names[0] != names[1] and (len(names[0]) != len(names[1]) or (None,) not in names):
        raise InputError(
            f"Model 0 has the outputs {format_list(names[0])}, but model {number} has "
            f"{format_list(names[1])}. Fit all on the same classes, or pass target=."
        )


def _predicted_classes(
    models: Sequence[Any], X: Data, offset: Any, job: _core.Job, outputs: Sequence[Any]
) -> Integers:
    """Return the position among `outputs` of the class that the models' mean gives each row."""
    mean, table = list(models), read_rows(list(models), X, offset=offset)
    adapted = adapt(mean, [table], job, output="label")
    if not adapted.classes or any(label not in outputs for label in adapted.classes):
        raise InputError(f"Reasons are for one output. Pass target= one of {format_list(outputs)}.")
    labels = adapted.predict(table, job)[:, 0]
    return np.array([outputs.index(label) for label in adapted.classes])[labels.astype(np.intp)]


def _aligned(values: Floats, names: list[str], positions: dict[str, int]) -> Floats:
    """Order a model's values like the features so far, to which its new ones are added."""
    indices = [positions.setdefault(name, len(positions)) for name in names]
    if indices == list(range(len(positions))):
        return np.ascontiguousarray(values)
    aligned = np.zeros((len(values), len(positions)))
    aligned[:, indices] = values
    return aligned


def _ranks(importances: Sequence[Floats], width: int) -> Integers:
    """Rank each model's features from 1. Ties share the best of their ranks."""
    padded = (-np.pad(sizes, (0, width - len(sizes))) for sizes in importances)
    return np.array([np.searchsorted(np.sort(sizes), sizes) + 1 for sizes in padded])


def _joined_labels(results: Sequence[Attribution]) -> dict[str, Any]:
    return results[0].labels() | {
        "method": "+".join(dict.fromkeys(each.method for each in results)),
        "seed": next((each.seed for each in results if each.seed is not None), None),
        "model_rows": sum(each.model_rows for each in results),
        "fallback_reason": next(filter(None, (each.fallback_reason for each in results)), ""),
    }
