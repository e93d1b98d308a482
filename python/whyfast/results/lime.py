"""The simple models that LIME fits around rows, texts and images."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from whyfast.options import whole
from whyfast.parts import Superpixels, Words
from whyfast.results.attribution import Attribution
from whyfast.results.axes import AXES, along
from whyfast.results.listing import Listing
from whyfast.results.result import text_table
from whyfast.results.rules import Condition
from whyfast.tables.arrays import Dense
from whyfast.tables.column import STORED_ZERO
from whyfast.typing import Floats, Frame, Integers


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LocalFit(Attribution):
    """An attribution by a simple model. Its values add up to that model's prediction.

    Attributes:
        weights: The simple model's coefficients. They are the values, except for an amount without
            bins, whose value is its weight times its standard score.
        base_values: The simple model's intercept.
        local_predictions: Its prediction, (n,) or (n, k).
        fidelity: Its weighted R² over the neighbours, of the same shape.
        converged: Whether the kernel left the neighbours enough weight for the fit, (n,).
    """

    weights: Floats = along(*AXES)
    local_predictions: Floats = along("row", "output")
    fidelity: Floats = along("row", "output")

    def top(self, count: int = 1) -> Self:
        """The result for the `count` outputs with the highest mean prediction, highest first."""
        if "output" not in self.axes:
            return self
        order = np.argsort(-self.full().predictions.sum(axis=0), kind="stable")
        return self[..., order[: whole("count", count)]].squeezed()

    def descriptions(self) -> NDArray[np.object_]:
        """What each value is credited to, in words, (n, p)."""
        return np.tile(np.array(self.feature_names, object), (len(self.table), 1))

    def __repr__(self) -> str:
        """A summary with the fidelity; for one input, the strongest terms of its highest output."""
        if len(self.table) != 1:
            title, _, rest = super().__repr__().partition("\n")
            fidelity = (
                f", median fidelity {np.median(self.fidelity):.2f}" if self.fidelity.size else ""
            )
            return f"{title}{fidelity}\n{rest}".rstrip()
        one = self.top().full()
        values, errors, names = (
            one.values.ravel(),
            one.standard_errors.ravel(),
            one.descriptions()[0],
        )
        lines = [
            (names[at], f"{values[at]:+.4g}", f"± {errors[at]:.2g}" if errors[at] else "")
            for at in np.argsort(-np.abs(values), kind="stable")[:10]
            if values[at]
        ]
        title = f"{type(self).__name__}: {one.output_label}, fidelity {one.fidelity.item():.2f}"
        sums = (
            f"from {one.base_values.item():.4g} to {one.local_predictions.item():.4g}; "
            f"the model gives {one.predictions.item():.4g}"
        )
        warning = "" if one.converged.item() else ", not converged"
        return f"{title}{warning}\n{sums}\n{text_table(lines, '<><')}".rstrip()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimeAttribution(LocalFit):
    """LIME of a table's rows: a value is the effect of meeting the feature's condition.

    Attributes:
        cuts: For each column, the cuts between its bins; None for levels and amounts without bins.
        categorical: Whether each column's values are levels.
    """

    cuts: tuple[tuple[float, ...] | None, ...]
    categorical: tuple[bool, ...]

    @property
    def conditions(self) -> NDArray[np.object_]:
        """The `Condition` that each row meets on each feature, (n, p); it prints in words."""
        conditions = np.empty((len(self.table), len(self.features)), object)
        for at in range(len(self.features)):
            distinct, places = self.conditions_of(at)
            conditions[:, at] = np.array(distinct, object)[places]
        kept = [
            size for axis, size in zip(AXES, conditions.shape, strict=False) if axis in self.axes
        ]
        return conditions.reshape(kept)

    def conditions_of(self, feature: int) -> tuple[list[Condition], Integers]:
        """The distinct conditions on the feature at a position, and each row's place among them."""
        (at,) = self.features[feature].columns
        column, numbers = self.table.schema.columns[at], self.table.column(at)
        numbers, cuts = np.where(numbers == STORED_ZERO, 0, numbers), self.cuts[at] or ()
        bins = numbers if self.categorical[at] else np.searchsorted(cuts, numbers)
        found, places = np.unique(np.where(np.isnan(numbers), np.inf, bins), return_inverse=True)
        edges = (-np.inf, *cuts, np.inf)

        def condition(number: float) -> Condition:
            if number == np.inf:
                return Condition(column, at, codes=(), missing=True)
            if self.categorical[at]:
                return Condition(column, at, codes=(int(number),))
            return Condition(column, at, edges[int(number)], edges[int(number) + 1])

        return [*map(condition, found.tolist())], places

    def descriptions(self) -> NDArray[np.object_]:
        """Each condition in words, or the name of an amount without bins, (n, p)."""
        texts = np.empty((len(self.table), len(self.features)), object)
        for at in range(len(self.features)):
            distinct, places = self.conditions_of(at)
            is_plain = self.cuts[self.features[at].columns[0]] is None
            words = [c.feature if is_plain and c.codes is None else str(c) for c in distinct]
            texts[:, at] = np.array(words, object)[places]
        return texts


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartAttribution(LocalFit):
    """LIME of one input with d parts: `values` is (d,), or (d, k) for several outputs."""

    def to_frame(self) -> Frame:
        """A row for each part and output."""
        return Dense().frame(self.columns())

    def columns(self) -> dict[str, Any]:
        """The columns of `to_frame`."""
        outputs = np.array(self.output_names, object)
        return {
            "part": np.repeat(np.array(self.feature_names, object), len(outputs)),
            "output": np.tile(outputs, len(self.features)),
            "value": self.values.ravel(),
            "standard_error": self.standard_errors.ravel(),
        }

    def _by_part(self) -> Floats:
        """The values of all parts, with zeros for those that indexing has left out."""
        values = np.zeros((self.table.width, len(self.output_names)))
        values[[feature.columns[0] for feature in self.features]] = self.full().values[0]
        return values if "output" in self.axes else values[:, 0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TextAttribution(PartAttribution):
    """LIME of a text: a value is the effect of a word's presence. `feature_names` has the words.

    Attributes:
        parts: The text, with the span of each token.
    """

    parts: Words

    def highlights(self) -> list[tuple[str, Any]]:
        """The whole text in pieces: each token with its value or values, the rest with None."""
        values = self._by_part()
        return [(text, None if at is None else values[at]) for text, at in self.parts.pieces()]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageAttribution(PartAttribution):
    """LIME of an image: a value is the effect of a superpixel's presence.

    Attributes:
        parts: The `image`, with its channels last, and its `segments`.
    """

    parts: Superpixels

    def heatmap(self) -> Floats:
        """Each pixel's value, which is its superpixel's: (h, w), or (h, w, k)."""
        return self._by_part()[self.parts.segments]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartAttributions(Listing[Any]):
    """A `TextAttribution` for each text, or an `ImageAttribution` for each image."""

    @property
    def fidelity(self) -> Floats:
        """Each input's fidelity, (n,) or (n, k)."""
        return np.array([item.fidelity for item in self.items], np.float64)

    def to_frame(self) -> Frame:
        """A row for each input, part and output."""
        each = [item.columns() for item in self.items]
        labels = np.arange(len(self)) if self.index is None else np.asarray(self.index)
        columns = {"input": np.repeat(labels, [len(own["part"]) for own in each] or 0)}
        for name in ("part", "output", "value", "standard_error"):
            columns[name] = np.concatenate([own[name] for own in each] or [[]])
        return Dense().frame(columns)
