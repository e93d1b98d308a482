"""The log-probabilities of a fixed answer's tokens after variants of a prompt.

One pass scores all tokens of the answer, and the vocabulary is scored only at their positions. A
causal model reuses the keys and values of the tokens before a variant's first change, which halves
the work of ablation.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from whyfast._base.typing import Floats, Integers
from whyfast.errors import ModelError
from whyfast.nn._base.inputs import as_array, to_device
from whyfast.nn._base.language_model import (
    accepts,
    cache_name,
    decoder_start,
    is_encoder_decoder,
    logits_at,
    scoring_only,
)

# For the CPU and for an accelerator.
_BATCH_TOKENS = (2**9, 2**13)
_MAX_PADDING = (0.1, 0.5)
_CACHED_PER_NEW = 8
"""How many more tokens a batch may hold in its cache than it may compute."""
_MAX_LOGITS = 2**27


class AnswerScorer:
    """Scores an answer after any prompt.

    Attributes:
        model_rows: The number of prompts that the model has run on.
    """

    def __init__(
        self, model: Any, prompt: Integers, answer: Integers, batch_size: int | None
    ) -> None:
        self.model, self.model_rows, self._batch_size = model, 0, batch_size
        self._prompt, self._has_decoder = prompt, is_encoder_decoder(model)
        self._answer = to_device(answer, model.device)
        self._cache_name = cache_name(model)
        self._no_cache = {"use_cache": False} if accepts(model, "use_cache") else {}

    def scores(
        self, prompts: Tensor, lengths: Tensor | None = None, *, centred: bool = False, **cache: Any
    ) -> Tensor:
        """Return the (m, answer) log-probabilities after prompts, with gradients.

        Args:
            prompts: Their tokens, (m, length), padded on the right.
            lengths: Their lengths, if any is padded.
            centred: Give each logit less the mean of all, instead.
            **cache: The model's arguments for the keys and values of earlier tokens.
        """
        logits = self._logits(prompts, lengths, cache or self._no_cache)[0]
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        scaled = logits - logits.mean(dim=2, keepdim=True) if centred else logits.log_softmax(dim=2)
        return scaled.gather(2, self._answer.expand(len(prompts), -1)[..., None])[..., 0]

    @torch.no_grad()
    def score_variants(
        self, prompts: Sequence[Integers], advance: Callable[[int], None] = lambda _: None
    ) -> Floats:
        """Return the (m, answer) log-probabilities after prompts of any lengths."""
        shared = np.array([self._reusable(prompt) for prompt in prompts])
        lengths = np.array([len(prompt) for prompt in prompts])
        scores = np.empty((len(prompts), len(self._answer)))
        for rows in self._batches(shared, lengths):
            start = int(shared[rows].min())
            rest = pad_sequence([torch.from_numpy(prompts[i][start:]) for i in rows], True)
            tokens, ends = (to_device(a, self.model.device) for a in (rest, lengths[rows] - start))
            scores[rows] = as_array(self.scores(tokens, ends, **self._cache(start, len(rows))))
            advance(len(rows))
        if not np.isfinite(scores).all():
            raise ModelError("The model gives the answer a probability of 0, or NaN.")
        return scores

    def _logits(
        self, prompts: Tensor, lengths: Tensor | None, options: dict[str, Any]
    ) -> tuple[Tensor, Any]:
        """Return the (m, answer, vocabulary) logits, and all that the model returned."""
        (count, width), answer = prompts.shape, self._answer
        lengths = prompts.new_full((count,), width) if lengths is None else lengths
        self.model_rows += count
        if self._has_decoder:
            given = torch.cat([answer.new_full((1,), decoder_start(self.model)), answer[:-1]])
            returned = self.model(
                input_ids=prompts,
                attention_mask=(
                    torch.arange(width, device=answer.device) < lengths[:, None]
                ).long(),
                decoder_input_ids=given.repeat(count, 1),
                **options,
            )
            return returned.logits, returned
        # No token attends to the padding that follows it, so that needs no mask.
        positions = lengths[:, None] + torch.arange(-1, len(answer) - 1, device=answer.device)
        ids = torch.nn.functional.pad(prompts, (0, len(answer) - 1))
        ids = ids.scatter(1, positions[:, 1:], answer[:-1].expand(count, -1))
        past = options.get(self._cache_name)
        mask = ids.new_ones(count, ids.shape[1] + (0 if past is None else past.get_seq_length()))
        with scoring_only(self.model, positions, ids.shape[1]):
            returned = self.model(input_ids=ids, attention_mask=mask, **options)
        return logits_at(returned.logits, positions), returned

    @cached_property
    def _prompt_cache(self) -> Any:
        """The keys and values of the whole prompt; None unless every layer keeps just those.

        A recurrent state or a full sliding window cannot be cut back to a prefix.
        """
        if self._has_decoder or not self._no_cache:
            return None
        prompt = to_device(self._prompt, self.model.device)[None]
        returned = self._logits(prompt, None, {"use_cache": True})[1]
        cache = getattr(returned, self._cache_name, None)
        length = len(self._prompt) + len(self._answer) - 1
        is_plain = type(cache).__name__ == "DynamicCache" and all(
            type(layer).__name__ in ("DynamicLayer", "DynamicSlidingWindowLayer")
            and layer.get_seq_length() == length == layer.keys.shape[2]
            for layer in getattr(cache, "layers", [None])
        )
        return cache if is_plain else None

    def _reusable(self, prompt: Integers) -> int:
        """Return how many first tokens are cached. The last is always run, for its logits."""
        count = min(len(prompt) - 1, len(self._prompt)) * (self._prompt_cache is not None)
        changes = np.flatnonzero(prompt[:count] != self._prompt[:count])
        return int(changes[0]) if len(changes) else count

    def _cache(self, length: int, count: int) -> dict[str, Any]:
        """Return the arguments that give `count` rows the prompt's first tokens."""
        if not length:
            return {}
        cache = type(self._prompt_cache)()
        for i, layer in enumerate(self._prompt_cache.layers):
            states = (layer.keys, layer.values)
            cache.update(*(state[:, :, :length].expand(count, -1, -1, -1) for state in states), i)
        return {self._cache_name: cache, "use_cache": True}

    def _batches(self, shared: Integers, lengths: Integers) -> Iterator[list[int]]:
        """Group prompts whose cached and whole lengths are alike, so that little is wasted."""
        on_gpu, ends = self.model.device.type != "cpu", lengths + len(self._answer)
        logits = len(self._answer) * self.model.config.get_text_config().vocab_size
        budget, rows = _BATCH_TOKENS[on_gpu], list[int]()
        for row in np.lexsort((lengths, shared)).tolist():
            wider = [*rows, row]
            held = len(wider) * int(ends[wider].max())
            computed = held - len(wider) * int(shared[wider].min())
            needed = int((ends[wider] - shared[wider]).sum())
            is_full = (
                max(computed, held / _CACHED_PER_NEW) > budget or len(wider) * logits > _MAX_LOGITS
                if self._batch_size is None
                else len(wider) > self._batch_size
            )
            if rows and (is_full or computed - needed > _MAX_PADDING[on_gpu] * max(needed, budget)):
                yield rows
                wider = [row]
            rows = wider
        if rows:
            yield rows
