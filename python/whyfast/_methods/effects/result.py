"""The results of `partial_dependence` and `ale`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats, Frame, Integers
from whyfast._base.validation import format_list
from whyfast._results.importance import format_rows_used
from whyfast._results.result import Result, format_count, format_table
from whyfast._tables import Column
from whyfast._tables.backend import TableBackend
from whyfast.errors import InputError

_TITLES = {"dependence": "Partial dependence", "ale": "Accumulated local effects"}


@dataclass(frozen=True, eq=False)
class EffectAxis:
    """One feature's grid points, and the distribution of the data along them.

    Attributes:
        column: The feature.
        numbers: The points, encoded as numbers, (g,). NaN, if there, stands for missing.
        is_categorical: Whether the points are categories rather than numbers.
        counts: The number, or weight, of rows at each point, or nearest to it, (g,).
        percentiles: The 0th to 100th percentile of the values that are present; empty for
            categories.
    """

    column: Column
    numbers: Floats
    is_categorical: bool
    counts: NDArray[Any]
    percentiles: Floats

    @property
    def name(self) -> str:
        """The feature's name."""
        return self.column.name

    @property
    def labels(self) -> NDArray[Any]:
        """The points as the user's own values: numbers with NaN, or objects with None."""
        if self.column.kind == "float" or (
            self.column.kind == "integer" and np.isnan(self.numbers).any()
        ):
            return self.numbers.copy()
        labels = np.fromiter(map(self.column.label, self.numbers.tolist()), object)
        return labels.astype(np.int64) if self.column.kind == "integer" else labels

    @property
    def texts(self) -> list[str]:
        """The points as text."""
        return [self.column.text(number) for number in self.numbers.tolist()]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _EffectBase(Result):
    kind: Literal["dependence", "ale"]
    rows: int
    total_rows: int
    container: TableBackend

    @property
    def title(self) -> str:
        """The kind of effect as text."""
        return _TITLES[self.kind]

    def _context(self) -> str:
        rows = format_rows_used(self.rows, self.total_rows)
        return f"{self.output_label}, {rows}, method {self.method!r}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Effect(_EffectBase):
    """The partial dependence or ALE curve of one feature, or the surface of a pair.

    Attributes:
        axes: The feature, or the two.
        values: (g,) or (g1, g2), with a last axis k for several outputs.
        standard_errors: Of the same shape. For partial dependence, the error of sampling
            `max_rows`, and otherwise zero. For ALE, that of the choice of rows; NaN if no
            row showed an effect that the model may have.
        individual: The ICE curves or surfaces, with a first axis n; None unless requested.
        support: For the ALE of a pair, the rows in each cell between the points,
            (g1 - 1, g2 - 1). The surface is a guess where there are none.
        kind: "dependence" or "ale".
        rows: The number of rows that were used.
        total_rows: The number of rows that were given.
        container: The table library of the input.
    """

    axes: tuple[EffectAxis, ...]
    values: Floats
    standard_errors: Floats
    individual: Floats | None = None
    support: Integers | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The feature, or the two."""
        return tuple(axis.name for axis in self.axes)

    @property
    def name(self) -> str:
        """The feature, or `a × b`."""
        return " × ".join(self.feature_names)

    @property
    def grid(self) -> Any:
        """The points in the user's own values: an array, or a pair of them."""
        labels = tuple(axis.labels for axis in self.axes)
        return labels if len(labels) > 1 else labels[0]

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of a normal confidence interval at each point."""
        from statistics import NormalDist

        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, not {level!r}.")
        margin = NormalDist().inv_cdf(0.5 + level / 2) * self.standard_errors
        return self.values - margin, self.values + margin

    def centered(self) -> "Effect":
        """Subtract the value at the first point from the effect and from each ICE curve (c-ICE)."""
        first = (slice(1),) * len(self.axes)
        curves = self.individual
        return replace(
            self,
            values=self.values - self.values[first],
            individual=None if curves is None else curves - curves[(slice(None), *first)],
        )

    def for_output(self, name: Any) -> "Effect":
        """Return the effect on one output."""
        if name not in self.output_names:
            raise KeyError(f"{name!r} is none of the outputs {format_list(self.output_names)}.")
        if len(self.output_names) == 1:
            return self
        i = self.output_names.index(name)
        return replace(
            self,
            values=self.values[..., i],
            standard_errors=self.standard_errors[..., i],
            individual=None if self.individual is None else self.individual[..., i],
            output_names=(name,),
        )

    def to_frame(self) -> Frame:
        """Return a table with a row for each point and output, with a column for each feature."""
        indices = np.indices(self.values.shape).reshape(self.values.ndim, -1)
        columns = self._value_columns()
        points = {
            axis.name + " (feature)" * (axis.name in columns): _frame_column(axis.labels[i])
            for axis, i in zip(self.axes, indices, strict=False)
        }
        return self.container.frame(points | columns)

    def _value_columns(self) -> dict[str, Any]:
        count = len(self.output_names)
        outputs = {"output": list(self.output_names) * (self.values.size // count)}
        numbers = {"effect": self.values.ravel(), "standard_error": self.standard_errors.ravel()}
        return outputs | numbers if count > 1 else numbers

    def _texts(self) -> list[str]:
        first, *others = (axis.texts for axis in self.axes)
        return [f"{a}, {b}" for a in first for b in others[0]] if others else first

    def __repr__(self) -> str:
        texts = self._texts()
        values = self.values.reshape(len(texts), -1)
        shown = np.linspace(0, len(texts) - 1, min(len(texts), 12)).round().astype(int)
        names = map(str, self.output_names) if values.shape[1] > 1 else ["effect"]
        lines = [(texts[i], *map("{:.4g}".format, values[i])) for i in shown]
        table = format_table([(self.name, *names), *lines], "<" + ">" * values.shape[1])
        points = format_count(len(texts), "point")
        return f"{self.title} of {self.name} at {points}: {self._context()}\n{table}"


def _frame_column(labels: NDArray[Any]) -> Any:
    return labels.tolist() if labels.dtype == object else labels


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Effects(_EffectBase, Mapping[Any, Effect]):
    """Effects by feature: `result["age"]`, or `result["age", "income"]` for a pair.

    A feature can also be given by its column position.

    Attributes:
        effects: The effects, in the order in which they were asked for.
        positions: The name of the column at each position, or with each integer label.
    """

    effects: tuple[Effect, ...]
    positions: Mapping[int, str]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> Effect:
        """The effect of a feature or a pair."""
        parts = key if isinstance(key, tuple | list) else (key,)
        names = tuple(self.positions.get(part, part) for part in parts)
        for effect in self.effects:
            if effect.feature_names == names:
                return effect
        raise KeyError(f"{key!r} is none of {format_list(list(self))}.")

    def __iter__(self) -> Iterator[Any]:
        return (e.feature_names if len(e.axes) > 1 else e.name for e in self.effects)

    def __len__(self) -> int:
        return len(self.effects)

    def to_frame(self) -> Frame:
        """Return a table with a row for each feature, point and output. Points are text."""
        columns: dict[str, list[Any]] = {}
        for effect in self.effects:
            points = [text for text in effect._texts() for _ in self.output_names]
            keys = {"feature": [effect.name] * len(points), "value": points}
            for name, values in (keys | effect._value_columns()).items():
                columns.setdefault(name, []).extend(values)
        return self.container.frame(columns)

    def __repr__(self) -> str:
        widest = sorted(self.effects, key=lambda effect: -np.ptp(effect.values))[:20]
        lines = [
            (e.name, str(len(e._texts())), f"{e.values.min():.4g}", f"{e.values.max():.4g}")
            for e in widest
        ]
        table = format_table([("feature", "points", "lowest", "highest"), *lines], "<>>>")
        return f"{self.title} of {format_count(len(self), 'feature')}: {self._context()}\n{table}"
