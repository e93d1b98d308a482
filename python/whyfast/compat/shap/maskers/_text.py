"""The masker of texts, for a regular expression or a tokenizer in the manner of Hugging Face."""

import inspect
import re
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice
from whyfast._owen.hierarchies import text_hierarchy
from whyfast.compat.shap.maskers._masker import Masker

# The extra distance, in tokens, between two phrases that meet after such a token, or before one.
_GAP_AFTER = {".": 20, "?": 20, "!": 20, ",": 10, "and": 2, "but": 2, "or": 2}
_GAP_BEFORE = {".": 1, "?": 1, "!": 1, ",": 1, "and": 2, "but": 2, "or": 2, "'": -15}
_GAP_INSIDE_A_WORD = -20


class SimpleTokenizer:
    """Splits a text at a regular expression."""

    def __init__(self, split_pattern: str = r"\W+") -> None:
        self.split_pattern = re.compile(split_pattern)

    def __call__(self, s: str, return_offsets_mapping: bool = True) -> dict[str, Any]:
        """The tokens as `input_ids`, and their spans."""
        cuts = [0, *(end for gap in self.split_pattern.finditer(s) for end in gap.span()), len(s)]
        spans = [span for span in zip(cuts[::2], cuts[1::2], strict=True) if span[0] < len(s)]
        tokens = {"input_ids": [s[start:end] for start, end in spans]}
        return tokens | ({"offset_mapping": spans} if return_offsets_mapping else {})


class _Tokens(NamedTuple):
    text: str
    segments: list[str]
    ids: list[Any]
    fixed: Any
    """Which tokens are never hidden: the tokenizer's special tokens."""


class Text(Masker):
    """Hidden tokens become `mask_token`: the tokenizer's own, or else one "..." for each run."""

    text_data = True

    def __init__(
        self,
        tokenizer: Any = None,
        mask_token: Any = None,
        collapse_mask_token: bool | str = "auto",
        output_type: str = "string",
    ) -> None:
        check_choice("output_type", output_type, ("string", "ids", "token_ids"))
        self.tokenizer: Any = (
            tokenizer if callable(tokenizer) else SimpleTokenizer(tokenizer or r"\W+")
        )
        default_token = getattr(self.tokenizer, "mask_token", None) if mask_token is None else None
        self.mask_token = (default_token or "...") if mask_token is None else mask_token
        is_auto, self.output_type = collapse_mask_token == "auto", output_type
        self.collapse_mask_token = default_token is None if is_auto else bool(collapse_mask_token)
        special, sample = (list(self.tokenizer(text)["input_ids"]) for text in ("", "a"))
        pairs = enumerate(zip(special, sample, strict=False))
        differing = (i for i, (special_id, token) in pairs if special_id != token)
        self.keep_prefix = next(differing, len(special))
        self.keep_suffix = len(special) - self.keep_prefix
        self.mask_token_id = self.mask_token
        if isinstance(self.mask_token, str):
            ids = self.tokenizer(self.mask_token)["input_ids"]
            self.mask_token_id = ids[self.keep_prefix] if len(ids) > len(special) else None
        self._latest: _Tokens | None = None

    def __call__(self, mask: Any, s: str) -> Any:
        """A batch of one text, or of one row of token ids."""
        return (self.masked(np.array([self._standardize_mask(mask, s)]), s),)

    def masked(self, masks: Any, s: str) -> Any:
        tokens = self._tokens(s)
        shown = (masks != 0) | tokens.fixed
        if self.output_type != "string":
            return np.where(shown, tokens.ids, self.mask_token_id)
        pieces = np.where(shown, np.array(tokens.segments, object), f" {self.mask_token}")
        if self.collapse_mask_token:
            pieces[:, 1:][~(shown[:, 1:] | shown[:, :-1])] = ""
        return np.array([" ".join("".join(row).split()) for row in pieces.tolist()])

    def token_segments(self, s: str) -> tuple[list[str], list[Any]]:
        """The piece of the text that each token stands for, and the tokens' ids."""
        accepted = inspect.signature(self.tokenizer).parameters.values()
        has_spans = any(
            p.name == "return_offsets_mapping" or p.kind is p.VAR_KEYWORD for p in accepted
        )
        if has_spans and getattr(self.tokenizer, "is_fast", True):
            encoding = self.tokenizer(s, return_offsets_mapping=True)
            spans = [span or (0, 0) for span in encoding["offset_mapping"]]
            pairs = pairwise([*spans, (0, 0)])
            segments = [s[start : max(end, to)] for (start, end), (to, _) in pairs]
            return segments, encoding["input_ids"]
        ids = self.tokenizer(s)["input_ids"]
        names = self.tokenizer.convert_ids_to_tokens(ids)
        marks_starts = any(name.startswith(("▁", "Ġ")) for name in names)
        pieces = [
            re.sub("^[▁Ġ]", " ", name) if marks_starts else f" {name}".removeprefix(" ##")
            for name in names
        ]
        inner = range(self.keep_prefix, len(ids) - self.keep_suffix)
        return [piece if i in inner else "" for i, piece in enumerate(pieces)], ids

    def clustering(self, s: str) -> Floats:
        """Return the tokens' linkage: word pieces join first, then phrases, then sentences."""
        return text_hierarchy([_gap(*pair) for pair in pairwise(self._tokens(s).segments)])

    def shape(self, s: str) -> tuple[int, int]:
        """One row, and the number of tokens."""
        return 1, len(self._tokens(s).ids)

    def mask_shapes(self, s: str) -> list[tuple[int, ...]]:
        return [self.shape(s)[1:]]

    def invariants(self, s: str) -> Any:
        """Which tokens are never hidden, (1, tokens)."""
        return self._tokens(s).fixed[None]

    def feature_names(self, s: str) -> list[list[str]]:
        """The tokens without the space around them."""
        return [[segment.strip() for segment in self._tokens(s).segments]]

    def data_transform(self, s: str) -> tuple[list[str]]:
        """The tokens, which join to the text."""
        return (self._tokens(s).segments,)

    def _tokens(self, s: str) -> _Tokens:
        tokens = self._latest
        if tokens is None or tokens.text != s:
            segments, ids = self.token_segments(s)
            separator = getattr(self.tokenizer, "sep_token_id", None)
            fixed = np.array([token == separator for token in ids], bool)
            fixed[: self.keep_prefix] = fixed[len(ids) - self.keep_suffix :] = True
            tokens = self._latest = _Tokens(s, segments, ids, fixed)
        return tokens


def _gap(before: str, after: str) -> int:
    if before[-1:].isalnum() and after[:1].isalpha():
        return _GAP_INSIDE_A_WORD
    return _GAP_AFTER.get(before.strip(), 0) + _GAP_BEFORE.get(after.strip(), 0)
