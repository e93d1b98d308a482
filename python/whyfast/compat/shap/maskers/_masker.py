"""What all maskers share."""

from typing import Any

import numpy as np

from whyfast.compat.shap._serializable import Serializable


class Masker(Serializable):
    """Called with a mask and one input, it gives the model's arguments with the False parts hidden.

    Its `shape` is (rows that it gives, length of a mask), or a function of the input for that.
    """

    shape: Any

    def __call__(self, mask: Any, *args: Any) -> Any:
        """The masked arguments."""
        raise NotImplementedError(f"{type(self).__name__} cannot mask an input.")

    def _standardize_mask(self, mask: Any, *args: Any) -> Any:
        """A mask, where True and False stand for all parts and none."""
        return np.full(described(self, "shape", args)[1], mask) if isinstance(mask, bool) else mask


def described(masker: Any, name: str, args: tuple[Any, ...]) -> Any:
    """A masker's attribute for one input, be it fixed or a function; None if it has none."""
    value = getattr(masker, name, None)
    return value(*args) if callable(value) else value


def as_arguments(answer: Any) -> tuple[Any, ...]:
    """A masker's or a model's answer as a tuple."""
    return answer if isinstance(answer, tuple) else (answer,)
