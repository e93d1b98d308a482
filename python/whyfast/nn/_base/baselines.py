"""Reading baselines and backgrounds, and deciding which arguments they explain.

A tuple or a mapping has a member for each argument to explain. Anything else applies to the main
argument alone. Every other argument is *held*: a reference takes it from the input.
"""

import re
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from whyfast._base.validation import format_list
from whyfast._results.result import format_count
from whyfast.errors import InputError
from whyfast.nn._base.arguments import parameter_names
from whyfast.nn._base.attribution_layer import MEAN_TOKEN
from whyfast.nn._base.inputs import Inputs, Key
from whyfast.nn._base.joint_inputs import JointInputs, concat_arguments
from whyfast.nn._base.network import Network
from whyfast.nn._base.tokens import find_embeddings

Role: TypeAlias = Literal["baseline", "background"]

_MASK_NAME = re.compile(r"(.*_)?masks?")
_METADATA_NAME = re.compile(
    r"(.*_)?(lengths|lens|(token_type|position|segment)_ids)|(seq_)?len(gth)?"
)


def argument_names(network: Network) -> dict[Key, str]:
    """Return the name of each argument in the model's signature, or else `x1` and so on."""
    return parameter_names(network.model, network.inputs.arguments)


def explained_inputs(network: Network, reference: Any, role: Role, *, gradients: bool) -> Inputs:
    """Return the network's inputs, explaining every feature that `reference` has a member for.

    With `gradients`, integers are features only if an embedding looks them up.
    """
    inputs = network.inputs
    if inputs.shape and not isinstance(reference, Mapping | tuple):
        return inputs
    members = _members(network, reference, role)
    keys = [key for key, member in members.items() if member is not None or role == "baseline"]
    if keys != [inputs.key]:
        names = argument_names(network)
        keys = [
            key for key in keys if key == inputs.key or _may_be_feature(inputs, key, names[key])
        ]
    integer_keys = [key for key in keys if key != inputs.key and inputs.for_argument(key).is_tokens]
    for key in integer_keys:
        needs_embedding = gradients or _is_unchanged(inputs, key, members[key])
        if needs_embedding and find_embeddings(network, key) is None:
            keys.remove(key)
    if not keys:
        _check_unused(network, members, [], role)
        raise InputError(f"{role} has no member for a feature of x. Pass at least one.")
    explained = [inputs.for_argument(key) for key in keys]
    return explained[0] if len(keys) == 1 and explained[0].shape else JointInputs.of(explained)


def read_baseline(network: Network, baseline: Any) -> tuple[Tensor, str]:
    """Return each input's baseline, (n, ...), and a description of it.

    If the baseline is a single token, the special tokens that a tokenizer added stay in place.
    """
    inputs, tensors, descriptions = network.inputs, [], []
    for member, value, role in _match_members(network, baseline, "baseline"):
        is_scalar = value is None or (np.isscalar(value) and not isinstance(value, str))
        text = f"{value}" if is_scalar else "the given values"
        if value is None:
            value, text = _default_tokens(network, member) if member.is_tokens else (0, "0")
        tensor, special = member.read_like(value, role), member.special_tokens_mask()
        if len(tensor) not in (1, len(inputs)):
            raise InputError(
                f"{role} has {len(tensor):,} inputs. Pass one, or one for each of the "
                f"{len(inputs):,} in x."
            )
        if special is not None and is_scalar:
            tensor = torch.where(special, member.main.cpu(), tensor.cpu())
        if member.is_tokens and bool((tensor == MEAN_TOKEN).any()):
            embedding = find_embeddings(network, member.key)
            assert embedding is not None
            network.mean_embeddings[member.key] = embedding
        tensors.append(tensor)
        descriptions.append(text)
    if isinstance(inputs, JointInputs):
        names = argument_names(network)
        pairs = zip(inputs.members, descriptions, strict=True)
        descriptions = [f"{text} for {names[argument.key]}" for argument, text in pairs]
    return _concatenate(inputs, tensors).expand(len(inputs), *inputs.shape), ", ".join(descriptions)


def read_background(network: Network, background: Any) -> tuple[Tensor, str]:
    used = _match_members(network, background, "background")
    tensors = [member.read_like(value, role) for member, value, role in used]
    if len(counts := {len(tensor) for tensor in tensors} - {1}) > 1:
        raise InputError(
            f"The members of background have {' and '.join(map(str, sorted(counts)))} rows. "
            "Pass equally many for each argument: a row of each makes one reference."
        )
    references = _concatenate(network.inputs, tensors)
    return references, f"a background of {format_count(len(references), 'input')}"


def per_argument(network: Network, option: Any, name: str) -> list[Any]:
    """Return an option for each explained argument, from one value or a mapping by argument."""
    keys = [member.key for member in network.inputs.members]
    if not isinstance(option, Mapping):
        return [option] * len(keys)
    options = _members(network, option, name)
    if unused := [key for key in options if key not in keys]:
        raise InputError(f"{name} names the argument {unused[0]!r}, which is not explained.")
    return [options.get(key) for key in keys]


def _concatenate(inputs: Inputs, tensors: list[Tensor]) -> Tensor:
    return (
        concat_arguments(inputs.members, tensors) if isinstance(inputs, JointInputs) else tensors[0]
    )


