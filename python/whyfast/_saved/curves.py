"""Nonlinear steps before a linear model or a network, such as a logarithm, as plain data.

An imported model calls the real transformers. A saved one has none, so each curve becomes a list
of operations on one column. Their names and parameters are part of the format.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Floats
from whyfast._models.pipeline import Curves
from whyfast._models.pipeline.graph import DerivedColumn
from whyfast._saved.formula_terms import Calls, term_calls
from whyfast.errors import InputError, UnreadableModelError

_QUANTILE_MARGIN = 1e-7
"""How near `QuantileTransformer` lets a probability come to 0 and 1 for a normal output."""


class Operation(NamedTuple):
    """One of `FUNCTIONS` with its further arguments, and the dtype of its result."""

    function: str
    parameters: tuple[Any, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class SavedCurves:
    """What `Curves` computes, without its transformers.

    Attributes:
        positions: The place of each curve in the model's input.
        columns: The column that it is a function of.
        names: That column's name.
        operations: What is applied to that column, in order.
    """

    positions: list[int]
    columns: list[int]
    names: list[str]
    operations: Sequence[Sequence[Operation]]

    @classmethod
    def of(cls, curves: Curves) -> "SavedCurves":
        """Follow each curve back to its column.

        Raises:
            UnreadableModelError: If a step on the way has no form as operations.
        """
        if curves.graph is None:
            return cls([], [], [], [])
        origins = {
            output: (applied, position)
            for applied in curves.graph.applied_steps
            for position, output in enumerate(applied.outputs)
        }

        def operations(derived: DerivedColumn) -> list[Operation]:
            if derived not in origins:
                return []
            applied, position = origins[derived]
            step, i = applied.step, applied.sources[position]
            if step.transformer is None and step.transform_type != "affine":
                name = names[derived.source]
                raise UnreadableModelError(f"A step of {name!r} is code, which is run on each row.")
            dtype = derived.dtype if derived.dtype.kind == "f" else np.dtype(np.float64)
            calls = _calls(step.transformer, i, applied.sources[:position].count(i))
            of_step = [Operation(function, tuple(rest), dtype) for function, *rest in calls]
            return operations(applied.inputs[i]) + of_step

        names, columns = curves.graph.schema.names, curves.columns
        chains = [*map(operations, curves.derived_columns)]
        return cls(curves.positions, columns, [names[i] for i in columns], chains)

    def __call__(self, rows: Floats) -> Floats:
        """Evaluate the curves, as an (n, positions) array."""
        block = rows[:, self.columns]
        with np.errstate(all="ignore"):
            for values, operations in zip(block.T, self.operations, strict=True):
                for function, parameters, dtype in operations:
                    values[:] = FUNCTIONS[function](values, *parameters).astype(dtype)
        if not (is_finite := np.isfinite(block)).all():
            row, i = np.argwhere(~is_finite)[0]
            value = rows[row, self.columns[i]]
            raise InputError(f"{self.names[i]!r} is {value}, which the model does not take.")
        return np.ascontiguousarray(block)


def _calls(step: Any, i: int, output: int) -> Iterator[tuple[Any, ...]]:
    """Yield each function, with its parameters, that leads from input `i` to one of its outputs."""
    match step.__name__ if isinstance(step, np.ufunc) else type(step).__name__:
        case "NoneType":  # A change of dtype or of container.
            yield ("positive",)
        case name if name in _UFUNCS:
            yield (name,)
        case "ColumnTerms":
            yield from term_calls(step, output, (*_UFUNCS, *_BINARY_UFUNCS))
        case "StandardScaler":
            yield "subtract", float(step.mean_[i]) if step.with_mean else 0.0
            yield "divide", float(step.scale_[i]) if step.with_std else 1.0
        case "RobustScaler":
            yield "subtract", float(step.center_[i]) if step.with_centering else 0.0
            yield "divide", float(step.scale_[i]) if step.with_scaling else 1.0
        case "MaxAbsScaler":
            yield "divide", float(step.scale_[i])
            if getattr(step, "clip", False):
                yield "clip", -1.0, 1.0
        case "MinMaxScaler":
            yield "multiply", float(step.scale_[i])
            yield "add", float(step.min_[i])
            if step.clip:
                yield "clip", *map(float, step.feature_range)
        case "PowerTransformer":  # Its scaler is a step of its own.
            yield step.method, float(step.lambdas_[i])
        case "QuantileTransformer":
            is_normal = step.output_distribution == "normal"
            yield "quantile", step.quantiles_[:, i].astype(float), step.references_, is_normal
        case "SimpleImputer" if output or np.isnan(float(step.statistics_[i])):
            yield "is_missing", _marker(step)
        case "SimpleImputer":
            yield "impute", _marker(step), float(step.statistics_[i])
        case "SplineTransformer" if step.extrapolation in ("constant", "continue"):
            spline = step.bsplines_[i]
            if step.extrapolation == "constant":
                yield "clip", float(spline.t[spline.k]), float(spline.t[-spline.k - 1])
            yield "spline", spline.t, spline.c[:, output], int(spline.k)
            yield "impute", np.nan, 0.0
        case name:
            raise UnreadableModelError(f"Its step {name} is run on each row.")


def _combine(values: Floats, function: str, *operands: Calls) -> Any:
    """Apply a function to the results of several lists of calls on the same values."""
    results = []
    for calls in operands:
        result = values
        for name, *parameters in calls:
            result = FUNCTIONS[name](result, *parameters)
        results.append(result)
    return FUNCTIONS[function](*results)


def _marker(imputer: Any) -> float:
    is_number = np.isscalar(imputer.missing_values)
    return float(imputer.missing_values) if is_number else np.nan


def _is_missing(values: Floats, marker: float) -> Any:
    return np.isnan(values) if np.isnan(marker) else values == marker


def _box_cox(values: Floats, power: float) -> Any:
    return np.expm1(power * np.log(values)) / power if power else np.log(values)


def _yeo_johnson(values: Floats, power: float) -> Any:
    return np.where(values >= 0, _box_cox(1 + values, power), -_box_cox(1 - values, 2 - power))


def _quantile(values: Floats, quantiles: Floats, levels: Floats, is_normal: bool) -> Any:
    """Interpolate from both sides, so that a repeated quantile gets the middle of its levels."""
    from scipy.special import ndtri

    mirrored = np.interp(-values, -quantiles[::-1], levels[::-1])
    ranks = (np.interp(values, quantiles, levels) + mirrored) / 2
    if not is_normal:
        return np.where(values == quantiles[0], 0, np.where(values == quantiles[-1], 1, ranks))
    ranks[values + _QUANTILE_MARGIN > quantiles[-1]] = 1
    ranks[values - _QUANTILE_MARGIN < quantiles[0]] = 0
    margin = _QUANTILE_MARGIN - np.spacing(1)
    return ndtri(ranks.clip(margin, 1 - margin))


def _spline(values: Floats, knots: Floats, coefficients: Floats, degree: int) -> Any:
    from scipy.interpolate import BSpline

    return BSpline(knots, coefficients, degree)(values)


_UFUNCS = (
    *("absolute", "arcsinh", "arctan", "cbrt", "ceil", "cos", "exp", "exp2", "expm1", "floor"),
    *("log", "log10", "log1p", "log2", "negative", "positive", "reciprocal", "rint", "sign"),
    *("sin", "sqrt", "square", "tanh"),
)
_BINARY_UFUNCS = ("add", "subtract", "multiply", "divide", "power", "minimum", "maximum")

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{x: getattr(np, x) for x in (*_UFUNCS, *_BINARY_UFUNCS, "clip")},
    "constant": np.full_like,
    "combine": _combine,
    "within": lambda values, low, high: np.where(
        (low <= values) & (values <= high), values, np.nan
    ),
    "is_missing": _is_missing,
    "impute": lambda values, marker, fill: np.where(_is_missing(values, marker), fill, values),
    "box-cox": _box_cox,
    "yeo-johnson": _yeo_johnson,
    "quantile": _quantile,
    "spline": _spline,
}
