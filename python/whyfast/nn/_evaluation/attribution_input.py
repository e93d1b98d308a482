"""Reading an attribution that is to be evaluated, whatever method made it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats, Integers
from whyfast._maskers import ImageMasker, TextMasker
from whyfast._results.attribution import Attribution
from whyfast._results.text_and_image import PartAttribution, PartAttributions
from whyfast.errors import InputError
from whyfast.nn._base.inputs import as_array, as_tensor
from whyfast.nn._base.result import TensorAttribution

_SCALES = ("raw", "probability", "log_probability", "prediction", "path_length")

_OWN_TARGETS = ("activation", "target_function", "cosine_similarity")
"""The quantities that only their own `target` gives again."""


@dataclass(frozen=True)
class AttributionInput:
    """An attribution's values for n inputs, with the outputs that it explains.

    Attributes:
        role: Its name in error messages.
        values: (n, ...), with a last axis of outputs if it has `outputs`.
        output: Their scale; None if unknown.
        targets: The class or output of each input, (n,); None if unknown.
        outputs: The names of the outputs, if it explains several.
        tabular: The result itself, if its features are a table's columns or groups of them.
        maskers: Each input's masker, if it explains words or superpixels. `values` then have an
            entry for each occurrence of a word or for each pixel, flat and padded if inputs differ.
    """

    role: str
    values: Floats
    output: str | None = None
    targets: NDArray[Any] | None = None
    outputs: tuple[Any, ...] = ()
    tabular: Attribution | None = None
    maskers: tuple[Any, ...] = ()

    @classmethod
    def of(cls, result: Any, role: str) -> "AttributionInput":
        """Read a result, an array or a tensor."""
        if isinstance(result, PartAttribution | PartAttributions):
            items = result.items if isinstance(result, PartAttributions) else (result,)
            return cls._from_segments(items, role)
        if isinstance(result, TensorAttribution):
            tensors = result if result.subwords is None else result.subwords
            values = tensors.values.reshape(-1, *tensors.input_shape)
            if result.output in _OWN_TARGETS or result.position not in (None, -1):
                return cls(role, values, "activation")
            targets = None if None in result.target_names.flat else result.targets.ravel()
            return cls(role, values, result.output if result.output in _SCALES else None, targets)
        if not isinstance(result, Attribution):
            return cls(role, as_array(as_tensor(result, role)).astype(np.float64, copy=False))
        full = result.full()
        if len(full.output_names) > 1:
            return cls(role, full.values, full.output, None, full.output_names, full)
        targets = None if full.target is None else np.full(len(full), full.target, object)
        return cls(role, full.values[..., 0], full.output, targets, (), full)

    @classmethod
    def _from_segments(cls, items: Sequence[Any], role: str) -> "AttributionInput":
        if not items:
            raise InputError(f"{role} explains no inputs.")
        names, maskers = items[0].output_names, tuple(item.parts for item in items)
        if any(item.output_names != names and len(item.output_names + names) > 2 for item in items):
            raise InputError(f"{role} explains other outputs for some inputs than for others.")
        arrays = [i.by_part().reshape(-1, len(names))[segment_indices(i.parts)] for i in items]
        if len({array.shape for array in arrays}) > 1:
            flat = [array.reshape(-1, len(names)) for array in arrays]
            arrays = [np.pad(a, ((0, max(map(len, flat)) - len(a)), (0, 0))) for a in flat]
        values, output = np.stack(arrays), items[0].output
        if len(names) > 1:
            return cls(role, values, output, outputs=names, maskers=maskers)
        targets = None if names == (None,) else np.array([item.target for item in items], object)
        return cls(role, values[..., 0], output, targets, maskers=maskers)

    def has_other_targets(self, targets: NDArray[Any]) -> bool:
        return self.targets is not None and self.targets.tolist() != targets.tolist()

    def check_values(self, count: int) -> "AttributionInput":
        """Return itself, or raise unless it has finite values for `count` inputs."""
        if self.values.ndim < 2 or len(self.values) != count:
            raise InputError(
                f"{self.role} has shape {self.values.shape}, but there are {count:,} inputs."
            )
        if not np.isfinite(self.values).all():
            raise InputError(f"{self.role} holds NaN or infinity.")
        return self

    def values_for(self, targets: NDArray[Any]) -> Floats:
        """Return the (n, ...) values for each input's target."""
        if not self.outputs:
            return self.values
        indices = {name: i for i, name in enumerate(self.outputs)}
        if missing := [target for target in targets.tolist() if target not in indices]:
            raise InputError(f"{self.role} has no values for the output {missing[0]!r}.")
        columns = [indices[target] for target in targets.tolist()]
        return self.values[np.arange(len(targets)), ..., columns]


def segment_indices(masker: TextMasker | ImageMasker) -> Integers:
    """Return the token or superpixel that each occurrence of a word, or each pixel, belongs to."""
    return np.asarray(masker.owners if isinstance(masker, TextMasker) else masker.segments, np.intp)
