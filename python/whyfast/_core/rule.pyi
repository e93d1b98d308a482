"""Conditions on features, and rules made of them."""

from whyfast.tables import Column
from whyfast.typing import Floats

def quantile_cuts(column: Column, values: Floats, parts: int) -> list[float]: ...
