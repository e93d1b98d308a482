"""Attributions of a text's tokens or an image's superpixels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from whyfast._base.typing import Floats, Frame
from whyfast._base.validation import check_int
from whyfast._maskers import ImageMasker, TextMasker
from whyfast._results.attribution import Attribution
from whyfast._results.factors import FactorLink, wants_factors
from whyfast._results.result_list import ResultList
from whyfast._tables.arrays import DenseBackend


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartAttribution(Attribution):
    """The attribution of one text or image, whose d tokens or superpixels are its parts.

    `values` is (d,), or (d, k) for several outputs.
    """

    def top(self, count: int = 1) -> Self:
        """Return the result for the `count` highest outputs, the highest first."""
        if "output" not in self.axes:
            return self
        order = np.argsort(-self.predictions.ravel(), kind="stable")
        return self[..., order[: check_int("count", count)]].squeezed()

    def to_frame(self, *, link: FactorLink = "identity") -> Frame:
        """Return a table with a row for each part and output.

        The factors that `link="log"` gives have a column each instead.
        """
        if wants_factors(self, link):
            return super().to_frame(link=link)
        return DenseBackend().frame(self.columns())

    def columns(self) -> dict[str, Any]:
        """Return the columns of `to_frame`."""
        outputs = np.array(self.output_names, object)
        return {
            "part": np.repeat(np.array(self.feature_names, object), len(outputs)),
            "output": np.tile(outputs, len(self.features)),
            "value": self.values.ravel(),
            "standard_error": self.standard_errors.ravel(),
        }

    def by_part(self) -> Floats:
        """Return the values of all parts, with zeros for those that indexing has left out."""
        values = np.zeros((self.table.width, len(self.output_names)))
        values[[feature.columns[0] for feature in self.features]] = self.full().values[0]
        return values if "output" in self.axes else values[:, 0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TextAttribution(PartAttribution):
    """What each word of a text contributed. `feature_names` has the words.

    Attributes:
        parts: The text, with the span of each token.
    """

    parts: TextMasker

    def highlights(self) -> list[tuple[str, Any]]:
        """Split the whole text into (piece, value) pairs, with None between tokens."""
        values = self.by_part()
        return [(text, None if j is None else values[j]) for text, j in self.parts.pieces()]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageAttribution(PartAttribution):
    """What each superpixel of an image contributed.

    Attributes:
        parts: The `image`, with its channels last, and its `segments`.
    """

    parts: ImageMasker

    def heatmap(self) -> Floats:
        """Return each pixel's value, which is its superpixel's: (h, w), or (h, w, k)."""
        return self.by_part()[self.parts.segments]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartAttributions(ResultList[Any]):
    """A `TextAttribution` for each text, or an `ImageAttribution` for each image."""

    def to_frame(self) -> Frame:
        """Return a table with a row for each input, part and output."""
        tables = [item.columns() for item in self.items]
        labels = np.arange(len(self)) if self.index is None else np.asarray(self.index)
        columns = {"input": np.repeat(labels, [len(table["part"]) for table in tables] or 0)}
        for name in ("part", "output", "value", "standard_error"):
            columns[name] = np.concatenate([table[name] for table in tables] or [[]])
        return DenseBackend().frame(columns)
