"""DeepLIFT's multipliers: for each operation, a linear map that takes Δinput to Δoutput exactly.

A forward pass saves the tensors of each nonlinear operation. Two passes, of inputs and of
references, then give the multipliers, and the graph of either can backpropagate them: every rule is
symmetric. So a pass is recorded once and paired with many others, and a pair costs only a backward
pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from whyfast.errors import ModelError
from whyfast.nn._backprop.graph import Backward, with_backward
from whyfast.nn._backprop.op_interception import Bilinear, NonlinearOp, Tape
from whyfast.nn._backprop.op_registry import LINEAR

_Saved: TypeAlias = tuple[Tensor, ...]


@dataclass(slots=True)
class _Step:
    """One operation's saved tensors, and the rule that pairs them with those of another pass."""

    name: str
    saved: _Saved
    rule: Callable[[_Saved, _Saved], Backward]
    other: _Saved = ()
    is_reused: bool = False
    cached_backward: Backward | None = None

    def __call__(self, grad: Tensor) -> Any:
        backward = self.cached_backward or self.rule(self.saved, self.other)
        self.cached_backward = backward if self.is_reused else None
        return backward(grad)


class DeepLiftTape(Tape):
    method = "DeepLIFT"
    plain = frozenset({functional.linear, torch.conv2d, Tensor.clone, Tensor.flatten})

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[_Step] = []

    def can_pair(self, other: "DeepLiftTape") -> bool:
        """Return whether another pass took the same steps, in shapes that broadcast to these."""
        return len(self._steps) == len(other._steps) and all(
            step.name == other_step.name and all(map(_broadcasts, step.saved, other_step.saved))
            for step, other_step in zip(self._steps, other._steps, strict=True)
        )

    def pair(self, other: "DeepLiftTape", *, is_reused: bool) -> None:
        """Make backward passes carry the multipliers between this pass and another."""
        if not self.can_pair(other):
            raise ModelError(
                "The model runs other operations for a reference than for an input, so DeepLIFT "
                "cannot compare them. whyfast.nn.integrated_gradients does not need to."
            )
        for step, other_step in zip(self._steps, other._steps, strict=True):
            step.other, step.is_reused, step.cached_backward = other_step.saved, is_reused, None

    def elementwise(self, name: str, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The rescale rule: Δoutput / Δinput."""
        x0 = x.detach()
        if name == "relu":
            return self._record(name, x0.relu(), (x,), (x0.relu(), x0.abs()), _relu_rule)
        x0 = x0.clone().requires_grad_()
        output = function(x0)
        (half_grad,) = torch.autograd.grad(output, x0, output.new_full((), 0.5).expand_as(output))
        output = output.detach()
        rounding = output.abs().mul_(2 * torch.finfo(output.dtype).eps)
        saved = (x0.detach(), output.clone(), half_grad, rounding)
        result = self._record(name, output, (x,), saved, _rescale_rule)
        self.marks[result.grad_fn] = NonlinearOp(name, len(self._steps))
        return result

    def masked(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The rescale rule, so that `x * (x > 0)` is a ReLU."""
        return self.elementwise("mask", function, x)

    def product(self, function: Bilinear, left: Tensor, right: Tensor) -> Tensor:
        """Each factor's Δ times the other's midpoint, which gives the factors' Shapley values."""
        rule: Callable[[_Saved, _Saved], Backward] = partial(_product_rule, function)
        if function is torch.mul:
            sources = [self.source(operand, LINEAR) for operand in (left, right)]
            is_divisor = [op is not None and op.name == "reciprocal" for op in sources]
            left, right = (right, left) if is_divisor[0] else (left, right)
            rule = _quotient_rule if sum(is_divisor) == 1 else rule
        saved = (left.detach().clone(), right.detach().clone())
        return self._record("product", function(*saved), (left, right), saved, rule)

    def softmax(self, name: str, x: Tensor, dim: int) -> Tensor:
        """The Jacobian, with logarithmic means of the two passes' probabilities."""
        logs = x.detach().log_softmax(dim)
        output = x.detach().softmax(dim) if name == "softmax" else logs.clone()
        return self._record(name, output, (x,), (logs,), partial(_softmax_rule, name, dim))

    def maximum(self, x: Tensor, find: Callable[[Tensor], Any], axes: int) -> Any:
        """Δoutput goes to the element that holds the greater of the two passes' maxima."""
        x0 = x.detach().clone()
        output, indices = find(x0)
        saved = (x0, output.clone(), indices)
        return self._record("max", output, (x,), saved, partial(_max_rule, axes)), indices

    def _record(
        self,
        name: str,
        output: Tensor,
        operands: _Saved,
        saved: _Saved,
        rule: Callable[..., Backward],
    ) -> Tensor:
        self._steps.append(_Step(name, saved, rule))
        return with_backward(output, operands, self._steps[-1])


def _broadcasts(batched: Tensor, single: Tensor) -> bool:
    if batched.ndim != single.ndim or batched.shape == single.shape:
        return batched.ndim == single.ndim
    return all(
        length in (size, 1) for size, length in zip(batched.shape, single.shape, strict=True)
    )


def _relu_rule(saved: _Saved, other: _Saved) -> Backward:
    # For a ReLU, Δy / Δx = (y + y') / (|x| + |x'|), in which nothing cancels.
    magnitudes = saved[1] + other[1].clamp(min=torch.finfo(saved[1].dtype).tiny)
    multipliers = (saved[0] + other[0]).div_(magnitudes)
    return lambda grad: (multipliers * grad,)


def _rescale_rule(saved: _Saved, other: _Saved) -> Backward:
    # The mean of the two tangents serves wherever it is right to within the outputs' rounding.
    # That includes all elements whose Δx is too small to divide by, on any scale.
    dx, dy, tangents = saved[0] - other[0], saved[1] - other[1], saved[2] + other[2]
    is_close = torch.addcmul(dy, tangents, dx, value=-1).abs_().sub_(saved[3]) <= other[3]
    multipliers = torch.where(is_close, tangents, dy.div_(dx)).nan_to_num_(0, 0, 0)
    return lambda grad: (multipliers * grad,)


def _product_rule(function: Bilinear, saved: _Saved, other: _Saved) -> Backward:
    left, right = (a.lerp(b, 0.5) for a, b in zip(saved, other, strict=True))
    if function is torch.mul:
        return lambda grad: (grad * right, grad * left)
    with torch.enable_grad():
        output = function(left.requires_grad_(), right.requires_grad_())
    return lambda grad: torch.autograd.grad(output, (left, right), grad, retain_graph=True)


def _quotient_rule(saved: _Saved, other: _Saved) -> Backward:
    # Δ(a r) = r Δa + a' Δr = r' Δa + a Δr, and any mixture of the two. A reference without spread
    # gives a norm a huge r, which half and half would pass on, and each further norm multiply.
    # So each form counts by the square of its divisor.
    weight = (saved[1] / other[1]).square_().add_(1).reciprocal_().nan_to_num_(0.5)
    left, right = (
        saved[0].lerp(other[0], weight.to(saved[0].dtype)),
        other[1].lerp(saved[1], weight),
    )
    return lambda grad: (grad * right, grad * left)


def _softmax_rule(name: str, dim: int, saved: _Saved, other: _Saved) -> Backward:
    # With L = Δp / Δlog p, the Δp sum to zero only if Δlogsumexp = Σ L Δx / Σ L.
    gaps = (saved[0] - other[0]).abs_().neg_()
    means = (gaps.expm1() / gaps).nan_to_num_(1) * torch.maximum(saved[0], other[0]).exp_()
    weights = means / means.sum(dim, keepdim=True)

    def backward(grad: Tensor) -> _Saved:
        grad = grad * means if name == "softmax" else grad
        return (grad - weights * grad.sum(dim, keepdim=True),)

    return backward


def _max_rule(axes: int, saved: _Saved, other: _Saved) -> Backward:
    # At that element |Δx| ≥ |Δoutput|, so the multiplier lies from 0 to 1.
    dy, dx = saved[1] - other[1], saved[0] - other[0]
    indices = torch.where(dy > 0, saved[2], other[2]).flatten(-axes)
    multipliers = dy.flatten(-axes).div_(dx.flatten(-axes).gather(-1, indices)).nan_to_num_(0, 0, 0)
    multipliers.masked_fill_((saved[2] == other[2]).flatten(-axes), 1)

    def backward(grad: Tensor) -> _Saved:
        grad_input = torch.zeros_like(saved[0]).flatten(-axes)
        grad_input.scatter_add_(-1, indices, multipliers * grad.flatten(-axes))
        return (grad_input.unflatten(-1, saved[0].shape[-axes:]),)

    return backward
