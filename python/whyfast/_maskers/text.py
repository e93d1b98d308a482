"""The text masker: splits a text into tokens and removes or replaces the hidden ones."""

import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._maskers.masker import Masker
from whyfast._models import PreparedModel
from whyfast._models.hugging_face import as_text_model
from whyfast._tables.backend import TableBuilder
from whyfast.errors import InputError, InputTypeError

Tokenizer: TypeAlias = str | re.Pattern[str] | Callable[[str], Iterable[str | tuple[int, int]]]
"""A regular expression that matches each token, or a function that returns tokens or spans."""

# Anything but space and punctuation: `\w` would break words at the vowel signs of Indic scripts.
_LETTER = (
    r"[^\s!-/:-@\[-^`{-~\xa1\xab\xbb\xbf\u060c\u061f\u0964\u2010-\u205e\u3001-\u3011"
    r"\uff01\uff0c\uff1f]"
)
WORD_PATTERN = rf"{_LETTER}+(?:['\u2019]{_LETTER}+)*"
"""Matches words, with inner apostrophes, in any script that separates them by spaces."""


@dataclass(frozen=True, eq=False)
class TextMasker(Masker):
    """A text and its tokens.

    Attributes:
        text: The text.
        spans: Where each token starts and ends in it, ascending.
        owners: Each token's feature index.
        mask: The replacement for a hidden token.
    """

    text: str
    spans: tuple[tuple[int, int], ...]
    owners: tuple[int, ...]
    mask: str = ""

    @classmethod
    def from_text(
        cls,
        text: str,
        tokens: Tokenizer = WORD_PATTERN,
        *,
        mask: str = "",
        by_position: bool = False,
    ) -> Self:
        """Tokenize a text. Equal tokens are one feature, unless `by_position` is set."""
        if not isinstance(mask, str):
            raise InputTypeError(f"mask must be text, such as '' or '[MASK]', not {mask!r}.")
        spans = tuple(span for span in _spans(text, tokens) if span[0] < span[1])
        indices: dict[str, int] = {}
        by_word = (indices.setdefault(text[start:end], len(indices)) for start, end in spans)
        return cls(text, spans, tuple(range(len(spans)) if by_position else by_word), mask)

    @property
    def names(self) -> list[str]:
        """The token of each feature."""
        spans = dict(zip(self.owners, self.spans, strict=True))
        return [self.text[slice(*spans[feature])] for feature in range(len(spans))]

    @property
    def key(self) -> int:
        return zlib.crc32(_encode(self.text))

    def adapt(self, model: Any, job: _core.Job, **options: Any) -> PreparedModel:
        """Wrap a model of texts, or a network with its tokenizer, as a model of masks."""
        return super().adapt(as_text_model(model), job, **options)

    def pieces(self) -> list[tuple[str, int | None]]:
        """Split the whole text into (piece, feature index) pairs, with None between tokens."""
        ends = [0, *(end for span in self.spans for end in span), len(self.text)]
        owners = [None, *(each for owner in self.owners for each in (owner, None))]
        pieces = zip(pairwise(ends), owners, strict=True)
        return [(self.text[start:end], owner) for (start, end), owner in pieces if start < end]

    def builder(self) -> TableBuilder:
        """Return a function from masks to a list of texts."""
        pieces, mask = self.pieces(), _encode(self.mask)
        kept = [_encode(piece) for piece, _ in pieces]
        hidden = [_encode(piece) if feature is None else mask for piece, feature in pieces]
        ends = (np.cumsum([*map(len, side)]) for side in (kept, hidden))
        runs = np.column_stack([[feature or 0 for _, feature in pieces], *ends]).astype(np.uintp)
        splicer = _core.lime.Splicer(b"".join(kept), b"".join(hidden), runs.ravel())

        def build(masks: Floats) -> list[str]:
            joined, ends = splicer.rebuild(masks)
            view = memoryview(joined.data)
            return [str(view[a:b], "utf-8", "surrogatepass") for a, b in pairwise([0, *ends])]

        return build


def read_texts(texts: Any) -> list[str]:
    """Return one text, or a list, array or series of texts, as a list."""
    if isinstance(texts, str):
        return [texts]
    if (
        not isinstance(texts, Iterable)
        or getattr(texts, "ndim", 1) != 1
        or hasattr(texts, "columns")
    ):
        raise InputTypeError(
            f"texts must be a text or a list of texts, not {type(texts).__name__}."
        )
    items = texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)
    for i, text in enumerate(items):
        if not isinstance(text, str):
            raise InputTypeError(f"Text {i} is {text!r:.40}, not a str. Drop it, or pass ''.")
    return [str(text) for text in items]


def _spans(text: str, tokens: Tokenizer) -> list[tuple[int, int]]:
    if not callable(tokens):
        try:
            return [match.span() for match in re.finditer(tokens, text)]
        except (re.error, TypeError) as error:
            raise InputError(
                f"tokens must be a regular expression or a function: {error}."
            ) from error
    spans, offset = [], 0
    for token in tokens(text):
        if isinstance(token, str):
            start = text.find(token, offset)
            end = start + len(token)
        else:
            start, end = map(int, token)
        if not offset <= start <= end <= len(text):
            raise InputError(
                f"tokens gave {token!r}, which is not in the text after character {offset}. "
                "It must give pieces of the text in order, or their (start, end) spans."
            )
        spans.append((start, end))
        offset = end
    return spans


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
