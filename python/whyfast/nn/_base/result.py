"""The attribution of one network output to each element of the input."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats, Frame, Integers
from whyfast._results.attribution import Attribution
from whyfast._results.factors import FactorLink, wants_factors
from whyfast._results.reasons import Reasons
from whyfast._results.result import format_count, format_table
from whyfast._results.sliceable import array_field
from whyfast._tables import Feature, Table, group_features, read_table
from whyfast._tables.arrays import DenseBackend
from whyfast.errors import InputError
from whyfast.nn._base.words import Tokens


class Series(NamedTuple):
    """The axes of inputs that are series.

    Attributes:
        time_axis: The axis of one input that is time, 0 or 1. The other is its features.
        feature_names: Their names, if the inputs were frames.
        times: Each input's times, if the inputs were frames.
    """

    time_axis: int
    feature_names: tuple[str, ...] | None = None
    times: tuple[NDArray[Any], ...] | None = None

    def take(self, rows: Integers) -> "Series":
        return self._replace(times=self.times and tuple(self.times[i] for i in rows))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TensorAttribution(Attribution):
    """An attribution whose `values` have the shape of the network's input.

    `a[0]` and `a[:5]` choose inputs. Otherwise an input is a row whose features are its elements.
    `base_values` are NaN for a method whose values are not meant to add up.

    Attributes:
        inputs: The inputs; None if the values are those of a hidden layer.
        targets: The index of the output that is explained for each input, (n,).
        target_names: Its label, where the model has labels.
        tokens: Each input's tokens if it is a text, or its words if it was given as a string.
        subwords: For words, the attribution of their tokens.
        series: The axes of time and features, if the inputs are series.
        layer: The name of the layer that was explained in or mapped; None for the input.
        unit_names: The names of that layer's units, if it has any.
        position: For a language model, the position whose next token is explained.
        source: The frame that the inputs came from, if any.
        coarse: For Grad-CAM, the map at the resolution of its layer.
        baseline: What the inputs were compared with, in words; None for a method without one.
        held: The names of the arguments that were not explained, and kept each input's values.
    """

    inputs: NDArray[Any] | None = array_field("row")
    targets: Integers = array_field("row")
    target_names: NDArray[Any] = array_field("row")
    coarse: Floats | None = array_field("row", default=None)
    tokens: tuple[Tokens, ...] | None = None
    subwords: "TensorAttribution | None" = None
    series: Series | None = None
    layer: str | None = None
    unit_names: tuple[str, ...] | None = None
    position: int | None = None
    source: Table | None = None
    baseline: str | None = None
    held: tuple[str, ...] = ()
    axes: tuple[str, ...] = ("row", "feature")
    # Naming an image's 150,000 elements takes longer than explaining it, so these are lazy.
    table: Table = field(init=False, default=property(lambda self: self._flat.table))  # type: ignore[assignment]
    features: tuple[Feature, ...] = field(
        init=False,
        default=property(lambda self: self._flat.features),  # type: ignore[arg-type]
    )

    def __post_init__(self) -> None:
        """Name the output if all inputs share it."""
        names = self.target_names.reshape(-1)
        is_shared = len(names) == 1 or (len(names) and (names == names[0]).all())
        vars(self)["output_names"] = tuple(names[:1].tolist()) if is_shared else (None,)
        super().__post_init__()

    @property
    def gaps(self) -> Floats:
        """The completeness error: each input's sum of values less `predictions - base_values`."""
        sums = self.values.sum(axis=tuple(range(-len(self.input_shape), 0)))
        return np.asarray(sums - (self.predictions - self.base_values))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input's values."""
        return self.values.shape[int("row" in self.axes) :]

    @property
    def output_label(self) -> str:
        """The explained output in words."""
        is_mixed = len(np.unique(self.targets)) > 1
        return super().output_label + " of each input's own target" * is_mixed

    def by_word(self) -> "TensorAttribution":
        """Sum the values of each word's tokens. Shorter texts are padded with "" and 0."""
        if not self.tokens or len(self.input_shape) != 1:
            raise InputError("by_word needs values for the tokens of texts.")
        if self.subwords is not None:
            return self
        length = max(len(tokens.words) for tokens in self.tokens)
        indices = np.array([tokens.word_indices for tokens in self.tokens])

        def total(by_token: Floats) -> Floats:
            sums = np.zeros((len(indices), length))
            np.add.at(sums, (np.arange(len(indices))[:, None], indices), by_token)
            return sums.reshape(*self.predictions.shape, length)

        return replace(
            self,
            values=total(self.values),
            # The errors' correlation is unknown, and their sum bounds the error of a sum.
            standard_errors=total(self.standard_errors),
            inputs=None,
            tokens=tuple(tokens.by_word(length) for tokens in self.tokens),
            subwords=self,
        )

    def reasons(self, k: int = 4, **options: Any) -> Reasons:
        """Return each input's `k` strongest features or tokens. See `Attribution.reasons`."""
        reasons = super().reasons(k, **options)
        if not self.tokens or len(self.input_shape) != 1:
            return reasons
        texts = np.array([tokens.texts for tokens in self.tokens], object)
        return replace(reasons, table=read_table(texts))

    def keeping(self, axes: Sequence[str]) -> Any:
        """Return a plain `Attribution` of rows and features, with only these `axes`."""
        return self if tuple(axes) == self.axes else self._flat.keeping(axes)

    def __getitem__(self, key: Any) -> Any:
        """Select inputs or, as a plain `Attribution`, features."""
        if "row" not in self.axes or isinstance(key, tuple | str) or key is Ellipsis:
            return self._flat[key]
        rows = np.arange(len(self))[key]
        indices = np.atleast_1d(rows)
        changes: dict[str, Any] = {name: array[rows, ...] for name, _, array in self.arrays()}
        return replace(
            self,
            axes=self.axes[1 - np.ndim(rows) :],
            tokens=self.tokens and tuple(self.tokens[i] for i in indices),
            subwords=None if self.subwords is None else self.subwords[key],
            series=self.series and self.series.take(indices),
            source=self.source and self.source.take(indices),
            **changes,
        )

    def to_frame(self, *, link: FactorLink = "identity") -> Frame:
        """Return a column for each feature of a table; else a row for each token or element.

        The factors that `link="log"` gives always have a column each.
        """
        if wants_factors(self, link) or (len(self.input_shape) <= 1 and self.tokens is None):
            return super().to_frame(link=link)
        values = self.values.reshape(-1, *self.input_shape)
        names = ["position"] if self.tokens else [f"axis_{axis}" for axis in range(1, values.ndim)]
        indices = np.indices(values.shape).reshape(values.ndim, -1)
        columns: dict[str, Any] = dict(zip(["input", *names], indices, strict=False))
        if self.tokens and len(self.input_shape) == 1:
            columns["token"] = [text for tokens in self.tokens for text in tokens.texts]
        if (series := self.series) is not None:
            steps, features = indices[1 + series.time_axis], indices[2 - series.time_axis]
            columns["time"] = np.array(series.times)[indices[0], steps] if series.times else steps
            labels = series.feature_names
            columns["feature"] = np.array(labels, object)[features] if labels else features
        columns |= {"value": values.ravel(), "standard_error": self.standard_errors.ravel()}
        return DenseBackend().frame(columns)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write the result as Parquet to `path`, from which `load` gives a plain `Attribution`."""
        self._flat.to_parquet(path)

    def __repr__(self) -> str:
        count, is_flat = self.predictions.size, len(self.input_shape) <= 1
        if is_flat and self.tokens is None:
            lines = repr(self._flat).replace("Attribution", type(self).__name__, 1).splitlines()
            lines[0] = lines[0].replace(f", {self._flat.output_label},", f", {self.output_label},")
            lines = [line for line in lines if not line.startswith("from nan")]
        else:
            inputs = f"{format_count(count, 'input')} of shape {self.input_shape}"
            if is_flat:
                part = "token" if self.subwords is None else "word"
                inputs = (
                    f"{format_count(count, 'text')} of {format_count(self.input_shape[0], part)}"
                )
            lines = [
                f"{type(self).__name__}: {inputs}, {self.output_label}, method {self.method!r}"
            ]
            if unconverged := int((~self.converged).sum()):
                lines[0] += f", {unconverged:,} not converged"
            if self.tokens and is_flat and count == 1:
                lines += self._strongest_tokens(self.tokens[0]).splitlines()
        return "\n".join(lines + self._footnotes())

    def _footnotes(self) -> list[str]:
        lines = [] if self.baseline is None else [f"baseline: {self.baseline}"]
        if self.layer is not None:
            lines.append(f"layer: {self.layer}")
        if self.held:
            lines.append(f"held as in each input: {', '.join(self.held)}")
        if self.predictions.size and np.isfinite(self.base_values).all():
            lines.append(f"the values miss their sum by up to {np.abs(self.gaps).max():.3g}")
        return lines

    def _strongest_tokens(self, tokens: Tokens) -> str:
        values, errors = self.values.ravel(), self.standard_errors.ravel()
        order = [i for i in np.argsort(-np.abs(values), kind="stable") if tokens.texts[i]]
        lines = [
            (tokens.texts[i], str(i), f"{values[i]:+.4g}", f"± {errors[i]:.2g}" * bool(errors[i]))
            for i in order[:10]
        ]
        return format_table([("token", "position", "value", ""), *lines], "<>><")

    def _as_table(self) -> tuple[Table, tuple[Feature, ...]]:
        """Return the inputs with a column for each element, and those columns as features."""
        count, width = self.predictions.size, int(np.prod(self.input_shape))
        # A token id is not a feature value worth showing.
        is_known = self.inputs is not None and not self.tokens
        matrix: Any = self.inputs if is_known else np.full((count, width), np.nan)
        table = self.source if self.inputs is not None else None
        table = (
            read_table(matrix.reshape(count, width), names=self.unit_names)
            if table is None
            else table
        )
        features = group_features(table.schema, None)
        if self.tokens and count == len(self.input_shape) == 1:
            names = self.tokens[0].texts
            features = tuple(Feature(f"{name} ({i})", (i,)) for i, name in enumerate(names))
        elif self.tokens and len(self.input_shape) == 1:
            features = tuple(Feature(f"position {i}", (i,)) for i in range(width))
        elif self.series is not None and self.series.feature_names:
            cells = enumerate(product(range(self.input_shape[0]), self.series.feature_names))
            features = tuple(Feature(f"{name}[{step}]", (i,)) for i, (step, name) in cells)
        elif len(self.input_shape) > 1:
            indices = enumerate(np.ndindex(self.input_shape))
            features = tuple(Feature(f"x{list(index)}", (i,)) for i, index in indices)
        return table, features

    @cached_property
    def _flat(self) -> Attribution:
        (table, features), row_shape = self._as_table(), self.predictions.shape
        plain = {
            field.name: getattr(self, field.name)
            for field in fields(Attribution)
            if field.name not in ("table", "features")
        }
        for name in ("values", "standard_errors"):
            plain[name] = plain[name].reshape(*row_shape, len(features))
        return Attribution(table=table, features=features, **plain)
