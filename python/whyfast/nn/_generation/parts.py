"""A prompt and an answer as tokens, each of which belongs to a word, a sentence or a passage."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np

from whyfast._base.typing import Integers
from whyfast._maskers import WORD_PATTERN, TextMasker
from whyfast.errors import InputError, InputTypeError

Span: TypeAlias = tuple[int, int]

NO_PART = -1
"""The owner of a token that belongs to no part."""

_NOT_ABBREVIATED = r"(?<!\b[A-Z])(?<!\.[a-z])(?<!\b(?:Dr|Mr|Ms|St|vs))(?<!\bMrs)(?<!\bProf)"
_SENTENCE = (
    rf"(?m)\S.*?(?:(?:{_NOT_ABBREVIATED}\.|[!?])[.!?\"'\u201d\u2019)\]]*(?!\S)"
    r"|[\u3002\uff01\uff1f\u0964]+|(?=[^\S\n]*$))"
)
_SOURCE_PATTERNS = {"word": WORD_PATTERN, "sentence": _SENTENCE}
_ANSWER_PATTERNS = {
    "word": rf"{WORD_PATTERN}|(?:(?!{WORD_PATTERN})\S)+",
    "sentence": _SENTENCE,
    "all": r"(?s)\S(?:.*\S)?",
}
_PLACEHOLDER = "\ue000"


@dataclass(frozen=True)
class Parts:
    """A text's tokens, grouped into parts.

    Attributes:
        text: The text, with the span of each part.
        names: The parts' texts.
        ids: The tokens.
        owners: Each token's part, or `NO_PART`.
    """

    text: TextMasker
    names: tuple[str, ...]
    ids: Integers
    owners: Integers

    @classmethod
    def of_prompt(cls, tokenizer: Any, prompt: Any, by: str | Sequence[str]) -> Self:
        """Split a text, or the contents of a chat's messages. The template belongs to no part."""
        is_chat = not isinstance(prompt, str)
        text, regions = _render_chat(tokenizer, prompt) if is_chat else (prompt, [(0, len(prompt))])
        encoded = tokenizer(
            text,
            add_special_tokens=not is_chat,
            return_offsets_mapping=True,
            return_special_tokens_mask=True,
            verbose=False,
        )
        if "offset_mapping" not in encoded:
            raise InputTypeError("The tokenizer gives no offsets. Load it with use_fast=True.")
        offsets, is_added = (
            encoded["offset_mapping"],
            np.array(encoded["special_tokens_mask"], bool),
        )
        if not isinstance(by, str):
            spans = _find_passages(text, by, regions[0][0])
        else:
            spans = regions if by == "token" else _match(_SOURCE_PATTERNS[by], text, regions)
        owners = np.where(is_added, NO_PART, _find_owners(text, offsets, spans))
        if isinstance(by, str) and by == "token":
            spans, owners = offsets, np.where(owners == NO_PART, NO_PART, np.arange(len(owners)))
        if not (owners != NO_PART).any():
            raise InputError(f"The prompt has no words to explain: {prompt!r:.60}.")
        return cls._of(tokenizer, text, spans, encoded["input_ids"], owners)

    @classmethod
    def of_answer(cls, tokenizer: Any, ids: Sequence[int], by: str) -> Self:
        """Split generated tokens. Each belongs to a part, except special ones beside others."""
        is_special = np.isin(ids, list(set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}))
        if is_special.all():
            is_special, by = ~is_special, "all"
        shown = np.array(ids)[~is_special].tolist()
        prefixes = [
            tokenizer.decode(shown[:end], clean_up_tokenization_spaces=False)
            for end in range(len(shown) + 1)
        ]
        text = prefixes[-1]
        # A token may end inside a character, which then decodes to something else.
        ends = [_shared_length(prefix, text) for prefix in prefixes]
        spans, found = list(pairwise(ends)), np.arange(len(shown))
        if by != "token":
            spans = _match(_ANSWER_PATTERNS[by], text, [(0, len(text))]) or [(0, len(text))]
            # Whitespace goes with the part that follows it.
            following = np.searchsorted([end for _, end in spans], ends[:-1], "right")
            found = np.minimum(following, len(spans) - 1)
        owners = np.full(len(ids), NO_PART)
        owners[~is_special] = found
        return cls._of(tokenizer, text, spans, ids, owners)

    @classmethod
    def _of(
        cls, tokenizer: Any, text: str, spans: Sequence[Span], ids: Sequence[int], owners: Integers
    ) -> Self:
        """Keep the spans that own a token, without overlaps."""
        used, first_tokens = np.unique(owners, return_index=True)
        kept, names, reached = [], [], 0
        for part, token in zip(used.tolist(), first_tokens.tolist(), strict=True):
            if part != NO_PART:
                start, end = (max(edge, reached) for edge in spans[part])
                piece, reached = text[start:end], end
                kept.append((end - len(piece.lstrip() or piece), end))
                names.append(piece.strip() or piece or tokenizer.convert_ids_to_tokens(ids[token]))
        renumbered = np.searchsorted(used[used != NO_PART], owners)
        masker = TextMasker(text, tuple(kept), tuple(range(len(kept))))
        owners = np.where(owners == NO_PART, NO_PART, renumbered)
        return cls(masker, tuple(names), np.array(ids, np.intp), owners)

    def __len__(self) -> int:
        return len(self.names)

    def sum_by_part(self, values: Any) -> Any:
        """Sum (m, tokens) values over each part, to (m, parts)."""
        sums, is_owned = np.zeros((len(self), len(values))), self.owners != NO_PART
        np.add.at(sums, self.owners[is_owned], values.T[is_owned])
        return sums.T


