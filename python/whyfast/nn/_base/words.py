"""The tokens of a text, and the words that they make up."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

_MARKER = re.compile("^(##|Ġ|▁)(?=.)")
"""What WordPiece puts before a word's later pieces, and BPE or SentencePiece before its first."""


@dataclass(frozen=True)
class Tokens(Sequence[str]):
    """The tokens of one text, as a sequence of strings.

    Attributes:
        texts: Each token without subword markers; "" for padding.
        spaces: The whitespace before each.
        words: The words that they make up, as the text spells them if it is known.
        word_indices: Each token's index in `words`.
    """

    texts: tuple[str, ...]
    spaces: tuple[str, ...]
    words: tuple[str, ...]
    word_indices: tuple[int, ...]

    @classmethod
    def of(cls, encoding: Any, text: str | Sequence[str] | None = None) -> Self:
        """Build from a Hugging Face tokenizer's encoding of a text, or of a pair of texts."""
        tokens, word_ids, spans = encoding.tokens, encoding.word_ids, encoding.offsets
        attended, sequence_ids = encoding.attention_mask, encoding.sequence_ids
        texts = [_MARKER.sub("", token) * attended[i] for i, token in enumerate(tokens)]
        spaces, indices = [], list[int]()
        for i, token in enumerate(tokens):
            is_joined = i > 0 and None not in word_ids[i - 1 : i + 1] and token[:1] not in "Ġ▁"
            is_joined = is_joined and spans[i - 1][0] <= spans[i][0] <= spans[i - 1][1]
            spaces.append(" " * (bool(i and attended[i]) and not is_joined))
            # SentencePiece counts punctuation as part of a word.
            continues = is_joined and word_ids[i] == word_ids[i - 1]
            continues = continues and _is_letter(texts[i - 1][-1:]) and _is_letter(texts[i][:1])
            is_more_padding = i > 0 and not attended[i] and not attended[i - 1]
            indices.append(indices[-1] + (not continues and not is_more_padding) if i else 0)
        words, sources = [], [text] if isinstance(text, str) else text
        for _, group in groupby(range(len(tokens)), indices.__getitem__):
            members, word = list(group), ""
            if sources and (sequence := sequence_ids[members[0]]) is not None:
                word = sources[sequence][spans[members[0]][0] : spans[members[-1]][1]].strip()
            pieces = "".join(texts[i] for i in members)
            words.append(word or pieces.lstrip("▁") or pieces)
        return cls(tuple(texts), tuple(spaces), tuple(words), tuple(indices))

    @classmethod
    def from_ids(cls, ids: Sequence[int]) -> Self:
        texts = tuple(map(str, ids))
        return cls(texts, ("", *[" "] * (len(ids) - 1)), texts, tuple(range(len(ids))))

    def by_word(self, length: int) -> Self:
        """Return the words as tokens, padded to a length."""
        padding = [""] * (length - len(self.words))
        spaces = dict(zip(self.word_indices[::-1], self.spaces[::-1], strict=True))
        words = (*self.words, *padding)
        gaps = tuple(spaces.get(i, "") for i in range(length))
        return type(self)(words, gaps, words, tuple(range(length)))

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, key: Any) -> Any:
        return self.texts[key]

    def __repr__(self) -> str:
        return f"Tokens{self.texts!r}"


def _is_letter(character: str) -> bool:
    # Byte-level tokens spell other scripts with arbitrary symbols, so only ASCII is judged.
    return character not in string.punctuation
