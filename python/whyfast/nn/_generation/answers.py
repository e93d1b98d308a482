"""The tokens of an answer: those that the model generates, or those of a given text."""

from typing import Any

import numpy as np
import torch

from whyfast.errors import InputError, InputTypeError
from whyfast.nn._base.language_model import decoder_start, is_encoder_decoder
from whyfast.nn._generation.parts import Parts


def generate_answer(model: Any, tokenizer: Any, prompt: Parts, max_new_tokens: int) -> list[int]:
    """Generate without sampling, as far as the model's context allows."""
    start = 1 if is_encoder_decoder(model) else len(prompt.ids)
    _check_length(model, prompt, 1)
    ids = torch.as_tensor(prompt.ids, device=model.device)[None]
    padding = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
    sequences = model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=min(max_new_tokens, _context_length(model) - start + 1),
        pad_token_id=next(token for token in padding if token is not None),
        return_dict_in_generate=False,
    )
    return list(sequences[0, start:].tolist())


def encode_answer(model: Any, tokenizer: Any, prompt: Parts, answer: Any, role: str) -> list[int]:
    """Return the tokens of a text as it follows the prompt, or check given tokens."""
    if isinstance(answer, str):
        ids = _encode_text(model, tokenizer, prompt.text.text, answer) if answer else []
    else:
        given = np.asarray(answer.cpu() if isinstance(answer, torch.Tensor) else answer)
        if given.size and (given.dtype.kind not in "iu" or given.shape[:-1] not in ((), (1,))):
            raise InputTypeError(f"{role} must be a text or its token ids, not {answer!r:.60}.")
        ids = given.ravel().tolist()
        if not all(0 <= token < len(tokenizer) for token in ids):
            raise InputError(f"{role} has tokens outside 0 to {len(tokenizer) - 1:,}.")
        # `generate` returns the decoder's start, or the prompt, before the answer.
        start = [decoder_start(model)] if is_encoder_decoder(model) else prompt.ids.tolist()
        ids = ids[len(start) :] if ids[: len(start)] == start and ids != start else ids
    if not ids:
        raise InputError(f"{role} is empty. Pass the text to explain.")
    _check_length(model, prompt, len(ids))
    return ids


def _check_length(model: Any, prompt: Parts, answer_tokens: int) -> None:
    count, limit = len(prompt.ids), _context_length(model)
    needed = max(count, answer_tokens) if is_encoder_decoder(model) else count + answer_tokens - 1
    if needed > limit:
        raise InputError(
            f"The prompt and its answer take {needed:,} tokens, but the model reads {limit:,}. "
            "Shorten them."
        )


def _context_length(model: Any) -> int:
    return int(getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31)


def _encode_text(model: Any, tokenizer: Any, prompt: str, answer: str) -> list[int]:
    if is_encoder_decoder(model):
        return list(tokenizer(text_target=answer)["input_ids"])
    # On its own, a text may get other tokens, such as one for a leading space.
    texts = [prompt, prompt + answer, answer]
    before, joined, alone = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    return list(joined[len(before) :] if joined[: len(before)] == before else alone)
