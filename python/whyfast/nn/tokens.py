"""Inputs of integers: the embeddings that look them up, and which of them are padding."""

from typing import Any

import torch
from torch import Tensor

from whyfast.errors import InputError
from whyfast.nn.inputs import Inputs
from whyfast.nn.network import Network
from whyfast.nn.site import Site


def embedding_site(network: Network) -> Site:
    """The embedding of the tokens, and not of their positions or types; or that of each column."""
    module: Any = network.parts[0]
    if hasattr(module, "get_input_embeddings"):
        return Site((network.layer(module.get_input_embeddings()),))
    tokens = network.inputs.take(slice(1))
    whole: list[torch.nn.Module] = []
    columns: dict[int, tuple[torch.nn.Module, torch.Size]] = {}

    def notice(part: torch.nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
        for own in given[:1]:
            if torch.equal(own, tokens):
                whole.append(part)
            # Columns can hold equal numbers, but a view knows its place.
            elif own.numel() == 1 and own._base is not None and torch.equal(own._base, tokens):
                columns[int(own.storage_offset())] = part, output.shape[1:]

    embeddings = (part for part in network.parts if isinstance(part, torch.nn.Embedding))
    network.rehearse(part.register_forward_hook(notice) for part in embeddings)
    if whole:
        return Site((network.layer(whole[0]),))
    if tokens.ndim != 2 or len({part for part, _ in columns.values()}) != tokens.shape[1]:
        raise InputError(
            "x holds integers, which have no gradient, and no embedding looks them up whole or "
            "by column. Pass layer=, or floating-point numbers, or use whyfast.nn.occlusion."
        )
    parts, shapes = zip(*(columns[at] for at in sorted(columns)), strict=True)
    return Site(tuple(map(network.layer, parts)), shapes)


def padding_token(network: Network) -> int:
    """The token that the model knows as padding, or else 0."""
    known = [getattr(network.config, "pad_token_id", None)]
    known += [getattr(part, "padding_idx", None) for part in network.parts]
    return next((token for token in known if token is not None), 0)


def attended(inputs: Inputs) -> Tensor | None:
    """Which tokens are not padding, (n, length) on the CPU; None without a mask."""
    mask = inputs.arguments.get("attention_mask")
    is_mask = isinstance(mask, Tensor) and mask.shape == inputs.main.shape[:2]
    return mask.cpu() != 0 if is_mask else None  # type: ignore[union-attr]


def content(inputs: Inputs) -> Tensor | None:
    """Which tokens are the text's own, and neither padding nor added by the tokenizer."""
    special = inputs.special()
    return attended(inputs) if special is None else ~special.cpu()
