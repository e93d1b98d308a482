"""What is explained: the score of each part of an answer, as a function of the prompt's parts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast.errors import InputError
from whyfast.nn._generation.parts import NO_PART, Parts
from whyfast.nn._generation.scoring import AnswerScorer


class PromptGame:
    """The log-probability of each part of an answer; with a contrast, less that of the contrast.

    Args:
        model: The language model.
        tokenizer: Its tokenizer.
        prompt: The prompt, whose parts are the players.
        answers: The answer, and any contrast.
        mask: The token that replaces each hidden one; None to remove them.
        batch_size: The maximum number of prompts in a batch.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        prompt: Parts,
        answers: Sequence[Parts],
        mask: int | None,
        batch_size: int | None,
    ) -> None:
        self.model, self.prompt, self.mask, self.batch_size = model, prompt, mask, batch_size
        self.answers, self._tokenizer = answers, tokenizer
        self.scorers = [AnswerScorer(model, prompt.ids, a.ids, batch_size) for a in answers]
        self._known: dict[bytes, Floats] = {}

    @property
    def model_rows(self) -> int:
        return sum(scorer.model_rows for scorer in self.scorers)

    def __call__(self, masks: Any, advance: Callable[[float], None] = lambda _: None) -> Floats:
        """Return the (m, answer's parts) scores for (m, prompt's parts) masks, where 0 hides."""
        kept = np.asarray(masks) != 0
        keys = [np.packbits(row).tobytes() for row in kept]
        # A mask keeps its first score, although rounding differs from batch to batch.
        new = {key: row for key, row in zip(keys, kept, strict=True) if key not in self._known}
        prompts = [self._variant(row) for row in new.values()]
        scores = [
            answer.sum_by_part(
                scorer.score_variants(prompts, lambda rows: advance(rows / len(self.answers)))
            )
            for answer, scorer in zip(self.answers, self.scorers, strict=True)
        ]
        self._known.update(zip(new, scores[0] - sum(scores[1:]), strict=True))
        return np.array([self._known[key] for key in keys])

    def _variant(self, kept: Any) -> Integers:
        ids, owners = self.prompt.ids, self.prompt.owners
        is_kept = (owners == NO_PART) | kept[owners]
        if self.mask is not None:
            return np.where(is_kept, ids, self.mask)
        return ids[is_kept] if is_kept.any() else self._empty_prompt()

    def _empty_prompt(self) -> Integers:
        """Return the token that starts a document, since a model cannot run on none."""
        for token in (self._tokenizer.bos_token_id, self._tokenizer.eos_token_id):
            if token is not None:
                return np.array([token], np.intp)
        raise InputError("The tokenizer has no token to stand for an empty prompt. Pass mask=.")
