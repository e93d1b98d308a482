"""The two ways to ask a model for its output at an offset: a keyword, or a sum and its link."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats

OffsetPredictor = Callable[[Data, Floats], Any]
"""A function of n rows and their offsets, (n, margins)."""

_KEYWORDS = ("offset", "base_margin", "init_score")


def passing_offset(predict: Callable[..., Any], signature_of: Any = None) -> OffsetPredictor | None:
    """Pass the offsets to `predict` by keyword; None if it, or `signature_of`, has no such one."""
    try:
        parameters = inspect.signature(signature_of or predict).parameters
    except (TypeError, ValueError):  # A compiled function may have no signature.
        return None
    if (keyword := next((name for name in _KEYWORDS if name in parameters), None)) is None:
        return None
    return lambda data, offset: predict(data, **{keyword: flat_if_single(offset)})


def adding_offset(
    predict_margins: Callable[[Data], Any], link: "_core.link.Link"
) -> OffsetPredictor:
    """Add the offsets to the model's own margins, and apply its link."""

    def predict(data: Data, offset: Floats) -> Floats:
        margins = np.reshape(np.asarray(predict_margins(data), np.float64), offset.shape)
        link.apply(outputs := np.ascontiguousarray(margins + offset))
        return outputs

    return predict


def flat_if_single(offset: Floats) -> Floats:
    """Return a copy in the shape that libraries take: (n,) for one margin."""
    return (offset[:, 0] if offset.shape[1] == 1 else offset).copy()
