"""Attributing generated text to the parts of its prompt."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from whyfast._base.hugging_face import is_tokenizer
from whyfast._base.torch import eval_mode, unwrap_module
from whyfast._base.validation import check_choice, check_int
from whyfast.errors import InputError, InputTypeError
from whyfast.nn._base.language_model import can_generate
from whyfast.nn._generation.answers import encode_answer, generate_answer
from whyfast.nn._generation.game import PromptGame
from whyfast.nn._generation.methods import (
    GRADIENT_METHODS,
    by_ablation,
    by_gradients,
    by_owen_values,
)
from whyfast.nn._generation.parts import Parts
from whyfast.nn._generation.result import Generation

_UNITS = ("token", "word", "sentence")


def generation(
    model: Any,
    tokenizer: Any,
    prompt: Any,
    continuation: Any = None,
    *,
    contrast: Any = None,
    by: Literal["token", "word", "sentence"] | Sequence[str] = "word",
    generated_by: Literal["token", "word", "sentence", "all"] | None = None,
    method: str = "ablation",
    mask: str | int | None = None,
    max_new_tokens: int = 32,
    budget: int = 1000,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Generation:
    """Attribute generated text to its prompt: which parts led to each part of the answer.

    The answer is held fixed. Each of its parts is scored by its log-probability after the prompt
    and the answer so far. A contrast follows Yin and Neubig (2022).

    Args:
        model: A Hugging Face language model, causal or with an encoder and a decoder.
        tokenizer: Its tokenizer.
        prompt: A text, or a chat as a list of messages, whose template is never hidden.
        continuation: The answer: a text, with any space that precedes it, or its token ids. By
            default, what the model generates without sampling.
        contrast: Another answer. The log of the ratio of their probabilities is then explained.
        by: The sources: each "token", "word" or "sentence", or a list of passages of the prompt.
        generated_by: The parts of the answer: each "token", "word" or "sentence", or "all" of it.
            By default words; tokens if the sources are; and all with a contrast.
        method: "ablation" hides one source at a time. "owen" gives values that add up, over
            sentences and phrases. "saliency", "gradient_x_input", "integrated_gradients" and "lrp"
            are those functions at the embedding.
        mask: The token, or its id, that replaces each hidden one. By default they are removed;
            integrated gradients start from the mean embedding.
        max_new_tokens: The maximum length of an answer that is generated.
        budget: The maximum number of prompts for Owen values.
        batch_size: The maximum number of prompts per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        `values` of shape (sources, generated), with the texts of those in `sources` and
        `generated`.
    """
    check_choice("method", method, ("ablation", "owen", *GRADIENT_METHODS))
    if not isinstance(by, list | tuple):
        check_choice("by", by, _UNITS)
    if generated_by is None:
        generated_by = "all" if contrast is not None else "token" if by == "token" else "word"
    check_choice("generated_by", generated_by, _UNITS * (contrast is None) + ("all",))
    max_new_tokens = check_int("max_new_tokens", max_new_tokens)
    batch_size = None if batch_size is None else check_int("batch_size", batch_size)
    if not can_generate(model := unwrap_module(model)) or not is_tokenizer(tokenizer):
        raise InputTypeError(
            "generation takes a Hugging Face model that generates text and its tokenizer, not "
            f"{type(model).__name__} and {type(tokenizer).__name__}. Of a pipeline, pass its "
            "model and its tokenizer."
        )
    sources, mask_id = Parts.of_prompt(tokenizer, prompt, by), _read_mask(tokenizer, mask)
    with torch.inference_mode(False), eval_mode(model):
        texts = [
            generate_answer(model, tokenizer, sources, max_new_tokens)
            if continuation is None
            else encode_answer(model, tokenizer, sources, continuation, "continuation")
        ]
        if contrast is not None:
            texts.append(encode_answer(model, tokenizer, sources, contrast, "contrast"))
        answers = [Parts.of_answer(tokenizer, ids, generated_by) for ids in texts]
        game = PromptGame(model, tokenizer, sources, answers, mask_id, batch_size)
        if method == "ablation":
            fields = by_ablation(game, progress)
        elif method == "owen":
            fields = by_owen_values(game, budget, progress)
        else:
            fields = by_gradients(game, method, progress)
    exact: dict[str, Any] = {
        "standard_errors": np.zeros(fields["values"].shape),
        "base_values": np.full(len(answers[0]), np.nan),
        "converged": np.ones(len(answers[0]), bool),
    }
    return Generation(
        **{**exact, **fields},
        sources=sources.names,
        generated=answers[0].names,
        prompt=sources.text,
        continuation=answers[0].text.text,
        contrast=None if contrast is None else answers[1].names[0],
        output="centred_logit" if method == "lrp" else "log_probability",
        model_rows=game.model_rows,
    )


def _read_mask(tokenizer: Any, mask: str | int | None) -> int | None:
    if mask is None or mask == "":
        return None
    if not isinstance(mask, str):
        return check_int("mask", mask, 0, len(tokenizer) - 1)
    if len(ids := tokenizer.encode(mask, add_special_tokens=False)) != 1:
        raise InputError(f"mask must be one token, but {mask!r} is {len(ids)}.")
    return int(ids[0])
