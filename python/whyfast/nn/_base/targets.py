"""Reading the option `target`: which of a network's outputs is meant for each input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyfast._base.hugging_face import comes_from
from whyfast._base.torch import extract_tensor
from whyfast._base.typing import Integers
from whyfast._base.validation import format_list
from whyfast.errors import InputError, InputTypeError
from whyfast.nn._base.arguments import Key
from whyfast.nn._base.inputs import Inputs
from whyfast.nn._base.layers import Unit
from whyfast.nn._base.network import Network
from whyfast.nn._base.next_token import NextToken, is_language_model


@dataclass(frozen=True)
class Target:
    """What is explained.

    Attributes:
        indices: Each input's output, (n,); None for its top output.
        label: Maps the index of an output to its label, or else to itself.
        quantity: The name of a target that is not one of the model's outputs.
        unit: The unit, if it is one.
        position: For a language model, the position whose logits are read.
    """

    indices: Integers | None = None
    label: Callable[[int], Any] | None = None
    quantity: str | None = None
    unit: Unit | None = None
    position: int | None = None


def read_target(network: Network, target: Any) -> Target:
    """Read a target, and have the network return the (m, k) outputs that it selects from."""
    count, encoder = len(network.inputs), network.inputs.encoder
    if isinstance(target, str) and _embeds_sentences(network.model):
        network.readout = _similarity_to(network, target)
        return Target(quantity="cosine_similarity")
    if callable(target) and not isinstance(target, torch.nn.Module):
        network.readout = partial(_apply_function, network, target)
        return Target(quantity="target_function")
    is_unit = isinstance(target, Unit)
    if (not is_unit or _is_position_and_token(target)) and is_language_model(network, is_unit):
        position, tokens = target.index if is_unit else (-1, target)
        network.readout = NextToken(network, position)
        tokenizer = encoder.tokenizer if encoder else None
        return Target(
            None if tokens is None else read_targets(_token_ids(tokens, tokenizer), count, {}),
            None if tokenizer is None else lambda token: tokenizer.decode([token]),
            position=position,
        )
    if is_unit:
        return Target(quantity="activation", unit=target)
    if target is None and _embeds_sentences(network.model):
        raise InputError(
            "A sentence embedding has no top output. Pass target= a text, to explain the "
            "similarity to it, or a function of the model's output."
        )
    labels = output_labels(network)
    return Target(
        None if target is None else read_targets(target, count, labels),
        (lambda index: labels.get(index, index)) if labels else None,
    )


def output_labels(network: Network) -> dict[int, str]:
    if _embeds_sentences(network.model):
        return {}
    return dict(getattr(network.config, "id2label", None) or {})


def read_targets(target: Any, count: int, labels: dict[int, str]) -> Integers:
    """Return (count,) output indices, from an index or a label, or from one for each input."""
    if isinstance(target, int) and 0 <= target < 2**31:
        return np.full(count, target, np.intp)
    targets = np.asarray(target.cpu() if isinstance(target, Tensor) else target)
    targets = np.array(targets.tolist()) if targets.dtype.kind == "O" else targets
    if targets.dtype.kind == "U":
        targets = _label_indices(targets.ravel().tolist(), labels)
    if targets.dtype.kind not in "iub" and targets.size:
        raise InputTypeError(
            f"target must be whole numbers, labels, a Unit or a function: {target!r:.60}."
        )
    if targets.size != 1 and targets.shape != (count,):
        raise InputError(f"target has shape {targets.shape}, but there are {count} inputs.")
    if targets.min(initial=0) < 0:
        raise InputError(f"target must not be negative: {target!r:.60}.")
    return np.full(count, targets.ravel(), np.intp)


def _label_indices(names: list[str], labels: dict[int, str]) -> Integers:
    indices = {label: index for index, label in labels.items()}
    if unknown := [name for name in names if name not in indices]:
        known = f"has {format_list(indices)}" if indices else "has no labels; pass a number"
        raise InputError(f"target is {unknown[0]!r}, but the model {known}.")
    return np.array([indices[name] for name in names], np.intp)


def _is_position_and_token(unit: Unit) -> bool:
    index = unit.index
    is_pair = unit.layer is None and isinstance(index, tuple) and len(index) == 2
    return is_pair and all(isinstance(i, Integral | Tensor) for i in index) and bool(index[1] >= 0)


def _token_ids(tokens: Any, tokenizer: Any) -> Any:
    """Replace the text of a token, or of one for each input, by its number."""
    if isinstance(tokens, list | tuple):
        return [_token_ids(token, tokenizer) for token in tokens]
    if not isinstance(tokens, str):
        return tokens
    if tokenizer is None:
        raise InputError(
            f"target is {tokens!r}. Pass the token's number, or (model, tokenizer) as the model."
        )
    if len(ids := tokenizer.encode(tokens, add_special_tokens=False)) != 1:
        raise InputError(
            f"target must be one token, but {tokens!r} is {len(ids)}. Most words start with a "
            "space. For several tokens, use whyfast.nn.generation."
        )
    return ids[0]


def _apply_function(
    network: Network, function: Callable[[Any], Any], arguments: Mapping[Key, Any]
) -> Tensor:
    scores, count = function(network.call(arguments)), len(arguments[network.inputs.key])
    if not isinstance(scores, Tensor) or scores.numel() != count:
        given = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"{scores!r:.60}"
        raise InputError(
            f"target must return a tensor with a number for each input of a batch, but for {count} "
            f"it returned {given}."
        )
    return scores.reshape(count, 1)


def _embeds_sentences(model: Any) -> bool:
    return comes_from(model, "sentence_transformers") and hasattr(model, "encode")


def _similarity_to(network: Network, text: str) -> Callable[[Mapping[Key, Any]], Tensor]:
    """Return a function that gives the cosine similarity of inputs' embeddings to a text's."""

    def embed(returned: Any) -> Tensor:
        return torch.nn.functional.normalize(extract_tensor(returned), dim=1)

    query = Inputs.read(network.model, [text], "target", encoder=network.inputs.encoder)
    with torch.no_grad():
        direction = embed(query.call(network.model, query.take(slice(1)), slice(1)))
    return lambda arguments: embed(network.call(arguments)) @ direction.T