def _shared_length(first: str, second: str) -> int:
    """Return the length of the start that two texts share."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _match(pattern: str, text: str, regions: Sequence[Span]) -> list[Span]:
    find = re.compile(pattern).finditer
    return [match.span() for region in regions for match in find(text, *region)]


def _find_passages(text: str, passages: Sequence[str], start: int) -> list[Span]:
    spans = []
    for passage in passages:
        if not isinstance(passage, str) or not passage or (start := text.find(passage, start)) < 0:
            raise InputError(
                f"by has {passage!r:.60}, which is not in the prompt after the passage before it. "
                "Pass pieces of the prompt, in their order."
            )
        spans.append((start, start := start + len(passage)))
    return spans


def _find_owners(text: str, offsets: Sequence[Span], spans: Sequence[Span]) -> Integers:
    """Return the first span that each token overlaps. A lone space goes with what follows it."""
    by_character = np.full(len(text) + 1, NO_PART)
    for part, (start, end) in enumerate(spans):
        by_character[start:end] = part
    owners = []
    for start, end in offsets:
        covered = by_character[start : end + (text[start:end] in ("", " "))].tolist()
        owners.append(next((part for part in covered if part != NO_PART), NO_PART))
    return np.array(owners, np.intp)


def _render_chat(tokenizer: Any, messages: Any) -> tuple[str, list[Span]]:
    """Return a chat in its template, and the span of each message's content."""
    is_chat = isinstance(messages, list | tuple) and all(
        isinstance(message, Mapping) and isinstance(message.get("content"), str)
        for message in messages
    )
    if not is_chat or not messages:
        raise InputTypeError(
            "prompt must be one text, or a list of messages with a role and a text as content, "
            f"not {messages!r:.60}. Explain several prompts one by one."
        )
    if tokenizer.chat_template is None:
        raise InputError("The tokenizer has no chat template. Pass the prompt as a text.")

    def render(chat: Sequence[Any]) -> str:
        return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))

    text, regions = render(list(messages)), []
    for i, message in enumerate(messages):
        # A search from the start could find the same words in the template.
        marked = render([*messages[:i], {**message, "content": _PLACEHOLDER}, *messages[i + 1 :]])
        content = message["content"].strip()
        start = text.find(content, _shared_length(marked, text))
        if marked != text and start >= 0:
            regions.append((start, start + len(content)))
    return text, regions or [(0, 0)]
