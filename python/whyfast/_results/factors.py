"""Contributions on the log scale as factors: prediction = base rate × exposure × factors."""

from typing import Literal, TypeAlias

import numpy as np

from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice
from whyfast._results.result import Result
from whyfast._results.sliceable import Sliceable
from whyfast.errors import InputError

FactorLink: TypeAlias = Literal["identity", "log"]

BASE_RATE, EXPOSURE = "(base rate)", "(exposure)"


def wants_factors(result: Result, link: FactorLink) -> bool:
    """Whether `link` asks for factors. A function's scale is unknown, so it may be the log."""
    check_choice("link", link, ("identity", "log"))
    if link == "log" and result.scale not in ("log", "unknown"):
        raise InputError(
            f"link='log' turns values on the log scale into factors, but these are on the "
            f'{result.scale} scale. Explain a model with a log link with output="raw".'
        )
    return link == "log"


def log_exposure(result: Sliceable) -> Floats | None:
    """Return the offset that is part of each row's base value on the log scale, (n,), if any."""
    offset = result.table.offset
    if offset is None or offset.shape[1] > 1 or result.scale != "log":
        return None
    return offset[:, 0]


def format_factor(contribution: float) -> str:
    """Format a contribution as a factor, with enough digits to tell it from 1."""
    small = 0 < abs(contribution) < 0.01
    digits = min(1 - int(np.floor(np.log10(abs(contribution)))), 7) if small else 3
    return f"× {np.exp(contribution):#.{digits}g}".removesuffix(".")
