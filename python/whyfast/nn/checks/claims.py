"""Reading an attribution that is to be judged, whatever method made it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast.errors import InputError, InputTypeError
from whyfast.nn.inputs import as_array, as_tensor
from whyfast.results.attribution import Attribution
from whyfast.results.nn.attribution import TensorAttribution
from whyfast.results.parts import PartAttribution, PartAttributions
from whyfast.typing import Floats

_SCALES = ("raw", "probability", "prediction", "path_length", "activation")


@dataclass(frozen=True)
class Claim:
    """Values for n inputs, and what they say that they explain.

    Attributes:
        role: What messages call it.
        values: (n, ...), with a last axis of outputs if it has `outputs`.
        output: Their scale; None if they name none.
        targets: The class or output of each input, (n,); None if they name none.
        outputs: The names of the outputs, if it explains several.
        tabular: The result itself, if its features are a table's columns or groups of them.
    """

    role: str
    values: Floats
    output: str | None = None
    targets: NDArray[Any] | None = None
    outputs: tuple[Any, ...] = ()
    tabular: Attribution | None = None

    @classmethod
    def of(cls, given: Any, role: str) -> "Claim":
        """Read a result, an array or a tensor."""
        if isinstance(given, PartAttribution | PartAttributions):
            raise InputTypeError(f"{role} must have a value for each cell. Pass its heatmap().")
        if isinstance(given, TensorAttribution):
            values = given.values.reshape(-1, *given.input_shape)
            if given.output not in _SCALES:
                return cls(role, values)
            has_target = given.output != "activation" and None not in given.target_names.flat
            return cls(role, values, given.output, given.targets.ravel() if has_target else None)
        if not isinstance(given, Attribution):
            return cls(role, as_array(as_tensor(given, role)).astype(np.float64, copy=False))
        full = given.full()
        if len(full.output_names) > 1:
            return cls(role, full.values, full.output, None, full.output_names, full)
        targets = None if full.target is None else np.full(len(full), full.target, object)
        return cls(role, full.values[..., 0], full.output, targets, (), full)

    def explains_other(self, targets: NDArray[Any]) -> bool:
        """Whether it names targets, and not these."""
        return self.targets is not None and self.targets.tolist() != targets.tolist()

    def checked(self, count: int) -> "Claim":
        """Itself, provided that it has finite values for so many inputs."""
        if self.values.ndim < 2 or len(self.values) != count:
            raise InputError(
                f"{self.role} has shape {self.values.shape}, but there are {count:,} inputs."
            )
        if not np.isfinite(self.values).all():
            raise InputError(f"{self.role} holds NaN or infinity.")
        return self

    def toward(self, targets: NDArray[Any]) -> Floats:
        """The (n, ...) values for each input's target."""
        if not self.outputs:
            return self.values
        places = {name: at for at, name in enumerate(self.outputs)}
        if lacking := [own for own in targets.tolist() if own not in places]:
            raise InputError(f"{self.role} has no values for the output {lacking[0]!r}.")
        return self.values[np.arange(len(targets)), :, [places[own] for own in targets.tolist()]]


def standard_errors(samples: Floats, axis: int) -> Floats:
    """The standard errors of the means along an axis; NaN from a single sample."""
    count = samples.shape[axis]
    return np.asarray(samples.std(axis=axis) / (np.sqrt(count - 1) if count > 1 else np.nan))
