"""A language model as a classifier over its vocabulary, at one position of each input."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from whyfast._base.torch import extract_tensor
from whyfast.errors import InputError
from whyfast.nn._base.arguments import Key
from whyfast.nn._base.language_model import (
    can_generate,
    is_encoder_decoder,
    logits_at,
    output_embedding,
    scoring_only,
)
from whyfast.nn._base.network import Network


def is_language_model(network: Network, has_position: bool) -> bool:
    """Return whether a network gives logits over its vocabulary at each position.

    A masked language model has no next token, so it counts only if a position is given.
    """
    inputs, model = network.inputs, network.model
    if not len(inputs) or not network.modules:
        return False
    if hasattr(network.modules[0], "can_generate"):
        is_masked = has_position and inputs.is_tokens and output_embedding(model) is not None
        return can_generate(model) or is_masked
    if not inputs.is_tokens or len(inputs.shape) != 1:
        return False
    sizes = {m.num_embeddings for m in network.modules if isinstance(m, torch.nn.Embedding)}
    widths = [m.out_features for m in network.modules if isinstance(m, torch.nn.Linear)]
    if max(sizes, default=0) not in widths and not (has_position and sizes):
        return False
    with torch.no_grad():
        shape = network.forward(inputs.take(slice(1)), slice(1)).shape[1:]
    return len(shape) == 2 and shape[0] in (1, inputs.shape[0]) and shape[1] == max(sizes)


class NextToken:
    """Reads the (m, vocabulary) logits at a position, which does not count padding."""

    def __init__(self, network: Network, position: int) -> None:
        self._network, self._position = network, int(position)
        self._has_decoder = is_encoder_decoder(network.model)
        counts = self._attended(network.inputs.arguments).sum(dim=1)
        if not -int(counts.min()) <= self._position < int(counts.min()):
            raise InputError(
                f"target is at position {self._position}, but x[{int(counts.argmin())}] has "
                f"{int(counts.min())} tokens."
            )

    def __call__(self, arguments: Mapping[Key, Any]) -> Tensor:
        counts = self._attended(arguments).cumsum(dim=1)
        wanted = self._position + (counts[:, -1:] if self._position < 0 else 0)
        positions = (counts <= wanted).sum(dim=1, keepdim=True)
        with scoring_only(self._network.model, positions, counts.shape[1]):
            logits = extract_tensor(self._network.call(self._without_labels(arguments)))
        return logits_at(logits, positions)[:, 0]

    def _attended(self, arguments: Mapping[Key, Any]) -> Tensor:
        """Return which of the positions that have logits are not padding, (m, length)."""
        main = arguments[self._network.inputs.key]
        if not self._has_decoder:
            mask, tokens = arguments.get("attention_mask"), main
        else:
            mask = arguments.get("decoder_attention_mask")
            tokens = arguments.get("decoder_input_ids", arguments.get("decoder_inputs_embeds"))
            if tokens is None and mask is None and "labels" in arguments:
                mask = arguments["labels"] >= 0
        if mask is not None and mask.ndim == 2:
            return mask != 0
        length = 1 if tokens is None else tokens.shape[1]
        return torch.ones(len(main), length, dtype=torch.bool, device=main.device)

    def _without_labels(self, arguments: Mapping[Key, Any]) -> Mapping[Key, Any]:
        """Leave out a batch's labels, whose loss would need the logits of all positions."""
        if "labels" not in arguments or self._network.config is None:
            return arguments
        kept = {key: value for key, value in arguments.items() if key != "labels"}
        if self._has_decoder and "decoder_input_ids" not in kept:
            module: Any = self._network.modules[0]
            shifted = module.prepare_decoder_input_ids_from_labels(labels=arguments["labels"])
            kept["decoder_input_ids"] = shifted
        return kept
