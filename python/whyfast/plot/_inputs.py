"""Validation of a plot's input, the choice of its output, and caption notes on its accuracy."""

from collections.abc import Sequence
from dataclasses import fields
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from whyfast._base.validation import format_list
from whyfast._methods.lime.result import LocalFit
from whyfast._results.attribution import Attribution, Interactions
from whyfast._results.result import Result, format_count
from whyfast._results.sliceable import Sliceable
from whyfast._results.text_and_image import PartAttribution
from whyfast.errors import InputError, InputTypeError
from whyfast.plot._format import format_number

_Result = TypeVar("_Result")
_Sliced = TypeVar("_Sliced", bound=Sliceable)
_Masked = TypeVar("_Masked", bound=PartAttribution)


class Clipped(Attribution):
    """Attributions whose infinite values, as of a count of 0 in naive Bayes, are cut to `limit`."""

    @classmethod
    def of(cls, result: Attribution) -> "Clipped":
        sizes = np.nan_to_num(np.abs(result.values), posinf=0)
        limit = np.ceil(2 * sizes.max()) or 1.0
        values = result.values.clip(-limit, limit)
        kept = {field.name: getattr(result, field.name) for field in fields(cls)}
        kept.update(values=values, predictions=result.base_values + values.sum(1))
        return cls(**kept)

    @property
    def limit(self) -> float:
        return float(np.nanmax(np.abs(self.values)))


def check_type(result: Any, kind: type[_Result], plot: str) -> _Result:
    if not isinstance(result, kind):
        hint = " Its own plot() draws it." if isinstance(result, Result) else ""
        raise InputTypeError(
            f"{plot} draws a whyfast {kind.__name__}, not {type(result).__name__}.{hint}"
        )
    return result


def output_index(result: Result, target: Any) -> int:
    """Return the index of the output that `target` names; it may be None if there is one."""
    names = result.output_names
    if target is None and len(names) == 1:
        return 0
    if target is None or target not in names:
        given = "" if target is None else f", not {target!r}"
        raise InputError(
            f"This plot shows one output. Pass target= one of {format_list(names)}{given}."
        )
    return names.index(target)


def select_output(result: _Sliced, target: Any) -> _Sliced:
    """Select one output, keeping the axes for rows and features."""
    if not result.values.size:
        raise InputError("There is nothing to draw: the result has no rows or no features.")
    return result.full()[:, :, output_index(result, target)]


def select_top_output(result: _Masked, target: Any) -> _Masked:
    """Select one output, by default the one with the highest prediction."""
    if target is None:
        return result.top()
    return result.full()[:, :, output_index(result, target)].keeping(("feature",))


def as_attribution(result: Any, plot: str) -> Attribution:
    """Return attributions as they are, and interaction values summed for each feature."""
    is_pairs = isinstance(result, Interactions)
    return result.attribution() if is_pairs else check_type(result, Attribution, plot)


def get_attributions(result: Any, target: Any, plot: str) -> Attribution:
    """Return the (n, p) attributions of one output, with finite values for infinite ones."""
    selected = select_output(as_attribution(result, plot), target)
    return Clipped.of(selected) if np.isinf(selected.values).any() else selected


def check_single_row(result: _Sliced, plot: str) -> _Sliced:
    if len(result.table) != 1:
        raise InputError(
            f"{plot} shows one row, but the result has {len(result.table):,}. "
            "Choose one with result[0]."
        )
    return result


def feature_index(names: Sequence[str], key: Any, option: str) -> int:
    """Return the index of a feature that is given by name or by position."""
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    raise InputError(f"{option} names {key!r}, but the features are {format_list(names)}.")


def sampling_note(result: Attribution) -> str:
    """Summarise the standard errors, for a plot that has no room to draw each."""
    errors, notes = result.standard_errors, [fit_note(result)]
    if (errors > 0).any():
        notes.append(f"standard errors up to {format_number(float(np.nanmax(errors)))}")
    return "; ".join(filter(None, notes))


def fit_note(result: Attribution) -> str:
    """Report a local model's fidelity, infinite values, and the rows that have not converged."""
    notes = [clipping_note(result)]
    if isinstance(result, LocalFit) and np.isfinite(fidelity := np.median(result.fidelity)):
        notes.append(f"{'median ' * (result.fidelity.size > 1)}fidelity (R²) {fidelity:.2f}")
    if n_unconverged := int((~result.converged).sum()):
        notes.append(f"{format_count(n_unconverged, 'row')} not converged")
    return "; ".join(filter(None, notes))


def clipping_note(*results: Attribution) -> str:
    limits = sorted({result.limit for result in results if isinstance(result, Clipped)})
    shown = " or ".join(f"±{format_number(limit)}" for limit in limits)
    return shown and f"infinite values are drawn at {shown}"
