"""Several arguments of a network that are explained together, as the columns of one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from whyfast.nn._base.inputs import Inputs, Key, Rows, to_device


@dataclass(frozen=True)
class JointInputs(Inputs):
    """Inputs whose `main` is (n, elements): the explained arguments, flattened and concatenated.

    Attributes:
        explained: Those arguments, each as an `Inputs` whose `main` it is.
    """

    explained: tuple[Inputs, ...] = ()

    @classmethod
    def of(cls, members: Sequence[Inputs]) -> "JointInputs":
        first = members[0]
        main = concat_arguments(members, [member.main for member in members])
        return cls(
            main,
            first.arguments,
            first.key,
            first.device,
            first.dtype,
            nesting=first.nesting,
            encoder=first.encoder,
            explained=(*members,),
        )

    @property
    def members(self) -> tuple[Inputs, ...]:
        return self.explained

    def to_model(self, tensor: Tensor) -> Tensor:
        return to_device(tensor, self.device, _common_type(self.explained))

    def split(self, main: Tensor) -> list[Tensor]:
        """Split rows of `main` into one (m, ...) tensor for each argument."""
        columns = main.split([member.shape.numel() for member in self.explained], dim=1)
        pairs = zip(columns, self.explained, strict=True)
        return [elements.reshape(len(main), *member.shape) for elements, member in pairs]

    def build_arguments(self, main: Tensor, rows: Rows) -> dict[Key, Any]:
        explained = {
            member.key: member.to_model(elements).clone(memory_format=torch.contiguous_format)
            for member, elements in zip(self.explained, self.split(main), strict=True)
        }
        return {
            key: explained[key] if key in explained else self._copy_argument(argument, rows)
            for key, argument in self.arguments.items()
        }


def concat_arguments(members: Sequence[Inputs], tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate (m, ...) values of arguments to (m, elements). Single rows are broadcast."""
    counts = {len(tensor) for tensor in tensors}
    count, dtype = max(counts - {1}, default=1), _common_type(members)
    columns = [
        tensor.reshape(len(tensor), member.shape.numel()).to(tensors[0].device, dtype)
        for member, tensor in zip(members, tensors, strict=True)
    ]
    return torch.cat([elements.expand(count, -1) for elements in columns], dim=1)


def _common_type(members: Sequence[Inputs]) -> torch.dtype:
    # Narrower types would round token ids.
    return torch.float64 if any(member.is_tokens for member in members) else members[0].dtype