def _members(network: Network, reference: Any, role: str) -> dict[Key, Any]:
    """Return the members of a reference under the keys of x, and in their order."""
    inputs = network.inputs
    if inputs.nesting is not None and isinstance(reference, Mapping | tuple):
        reference = inputs.nesting.flatten_reference(reference)
    if isinstance(reference, tuple):
        if len(reference) > len(inputs.arguments):
            raise InputError(
                f"{role} is a tuple of {len(reference)} arguments, but x has "
                f"{len(inputs.arguments)}. Pass the values of one argument as a tensor or a list."
            )
        return dict(zip(inputs.arguments, reference, strict=False))
    if not isinstance(reference, Mapping):
        return {inputs.key: reference}
    names = argument_names(network)
    keys = {name: key for key, name in names.items()} | {key: key for key in names}
    if "input_ids" in reference and "input_ids" not in keys:
        keys["input_ids"] = inputs.key
    # A tokenizer adds a mask and token types, whether or not x has them.
    extras = ("attention_mask", "token_type_ids") if "input_ids" in reference else ()
    if unknown := [name for name in reference if name not in keys and name not in extras]:
        raise InputError(f"{role} names {unknown[0]!r}, but x has {format_list(names.values())}.")
    by_key = {keys[name]: member for name, member in reference.items() if name in keys}
    return {key: by_key[key] for key in names if key in by_key}


def _match_members(network: Network, reference: Any, role: Role) -> list[tuple[Inputs, Any, str]]:
    """Return each explained argument, its member of a reference, and its name in messages."""
    members, explained = _members(network, reference, role), network.inputs.members
    _check_unused(network, members, [member.key for member in explained], role)
    is_plain = not isinstance(reference, Mapping | tuple)
    return [(m, members.get(m.key), role if is_plain else f"{role}[{m.key!r}]") for m in explained]


def _check_unused(network: Network, members: dict[Key, Any], used: list[Key], role: Role) -> None:
    inputs = network.inputs
    for key, member in members.items():
        if key in used or _is_unchanged(inputs, key, member):
            continue
        name = argument_names(network)[key]
        if _is_metadata(inputs, key, name):
            continue
        cause, remedy = "this method explains only one argument", ""
        if not inputs.has_rows(key):
            cause = "x has no tensor there with a row for each input"
        elif not inputs.arguments[key].is_floating_point():
            cause = "it is not floating-point, and no embedding is seen to look it up"
            remedy = " If it is a feature, give it a floating-point type in both."
        raise InputError(
            f"{role} changes the argument {name!r}, which cannot be explained: {cause}.{remedy} "
            f"To hold it as each input has it, pass None for it in {role}."
        )


def _is_unchanged(inputs: Inputs, key: Key, member: Any) -> bool:
    """Return whether a member is None, or equals what every input has already."""
    argument = inputs.arguments[key]
    if member is None or member is argument:
        return True
    if not isinstance(argument, Tensor):
        return bool(np.array_equal(member, argument))
    if not inputs.has_rows(key):
        return torch.equal(torch.as_tensor(member).to(argument), argument)
    rows = inputs.for_argument(key).read_like(member, f"The member for {key!r}").to(argument.device)
    if len(rows) in (1, len(argument)):
        return bool((rows == argument).all())
    return bool((rows == rows[0]).all() and (argument == rows[0]).all())


def _may_be_feature(inputs: Inputs, key: Key, name: str) -> bool:
    is_numeric = inputs.has_rows(key) and inputs.arguments[key].dtype != torch.bool
    return is_numeric and not _is_metadata(inputs, key, name)


def _is_metadata(inputs: Inputs, key: Key, name: str) -> bool:
    """Return whether an argument is a mask, or integer lengths, positions or token types."""
    argument = inputs.arguments[key]
    is_integer = isinstance(argument, Tensor) and not argument.is_floating_point()
    return bool(_MASK_NAME.fullmatch(name) or (is_integer and _METADATA_NAME.fullmatch(name)))


def _default_tokens(network: Network, member: Inputs) -> tuple[Any, str]:
    """Return the padding token where one is declared, and otherwise the mean embedding.

    Any real level as the baseline would get an attribution of zero, whatever its effect.
    """
    declared = getattr(network.config, "pad_token_id", None)
    if declared is not None and member.key in (0, "input_ids"):
        return declared, f"the padding token ({declared})"
    embedding = find_embeddings(network, member.key)
    if embedding is None:
        known = [declared, *(getattr(module, "padding_idx", None) for module in network.modules)]
        token = next((token for token in known if token is not None), None)
        return (0, "level 0") if token is None else (token, f"the padding token ({token})")
    tokens = torch.zeros(member.shape.numel(), dtype=torch.long, device="cpu")
    descriptions = {} if embedding.is_complete else {"0 where no embedding looks it up": None}
    for lookup in reversed(embedding.lookups):
        padding: Any = None if lookup.offsets else lookup.layer.module.padding_idx
        tokens[lookup.columns] = MEAN_TOKEN if padding is None else padding
        is_mean = padding is None
        descriptions["the mean embedding" if is_mean else f"the padding token ({padding})"] = None
    return tokens.view(member.shape), " or ".join(reversed(descriptions))
