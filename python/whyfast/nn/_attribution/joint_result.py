"""One attribution over several arguments of a network."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyfast._base.typing import Frame
from whyfast._base.validation import format_list
from whyfast._results.attribution import Attribution
from whyfast._results.factors import FactorLink, wants_factors
from whyfast._results.result import format_count, format_table
from whyfast._tables import Feature, Table, group_features, read_table
from whyfast._tables.arrays import DenseBackend
from whyfast.nn._base.result import TensorAttribution


@dataclass(frozen=True, eq=False)
class Arguments(Mapping[Any, TensorAttribution]):
    """The attribution of each explained argument, by its name or by its position in `x`.

    Attributes:
        names: The arguments' names.
        positions: Their positions.
        attributions: Their attributions.
    """

    names: tuple[str, ...]
    positions: tuple[int, ...]
    attributions: tuple[TensorAttribution, ...]

    def __getitem__(self, key: int | str) -> TensorAttribution:
        keys: tuple[Any, ...] = self.names if isinstance(key, str) else self.positions
        if key not in keys:
            raise KeyError(f"{key!r} is none of the explained arguments, {format_list(keys)}.")
        return self.attributions[keys.index(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        shapes = (f"{name} {part.values.shape}" for name, part in self.items())
        return f"Arguments: {', '.join(shapes)}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointAttribution(TensorAttribution):
    """An attribution of several arguments, flattened and concatenated: (n, elements).

    Attributes:
        arguments: Each argument's part, in that argument's shape: `a.arguments[0]`,
            `a.arguments["amounts"]`. A part has no base value, since only all of them add up.
    """

    arguments: Arguments

    def by_argument(self) -> Attribution:
        """Sum the values of each argument, to an attribution with a feature for each."""
        count, parts = self.predictions.size, self.arguments.attributions
        totals = np.stack([part.values.sum(axis=_input_axes(part)) for part in parts], axis=-1)
        is_exact = np.stack(
            [(part.standard_errors == 0).all(axis=_input_axes(part)) for part in parts], axis=-1
        )
        table = read_table(np.full((count, len(parts)), np.nan), names=self.arguments.names)
        return Attribution(
            values=totals,
            # The errors of elements are not independent, so those of their sums are not known.
            standard_errors=np.where(is_exact, 0.0, np.nan),
            base_values=self.base_values,
            predictions=self.predictions,
            converged=self.converged,
            table=self._with_row_labels(table),
            features=group_features(table.schema, None),
            axes=self.axes,
            **self.labels(),
        )

    def __getitem__(self, key: Any) -> Any:
        """Select inputs, an argument by name, or features."""
        if isinstance(key, str) and key in self.arguments.names:
            return self.arguments[key]
        selected = super().__getitem__(key)
        if not isinstance(selected, JointAttribution):
            return selected
        parts = tuple(part[key] for part in self.arguments.attributions)
        return replace(selected, arguments=replace(self.arguments, attributions=parts))

    def to_frame(self, *, link: FactorLink = "identity") -> Frame:
        """Return a column for each feature of tables; else a row for each token or element.

        The factors that `link="log"` gives always have a column each.
        """
        if wants_factors(self, link) or self._is_tabular:
            return super().to_frame(link=link)
        count, parts = self.predictions.size, self.arguments
        arguments = [name for name, part in parts.items() for _ in np.ndindex(part.input_shape)]
        columns: dict[str, Any] = {
            "input": np.repeat(np.arange(count), len(arguments)),
            "argument": arguments * count,
            "feature": self._feature_names() * count,
        }
        if any(part.tokens for part in parts.attributions):
            columns["token"] = [
                text
                for row in range(count)
                for part in parts.attributions
                for text in (part.tokens[row].texts if part.tokens else [""] * _input_size(part))
            ]
        columns |= {"value": self.values.ravel(), "standard_error": self.standard_errors.ravel()}
        return DenseBackend().frame(columns)

    def plot(self, **options: Any) -> Any:
        """Draw the features of tables or, if an argument is an image or a text, `by_argument`."""
        return super().plot(**options) if self._is_tabular else self.by_argument().plot(**options)

    def __repr__(self) -> str:
        count = self.predictions.size
        title = (
            f"{type(self).__name__}: {format_count(count, 'input')} of "
            f"{format_count(len(self.arguments), 'argument')}, {self.output_label}, "
            f"method {self.method!r}"
        )
        if unconverged := int((~self.converged).sum()):
            title += f", {unconverged:,} not converged"
        if not count:
            return title
        lines = [title]
        if count == 1 and np.isfinite(self.base_values).all():
            lines.append(f"from {self.base_values.item():.4g} to {self.predictions.item():.4g}")
        rows = [("argument", "shape", "total" if count == 1 else "mean |total|")]
        for name, part in self.arguments.items():
            totals = part.values.sum(axis=_input_axes(part))
            total = f"{totals.item():+.4g}" if count == 1 else f"{np.abs(totals).mean():.4g}"
            rows.append((name, str(part.input_shape), total))
        lines.append(format_table(rows, "<<>"))
        if self._is_tabular:
            lines += repr(self._flat).splitlines()[2 if count == 1 else 1 :]
        return "\n".join(lines + self._footnotes())

    @property
    def _is_tabular(self) -> bool:
        parts = self.arguments.attributions
        return all(len(part.input_shape) <= 1 and part.tokens is None for part in parts)

    def _feature_names(self) -> list[str]:
        """Name each element like `image[0, 3]`. A frame's columns keep their names if unique."""
        parts = self.arguments
        name_counts = Counter(parts.names)
        for part in parts.attributions:
            name_counts.update(part.source.schema.names if part.source is not None else ())
        names = []
        for name, part in parts.items():
            if part.source is not None:
                columns = part.source.schema.names
                names += [c if name_counts[c] == 1 else f"{name}[{c}]" for c in columns]
            elif _input_size(part) == 1:
                names.append(name)
            else:
                names += [f"{name}{list(index)}" for index in np.ndindex(part.input_shape)]
        return names

    def _as_table(self) -> tuple[Table, tuple[Feature, ...]]:
        assert self.inputs is not None
        names = self._feature_names()
        table = read_table(self.inputs.reshape(self.predictions.size, len(names)), names=names)
        return self._with_row_labels(table), group_features(table.schema, None)

    def _with_row_labels(self, table: Table) -> Table:
        """Give a table the row labels and the library of the first argument that was a frame."""
        frames = [part.source for part in self.arguments.attributions if part.source is not None]
        return replace(table, origin=frames[0].origin, index=frames[0].index) if frames else table


def _input_size(part: TensorAttribution) -> int:
    return int(np.prod(part.input_shape))


def _input_axes(part: TensorAttribution) -> tuple[int, ...]:
    return tuple(range(-len(part.input_shape), 0))
