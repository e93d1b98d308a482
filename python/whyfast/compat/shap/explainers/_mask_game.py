"""The value function of one input under any masker, which the native code then explains."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from whyfast._base.extras import require
from whyfast._base.typing import Floats
from whyfast.compat.shap import links
from whyfast.compat.shap._algorithms.value_functions import linearized_mean, linked_mean
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap.maskers import Image, Text
from whyfast.compat.shap.maskers._masker import as_arguments, masker_attribute
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.compat.shap.utils._general import OpChain, is_frame, is_sparse

_MASKS_PER_CALL = {Image: 16, Text: 64}
_OTHER_MASKS_PER_CALL = 64


def select_outputs(outputs: Any, prediction: Floats) -> Any:
    """Return the indices of the outputs that `outputs` names, perhaps by their predictions."""
    if isinstance(outputs, OpChain):
        outputs = outputs.apply(Explanation(prediction)).values
    return np.arange(len(prediction))[slice(None) if outputs is None else np.ravel(outputs)]


class MaskGame:
    """Maps masks to the linked mean output of the rows that a masker makes of one input.

    Attributes:
        shapes: The shape of each argument's values.
        clustering: The features' linkage matrix, if there is one.
        nobody: The empty coalition's mask, with ones for features that cannot be hidden.
        outputs: The positions of the outputs that are explained.
        has_outputs: Whether the model's output has an axis of outputs.
    """

    def __init__(
        self, explainer: Any, args: tuple[Any, ...], batch_size: Any, outputs: Any
    ) -> None:
        masker, self._model, self._owners = explainer.masker, explainer.model, None
        self.shapes = masker_attribute(masker, "mask_shapes", args) or [*map(np.shape, args)]
        self._size = batch_size or _MASKS_PER_CALL.get(type(masker), _OTHER_MASKS_PER_CALL)
        self._build: Callable[[Floats], Any] = partial(_each_masked, masker, args)
        width = sum(map(math.prod, self.shapes))
        if type(masker) is Image:
            self._build, self._owners, self.clustering = masker.tiled(*args)
            width = len(self.clustering) + 1
        else:
            self.clustering = masker_attribute(masker, "clustering", args)
        if type(masker) is Text:
            self._build = lambda masks: masker.masked(masks[:, :width], *args)
        fixed = masker_attribute(masker, "invariants", args)
        # The native code needs a column, so an input without features gets a dummy one.
        self.nobody = np.full((1, max(width, 1)), float(not width))
        if fixed is not None and width:
            self.nobody[0] = np.reshape(fixed, (-1, width)).all(axis=0)
        ends = self._predict(np.vstack([self.nobody, np.ones_like(self.nobody)]))
        self.has_outputs, ends = ends.ndim > 2, np.atleast_3d(ends)
        link = explainer.link
        is_linearised = explainer.linearize_link and link is not links.identity
        self._worth = linearized_mean(link, ends[0]) if is_linearised else linked_mean(link)
        self.outputs = select_outputs(outputs, self._worth(ends)[1])

    def __call__(self, masks: Floats, batch_size: int | None = None) -> Floats:
        """Return each mask's coalition value, (m, k)."""
        size = batch_size or self._size
        batches = (masks[start : start + size] for start in range(0, len(masks), size))
        values = [self._worth(np.atleast_3d(self._predict(x)))[:, self.outputs] for x in batches]
        return np.concatenate(values)

    def split_values(self, values: Floats) -> list[Floats]:
        """Split values, (features, k), into an array for each argument, in its shape."""
        if self._owners is not None:
            values = (values / np.bincount(self._owners.ravel())[:, None])[self._owners.ravel()]
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        pairs = zip(np.split(values, ends), self.shapes, strict=False)
        return [chunk.reshape(*shape, values.shape[-1]) for chunk, shape in pairs]

    def _predict(self, masks: Floats) -> Floats:
        """Return predictions, (masks, rows of each), with any axis of outputs last."""
        predictions = np.asarray(self._model(*as_arguments(self._build(masks))), np.float64)
        if predictions.ndim not in (1, 2) or not len(predictions) or len(predictions) % len(masks):
            raise DimensionError(
                f"The model returned shape {predictions.shape} for {len(masks)} masks. It must "
                "give a row for each that it gets, and the masker equally many rows for each mask."
            )
        return predictions.reshape(len(masks), -1, *predictions.shape[1:])


class MaskedModel:
    """shap's `MaskedModel`: a function from one input's boolean masks to linked mean outputs."""

    delta_mask_noop_value = 2**31 - 1
    """In a table masker's list of features to flip, the entry that flips none."""

    def __init__(
        self, model: Any, masker: Any, link: Any, linearize_link: bool, *args: Any
    ) -> None:
        self.model, self.masker = model, masker
        self.link, self.linearize_link = link, linearize_link
        self._game = MaskGame(self, args, None, None)
        self.mask_shapes = self._game.shapes

    def __len__(self) -> int:
        return self._game.nobody.size

    def __call__(
        self, masks: Any, zero_index: int | None = None, batch_size: int | None = None
    ) -> Floats:
        """Return each mask's coalition value, (m,) or (m, k). It has no need of `zero_index`."""
        if np.shape(masks)[1:] != (len(self),):
            raise DimensionError(f"masks must have shape (m, {len(self)}), not {np.shape(masks)}.")
        values = self._game(np.asarray(masks, np.float64), batch_size)
        return values if self._game.has_outputs else values[:, 0]

    def varying_inputs(self) -> Any:
        """Return the positions of the features that masking can change."""
        return np.flatnonzero(self._game.nobody[0] == 0)

    def main_effects(self, inds: Any = None, batch_size: int | None = None) -> Floats:
        """Return the effect of each of these features when it alone is present; 0 for others."""
        chosen = np.arange(len(self)) if inds is None else np.asarray(inds, np.intp)
        masks = np.append(-1, chosen)[:, None] == np.arange(len(self))
        values = self(masks, batch_size=batch_size)
        effects = np.zeros((len(self), *values.shape[1:]))
        effects[chosen] = values[1:] - values[0]
        return effects


def _each_masked(masker: Any, args: tuple[Any, ...], masks: Floats) -> tuple[Any, ...]:
    # A masker may hand out the same buffer each time.
    per_mask = ([*map(_copy, as_arguments(masker(mask, *args)))] for mask in masks != 0)
    return tuple(_concatenate(batches) for batches in zip(*per_mask, strict=True))


def _copy(batch: Any) -> Any:
    return batch.copy() if is_frame(batch) or is_sparse(batch) else np.array(batch)


def _concatenate(batches: tuple[Any, ...]) -> Any:
    if is_sparse(batches[0]):
        from scipy.sparse import vstack

        return vstack(batches)
    if is_frame(batches[0]):
        return require("pandas", "pandas").concat(batches, ignore_index=True)
    return np.concatenate(batches)
