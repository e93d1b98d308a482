"""`output="loss"`: which loss a model has, and the true values that it is measured against."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._base.validation import format_list
from whyfast._models import PreparedModel, get_classes
from whyfast._models.objective import deviance_power, refuse_ranking
from whyfast.errors import InputError, InputTypeError

_DEVIANCES = {0.0: "squared error", 1.0: "Poisson deviance", 2.0: "gamma deviance"}

VOTE_ROUNDING = 1e-13
"""What a sum of votes, or a mean of calibrated folds, may leave of a probability of zero."""


@dataclass(frozen=True)
class Loss:
    """The log loss of a classifier, or the deviance of a regressor.

    Attributes:
        name: The scale of the results.
        core: The same loss in the core.
        output_names: One for each loss of a row.
        classes: The classes of a log loss; empty for a deviance.
        power: The Tweedie power of a deviance.
    """

    name: str
    core: "_core.shapley.Loss"
    output_names: tuple[Any, ...]
    classes: list[Any]
    power: float = 0.0

    @classmethod
    def of(cls, model: Any, prepared: PreparedModel) -> Self:
        """Find the loss of a model that was prepared for its probabilities or its predictions."""
        classes, count = get_classes(model), len(prepared.output_names)
        if classes and isinstance(classes[0], list):
            raise InputError('output="loss" takes a classifier of one target, not of several.')
        if prepared.scale == "probability" or (prepared.scale == "unknown" and count > 1):
            is_exact = prepared.kind != "native" and not prepared.additive
            noise = 0.0 if is_exact else VOTE_ROUNDING
            return cls.log(classes or list(range(max(count, 2))), noise)
        if classes:
            raise InputError(
                "The model has no probabilities, so it has no log loss. Calibrate it, or pass a "
                "function that gives a probability for each class."
            )
        refuse_ranking(model, "It has no loss for a single row. Explain its output, without y.")
        if (power := deviance_power(model)) is None:
            raise InputError(
                "The model has a log link, but it is unclear which deviance it was fitted on. For "
                "the squared error, pass a function: lambda X: model.predict(X)."
            )
        return cls.deviance(power, prepared)

    @classmethod
    def log(cls, classes: list[Any], noise: float = 0.0) -> Self:
        return cls("log loss", _core.shapley.Loss.log(noise), (None,), classes)

    @classmethod
    def deviance(cls, power: float, prepared: PreparedModel) -> Self:
        name = _DEVIANCES.get(power, f"Tweedie deviance of power {power:g}")
        return cls(name, _core.shapley.Loss.deviance(power), prepared.output_names, [], power)

    def describe(self, model: PreparedModel) -> PreparedModel:
        """Return the model with the labels of its loss, which is no sum."""
        labels: dict[str, Any] = {"output": "loss", "scale": self.name}
        return replace(model, output_names=self.output_names, additive=False, summands=(), **labels)

    def as_model(self, model: PreparedModel, truth: Floats) -> PreparedModel:
        """Return the loss against one row's true values as a black box."""
        core = self.core.of(model.core, truth.tolist())
        return replace(
            self.describe(model),
            core=core,
            original=core,
            native_model=None,
            function=None,
            offsets=None,
        )

    def read(self, y: Any, n_rows: int) -> Floats:
        """Return each row's true values, (n, losses): numbers, or the index of a class."""
        if y is None:
            raise InputError('output="loss" needs y, the true value of each row of X.')
        given, width = np.asarray(y), len(self.output_names)
        if given.shape != (n_rows, width) and (width > 1 or given.shape not in _flat(n_rows)):
            each = "one true value" if width == 1 else f"{width} true values"
            raise InputError(
                f"y has shape {given.shape}, but X has {n_rows:,} rows. Give each {each}."
            )
        given = given.reshape(n_rows, width)
        return self._class_indices(given) if self.classes else self._numbers(given)

    def _class_indices(self, labels: Any) -> Floats:
        index = {label: float(i) for i, label in enumerate(self.classes)}
        try:
            return np.reshape([index[label] for label in labels.ravel().tolist()], labels.shape)
        except KeyError as error:
            raise InputError(
                f"y holds {error.args[0]!r}, but the classes are {format_list(self.classes)}."
            ) from None

    def _numbers(self, given: Any) -> Floats:
        try:
            numbers = np.array(given, np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise InputTypeError(f"The {self.name} needs numbers in y.") from error
        is_valid, needed = np.isfinite(numbers), "finite"
        if self.power >= 2:
            is_valid, needed = is_valid & (numbers > 0), "finite and positive"
        elif self.power > 0:
            is_valid, needed = is_valid & (numbers >= 0), "finite and not negative"
        if not is_valid.all():
            raise InputError(
                f"For the {self.name}, y must be {needed}, but row {is_valid.all(axis=1).argmin()} "
                f"has {numbers[~is_valid][0]}."
            )
        return numbers


def _flat(n_rows: int) -> list[tuple[int, ...]]:
    """Return the shapes that hold one value for each row. A single row's may be a scalar."""
    return [(n_rows,), ()] if n_rows == 1 else [(n_rows,)]
