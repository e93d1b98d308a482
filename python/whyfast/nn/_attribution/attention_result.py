"""The attention weights of a transformer."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Booleans, Floats, Frame
from whyfast._results.result import Result, format_count, format_table
from whyfast._tables.arrays import DenseBackend
from whyfast.nn._base.words import Tokens


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttentionMaps(Result):
    """A transformer's attention weights. `maps[0]` and `maps[:5]` select inputs.

    Attributes:
        values: The weights, (n, layers, heads, queries, keys), in float32.
        layers: The index of each layer in the model.
        attended: Which tokens are not padding, (n, length).
        tokens: Each input's tokens, if it is a text.
    """

    values: NDArray[np.float32]
    layers: tuple[int, ...]
    attended: Booleans
    tokens: tuple[Tokens, ...] | None = None

    @property
    def spreads(self) -> Floats:
        """The effective number of tokens that each head attends to, (n, layers, heads).

        It is the exponential of the entropy of a query's weights, averaged over the queries.
        """
        from scipy.special import entr

        spreads = np.empty(self.values.shape[:3])
        for i, (weights, is_real) in enumerate(zip(self.values, self.attended, strict=True)):
            spreads[i] = np.exp(entr(weights[:, :, is_real]).sum(axis=3)).mean(axis=2)
        return spreads

    def names(self, row: int) -> list[str]:
        """Return the tokens of the input at `row`, with padding; for an image, positions."""
        length = self.attended.shape[1]
        is_text = self.tokens and len(self.tokens[row].texts) == length
        return list(self.tokens[row].texts if self.tokens and is_text else map(str, range(length)))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Self:
        """Select inputs, keeping all five axes."""
        rows = np.atleast_1d(np.arange(len(self))[key])
        tokens = self.tokens and tuple(self.tokens[i] for i in rows)
        return replace(self, values=self.values[rows], attended=self.attended[rows], tokens=tokens)

    def to_frame(self) -> Frame:
        """Return a row for each input, layer, head, query and key, without padding."""
        pairs = self.attended[:, None, None, :, None] & self.attended[:, None, None, None, :]
        indices = row, layer, head, query, key = np.nonzero(
            np.broadcast_to(pairs, self.values.shape)
        )
        columns = {"input": row, "layer": np.array(self.layers, int)[layer], "head": head}
        columns |= {"query": query, "key": key}
        if self.tokens:
            names = np.array([self.names(i) for i in range(len(self))], object)
            columns |= {"query_token": names[row, query], "key_token": names[row, key]}
        return DenseBackend().frame(columns | {"weight": self.values[indices]})

    def __repr__(self) -> str:
        count, layers, heads, length, _ = self.values.shape
        title = (
            f"AttentionMaps: {format_count(count, 'input')} of {format_count(length, 'token')}, "
            f"{format_count(layers, 'layer')} × {format_count(heads, 'head')}"
        )
        if not count:
            return title
        spreads = self[:8].spreads.mean(axis=0)
        lines = [
            (str(layer), f"{spread.min():.1f} to {spread.max():.1f}")
            for layer, spread in zip(self.layers, spreads, strict=True)
        ]
        header = ("layer", "tokens that a head attends to" + " in the first 8 inputs" * (count > 8))
        return f"{title}\n{format_table([header, *lines], '><')}"
