"""Calling a language model as `generate` does, and reading its logits at chosen positions."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from whyfast._base.torch import get_module
from whyfast.nn._base.arguments import Key, parameters


def can_generate(model: Any) -> bool:
    module: Any = get_module(model)
    return hasattr(module, "can_generate") and bool(module.can_generate())


def is_encoder_decoder(model: Any) -> bool:
    config = getattr(get_module(model), "config", None)
    return bool(getattr(config, "is_encoder_decoder", False))


def output_embedding(model: Any) -> torch.nn.Module | None:
    """Return the layer with which a Hugging Face model scores its vocabulary, if it has one."""
    module: Any = get_module(model)
    return module.get_output_embeddings() if hasattr(module, "get_output_embeddings") else None


def accepts(model: Any, name: str) -> bool:
    """Return whether a model, or the one that its PEFT adapter wraps, has a parameter."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    return any(parameter.name == name for parameter in parameters(inner))


def cache_name(model: Any) -> str:
    """Return the name of a model's cached keys and values, which transformers 5 changed."""
    return "cache" if accepts(model, "cache") else "past_key_values"


def decoder_start(model: Any) -> int:
    """Return the token from which an encoder-decoder model generates."""
    module: Any = get_module(model)
    token = module.generation_config.decoder_start_token_id
    return int(module.generation_config.bos_token_id if token is None else token)


class GenerationArguments:
    """Adds to a call what `generate` would: a decoder's first token, or positions past padding."""

    def __init__(self, model: Any, arguments: Mapping[Key, Any]) -> None:
        mask, has_decoder = arguments.get("attention_mask"), is_encoder_decoder(model)
        starts_decoder = {"decoder_input_ids", "decoder_inputs_embeds", "labels"}
        needs_start = has_decoder and not starts_decoder & set(arguments)
        self._start = decoder_start(model) if needs_start else None
        self._needs_positions = (
            not has_decoder
            and isinstance(mask, Tensor)
            and mask.ndim == 2
            and "position_ids" not in arguments
            and accepts(model, "position_ids")
            and not bool(mask.all())
        )
        is_cached = {"use_cache", cache_name(model)} & set(arguments)
        self._constants = (
            {} if is_cached or not accepts(model, "use_cache") else {"use_cache": False}
        )

    def __call__(self, arguments: Mapping[Key, Any], main: Tensor) -> dict[str, Any]:
        """Return the arguments to add for one batch."""
        added: dict[str, Any] = dict(self._constants)
        if self._start is not None:
            added["decoder_input_ids"] = torch.full((len(main), 1), self._start, device=main.device)
        if self._needs_positions:
            counts = arguments["attention_mask"].long().cumsum(dim=1)
            added["position_ids"] = (counts - 1).clamp(min=0)
        return added


@contextmanager
def scoring_only(model: Any, positions: Tensor, length: int) -> Iterator[None]:
    """Within the block, have a model compute its logits only at (m, k) of `length` positions.

    With a large vocabulary, that layer is half of a small model's work and most of its memory. A
    model that computes its logits otherwise is unaffected, so pass the result to `logits_at`.
    """

    def select(_: torch.nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if not arguments or arguments[0].shape[:-1] != (len(positions), length):
            return None
        return _gather(arguments[0], positions), *arguments[1:]

    with ExitStack() as stack:
        if (head := output_embedding(model)) is not None and positions.shape[1] < length:
            stack.enter_context(head.register_forward_pre_hook(select))
        yield


def logits_at(logits: Tensor, positions: Tensor) -> Tensor:
    """Return the (m, k, vocabulary) logits at (m, k) positions, unless only those were computed."""
    return logits if logits.shape[1] == positions.shape[1] else _gather(logits, positions)


def _gather(vectors: Tensor, positions: Tensor) -> Tensor:
    return vectors.gather(1, positions[..., None].expand(-1, -1, vectors.shape[2]))
