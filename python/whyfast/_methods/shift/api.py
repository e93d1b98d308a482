"""`shift`: split the gap between two tables' mean outputs among the features."""

from typing import Any, get_args

from whyfast._base.job import open_job
from whyfast._base.typing import Data
from whyfast._base.validation import check_choice, check_float, check_int, check_seed
from whyfast._methods.shift.comparison import Comparison
from whyfast._methods.shift.game import Effort, Method
from whyfast._methods.shift.result import Shift
from whyfast._methods.shift.sides import Given
from whyfast._models.named_options import shared_name
from whyfast._models.offset_input import shared_offset
from whyfast._tables import Groups
from whyfast.errors import InputError


def shift(
    model: Any,
    X: Data,
    *,
    reference: Data = None,
    reference_model: Any = None,
    y: Any = None,
    reference_y: Any = None,
    sample_weight: Any = None,
    reference_weight: Any = None,
    groups: Groups | None = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    reference_offset: Any = None,
    threshold: float | None = None,
    method: Method = "auto",
    rounds: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Shift:
    """Explain why the mean output on X differs from that on a reference table.

    A feature's contribution is its mean SHAP value over X, with the whole reference as the
    background. The contributions sum exactly to the gap, also where they are sampled.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The current rows, or those of one group.
        reference: The earlier rows, or those of the other group. With a `reference_model` it can be
            left out, to compare the two models on X alone.
        reference_model: The model that scored the reference, which may read other columns. The gap
            is then split between data and model, and rows of X with a new decision are listed.
        y: The outcomes of X. With them, the loss is explained, and the outcomes have a part in it.
            The name of a column, here or in `sample_weight`, also applies to the reference.
        reference_y: The outcomes of the reference.
        sample_weight: A weight for each row of X.
        reference_weight: A weight for each row of the reference.
        groups: A name for each set of columns that acts as one feature.
        output: "raw", "probability", "prediction" or "loss". By default, as in `shapley`: the
            output on which the model is additive. Two models on different scales default to the
            probability or the prediction.
        target: The class or output. By default, a binary classifier's second class, and all
            outputs of other models.
        offset: What is added to the margins of X, as in `shapley`. It has a part in the gap. A
            column's name, or one number, also applies to the reference.
        reference_offset: The same for the reference.
        threshold: The probability or prediction above which a decision is positive. By default, a
            decision is the predicted class.
        method: "exact" takes all pairs of a row and a reference row, and "sampled" a few for each
            row. "auto" is exact for linear models, small tables and all but deep trees.
        rounds: How many rows each row is paired with, at least, when sampling; from 1 for large
            tables to 16 for small ones by default.
        seed: The same seed gives identical results on any number of threads.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        Contributions of shape (p,), or (p, k) for k outputs, with their standard errors and each
        feature's two distributions.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> before = np.array([[0.0, 1.0], [2.0, 3.0]])
        >>> result = wf.shift(lambda X: 3 * X[:, 0] + X[:, 1], before + [1, 0], reference=before)
        >>> result.values, float(result.gap)
        (array([3., 0.]), 3.0)
    """
    if reference_offset is None:
        reference_offset = shared_offset(offset)
    if reference is not None:
        reference_y = shared_name(y, reference_y)
        reference_weight = shared_name(sample_weight, reference_weight)
    current = Given(X, sample_weight, y, offset)
    earlier = Given(reference, reference_weight, reference_y, reference_offset)
    if reference is None and (reference_y is not None or reference_weight is not None):
        raise InputError("reference_y and reference_weight need a reference.")
    if reference is not None and (y is None) != (reference_y is None):
        raise InputError("The loss needs the outcomes of both tables. Pass y and reference_y.")
    comparison = read_comparison(
        [model] if reference_model is None else [model, reference_model],
        has_reference=reference is not None,
        has_outcomes=y is not None,
        groups=groups,
        output=output,
        target=target,
        threshold=threshold,
    )
    effort = read_effort(method, rounds, seed)
    with open_job("Shift", len(comparison.models), threads=threads, progress=progress) as job:
        return comparison.run([current] if reference is None else [current, earlier], effort, job)


def read_comparison(
    models: list[Any],
    *,
    has_reference: bool,
    has_outcomes: bool,
    groups: Groups | None = None,
    output: str | None = None,
    target: Any = None,
    threshold: float | None = None,
) -> Comparison:
    """Check the options that say what is compared."""
    if not has_reference and len(models) == 1:
        raise InputError("There is nothing to compare with. Pass reference, or reference_model.")
    if output is not None:
        check_choice("output", output, ("raw", "probability", "prediction", "path_length", "loss"))
    if output is not None and has_outcomes != (output == "loss"):
        raise InputError('output="loss" needs y and reference_y, and no other output takes them.')
    if has_outcomes and target is not None:
        raise InputError("The loss covers all classes and outputs. Drop `target`.")
    if threshold is not None:
        threshold = check_float("threshold", threshold, -float("inf"))
        if len(models) == 1:
            raise InputError("threshold compares two models' decisions. Pass reference_model too.")
    return Comparison(models, groups, "loss" if has_outcomes else output, target, threshold)


def read_effort(method: Method = "auto", rounds: int | None = None, seed: int = 0) -> Effort:
    """Check the options that say how."""
    check_choice("method", method, get_args(Method))
    return Effort(method, None if rounds is None else check_int("rounds", rounds), check_seed(seed))
