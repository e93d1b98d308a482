"""Integer inputs: finding the embeddings that look them up, and which tokens are padding."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from whyfast.errors import InputError
from whyfast.nn._base.attribution_layer import (
    AttributionLayer,
    EmbeddingLayers,
    JointLayers,
    Lookup,
)
from whyfast.nn._base.inputs import Inputs, Key
from whyfast.nn._base.joint_inputs import JointInputs
from whyfast.nn._base.language_model import is_encoder_decoder
from whyfast.nn._base.layers import Layer
from whyfast.nn._base.network import Network


def embedding_layer(network: Network) -> AttributionLayer:
    """Find the embeddings of the explained tokens, excluding position and type embeddings."""
    inputs, module = network.inputs, network.modules[0] if network.modules else None
    if (
        inputs.is_tokens
        and inputs.key in (0, "input_ids")
        and (declared := input_embeddings(module))
    ):
        # An encoder runs before its decoder, with which it may share the embedding.
        call = 0 if is_encoder_decoder(module) else None
        return AttributionLayer(replace(network.layer(declared), call=call))
    embeddings = {}
    for member in (member for member in inputs.members if member.is_tokens):
        embedding = find_embeddings(network, member.key)
        if embedding is None or not embedding.is_complete:
            role = "x" if len(inputs.arguments) == 1 else f"x[{member.key!r}]"
            raise InputError(
                f"{role} holds integers, which have no gradient, and no embedding looks them up "
                "whole or by column. Pass layer=, or floating-point numbers, or use "
                "whyfast.nn.occlusion."
            )
        embeddings[member.key] = embedding
    return (
        JointLayers(inputs, embeddings)
        if isinstance(inputs, JointInputs)
        else embeddings[inputs.key]
    )


def input_embeddings(module: Any) -> torch.nn.Module | None:
    """Return the embedding that a Hugging Face model declares for its input's tokens."""
    if is_encoder_decoder(module):
        module = module.get_encoder()
    return module.get_input_embeddings() if hasattr(module, "get_input_embeddings") else None


def find_embeddings(network: Network, key: Key) -> EmbeddingLayers | None:
    """Find the embeddings that look up an integer argument, if any. The result is cached."""
    if key not in network.embeddings:
        lookups, shape = _trace_lookups(network, key), network.inputs.arguments[key].shape[1:]
        network.embeddings[key] = EmbeddingLayers(lookups, shape) if lookups else None
    return network.embeddings[key]


def _trace_lookups(network: Network, key: Key) -> list[Lookup]:
    """Find the embedding calls on an argument, from a forward pass of the first input.

    Arguments and columns can hold equal numbers, so a call is traced by the memory that it reads.
    If the model copies the argument or adds offsets to it, a second pass with other numbers shows
    which calls follow them.
    """
    inputs, first = network.inputs, slice(1)
    embeddings = [module for module in network.modules if isinstance(module, torch.nn.Embedding)]
    if not embeddings or not len(inputs):
        return []
    arguments = inputs.build_arguments(inputs.take(first).clone(), first)
    tokens, original = arguments[key], arguments[key].clone()
    calls, lookups = _record_calls(network, embeddings, arguments), []
    for layer, ids, shape in calls:
        is_view = ids.untyped_storage().data_ptr() == tokens.data_ptr()
        if is_view and (ids.numel() == 1 or ids.shape == tokens.shape):
            start = int(ids.storage_offset())
            columns = slice(start, start + ids.numel())
            # The model may have added its offsets in place.
            lookups.append(
                _make_lookup(layer, columns, shape, ids.flatten() - original.flatten()[columns])
            )
    if lookups or all(ids.shape != tokens.shape for _, ids, _ in calls):
        return lookups
    changed = (original - 1).abs()
    arguments = inputs.build_arguments(inputs.take(first).clone(), first) | {key: changed.clone()}
    later = {layer: ids for layer, ids, _ in _record_calls(network, embeddings, arguments)}
    for layer, ids, shape in calls:
        if layer in later and ids.shape == later[layer].shape == tokens.shape:
            offsets = ids - original
            if torch.equal(later[layer] - changed, offsets):
                lookups.append(_make_lookup(layer, slice(0, ids.numel()), shape, offsets))
    return lookups


def _make_lookup(layer: Layer, columns: slice, shape: torch.Size, offsets: Tensor) -> Lookup:
    return Lookup(layer, columns, shape, tuple(offsets.flatten().tolist()) if offsets.any() else ())


def _record_calls(
    network: Network, embeddings: list[torch.nn.Embedding], arguments: dict[Key, Any]
) -> list[tuple[Layer, Tensor, torch.Size]]:
    """Return each embedding call of one pass: the layer, its input, and its output's shape."""
    calls: list[tuple[Layer, Tensor, torch.Size]] = []
    counts = Counter[torch.nn.Module]()
    names = {module: name for name, module in network.modules[0].named_modules()}

    def record(module: torch.nn.Module, args: tuple[Tensor, ...], output: Tensor) -> None:
        layer = Layer(names[module] or type(module).__name__, module, counts[module])
        calls.extend((layer, tokens, output.shape[1:]) for tokens in args[:1])
        counts[module] += 1

    with ExitStack() as stack, torch.no_grad():
        for module in embeddings:
            stack.enter_context(module.register_forward_hook(record))
        (network.readout or network.call)(arguments)
    network.model_rows += 1
    return calls


def attention_mask(inputs: Inputs) -> Tensor | None:
    """Return which tokens are not padding, (n, length) on the CPU; None without a mask."""
    mask = inputs.arguments.get("attention_mask")
    is_mask = isinstance(mask, Tensor) and mask.shape == inputs.main.shape[:2]
    return mask.cpu() != 0 if is_mask else None  # type: ignore[union-attr]


def content_mask(inputs: Inputs) -> Tensor | None:
    """Return which tokens are neither padding nor special tokens."""
    special = inputs.special_tokens_mask()
    return attention_mask(inputs) if special is None else ~special.cpu()
