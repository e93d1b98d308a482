"""LRP's rules: how each operation distributes the relevance of its output to its inputs.

What is backpropagated is relevance *per unit of activation*, so an element's relevance is that
times its value. In this form the plain gradient already is the proportional rule for ReLUs,
pooling, sums and reshapes, and only the other operations need a custom backward pass.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from whyfast.errors import ModelError
from whyfast.nn._backprop.graph import upstream_nodes, with_backward
from whyfast.nn._backprop.op_interception import Bilinear, Call, NonlinearOp, Tape
from whyfast.nn._backprop.op_registry import LINEAR, RESHAPING

_OUTPUT_ACTIVATIONS = ("sigmoid", "softmax", "log_softmax")
_MASKED_LOGIT = -1e8
"""A logit below this stands for a class that the model rules out."""
_GATES = ("sigmoid", "hardsigmoid", "softmax", "reciprocal")


class Rule(NamedTuple):
    """A rule for weighted sums: "epsilon" or "gamma" with its constant, "z_plus", or "box"."""

    name: str
    constant: float = 0.0


@dataclass(frozen=True)
class _Layer:
    """`output = scale * function(x, weight) + shift`, with any batch norm after it folded in."""

    rule: Rule
    function: Bilinear
    x: Tensor
    weight: Tensor
    output: Tensor
    scale: Any
    shift: Any


class LrpTape(Tape):
    """Records one forward pass for LRP.

    Args:
        select_rule: Maps an operation's name, and whether it is a first layer, to its rule.
        skipped: A final sigmoid or softmax to leave out.
    """

    method = "LRP"
    plain = frozenset({functional.relu, Tensor.clone, Tensor.flatten, Tensor.gather})
    native = LINEAR | {
        *("Relu", "Max", "MaxPool2DWithIndices", "MaxPool3DWithIndices"),
        *("AdaptiveMaxPool2D", "AdaptiveMaxPool3D", "MaxUnpool2D", "MaxUnpool3D"),
    }

    def __init__(
        self, select_rule: Callable[[str, bool], Rule], skipped: NonlinearOp | None
    ) -> None:
        super().__init__()
        self._select_rule, self._skipped, self._n_nonlinear = select_rule, skipped, 0
        self._last_layer = "linear"
        self._bounded_layers: list[tuple[_Layer, Tensor]] = []

    def check_graph(self, scores: Tensor) -> list[str]:
        """Also reject weights that look tracked, and so would receive relevance."""
        names = super().check_graph(scores)
        if names.count("AccumulateGrad") > 1:
            raise ModelError(
                "The model uses a tensor that was computed from weights before it ran, and that "
                "still requires gradients. Detach that tensor."
            )
        return names

    def output_activation(self, scores: Tensor) -> NonlinearOp | None:
        """Return the sigmoid or softmax that directly produces the scores, if any."""
        op = self.source(scores, RESHAPING)
        return op if op and op.name in _OUTPUT_ACTIVATIONS else None

    def relevance(self, scores: Tensor, points: Tensor, bounds: tuple[Tensor, ...]) -> Tensor:
        """Distribute the scores over the points' elements. The box rule uses the bounds."""
        # The rules drop what they cannot divide, so a score that is not finite has to show here.
        base = (scores.detach() * 0).view(-1, *[1] * (points.ndim - 1))
        (rates,) = torch.autograd.grad(
            scores.sum(), points, retain_graph=bool(bounds), allow_unused=True
        )
        values = base if rates is None else torch.addcmul(base, points.detach(), rates)
        for layer, relevance in self._bounded_layers:
            values = values + _box_rule(layer, relevance, points, bounds)
        return values.expand_as(points)

    def elementwise(
        self, name: str, function: Callable[[Tensor], Tensor], x: Tensor
    ) -> Tensor | None:
        """An element keeps its relevance."""
        if name == "relu":
            return None
        if self._is_skipped(name):
            return x.clone()
        output = function(x.detach())
        rates = _safe_divide(output, x.detach())
        return self._mark_nonlinear(name, x, output, lambda grad: (grad * rates,))

    def softmax(self, name: str, x: Tensor, dim: int) -> Tensor:
        """A softmax has no rule, and is allowed only as a gate or as the model's last step."""
        if self._is_skipped(name):
            return _centred(x, dim)
        error = self.no_rule_error(f"{name}, other than as attention or as the last step")

        def backward(_: Tensor) -> Any:
            raise error

        return self._mark_nonlinear(name, x, getattr(x.detach(), name)(dim), backward)

    def product(self, function: Bilinear, left: Tensor, right: Tensor) -> Tensor:
        """A signal gets all and its gate nothing (Arras et al. 2017); other factors half each."""
        sources = (self.source(operand, LINEAR) for operand in (left, right))
        is_left_gate, is_right_gate = (op is not None and op.name in _GATES for op in sources)
        left, right = left.clone(), right.clone()
        if is_left_gate == is_right_gate:
            return (function(left, right.detach()) + function(left.detach(), right)) / 2
        return function(left.detach(), right) if is_left_gate else function(left, right.detach())

    def weighted(
        self, call: Call, function: Bilinear, x: Tensor, weight: Tensor, bias: Any
    ) -> Tensor:
        is_first = not any(isinstance(self.marks.get(node), _Layer) for node in upstream_nodes(x))
        rule, self._last_layer = self._select_rule(call.name, is_first), call.name
        if rule.name == "epsilon":
            return self._layer_output(_Layer(rule, function, x, weight, call(x), 1, bias))
        output = call(x.detach())
        return self._layer_output(_Layer(rule, function, x.clone(), weight, output, 1, bias))

    def affine(self, call: Call, x: Tensor, terms: Callable[[], tuple[Any, Any]]) -> Tensor | None:
        """Fold an affine operation that directly follows a layer into its weights and bias."""
        layer = self.marks.get(x.grad_fn)
        if not isinstance(layer, _Layer) or (output := call(layer.output)).shape != x.shape:
            return None
        scale, shift = terms()
        folded = {"scale": layer.scale * scale, "shift": layer.shift * scale + shift}
        return self._layer_output(replace(layer, output=output, **folded))

    def sum(self, left: Tensor, right: Tensor, factor: float) -> Tensor | None:
        """Treat a residual sum as a layer with unit weights, under the last layer's rule."""
        rule = self._select_rule(self._last_layer, False)
        if rule.name == "epsilon":
            return None
        terms = (left.detach(), right.detach() * factor)
        output = terms[0] + terms[1]
        if rule.name == "z_plus":
            first, second = ((term > 0).to(output) for term in terms)
        else:
            first, second = (1 + rule.constant * (term * output > 0).to(output) for term in terms)
        rates = _safe_divide(output, terms[0] * first + terms[1] * second)
        first, second = first * rates, second * rates * factor
        return with_backward(output, (left, right), lambda grad: (grad * first, grad * second))

    def _layer_output(self, layer: _Layer) -> Tensor:
        output, bounded_layers = layer.output, self._bounded_layers
        if layer.rule.name == "epsilon":
            backward = partial(_epsilon_rule, output.detach().abs(), layer.rule.constant)
            result = with_backward(output, (output,), backward)
        elif layer.rule.name == "box":

            def defer(grad: Tensor) -> tuple[None]:
                bounded_layers.append((layer, grad * output))
                return (None,)

            result = with_backward(output.clone(), (layer.x,), defer)
        else:
            result = with_backward(output.clone(), (layer.x,), partial(_gamma_zplus_rule, layer))
        self.marks[result.grad_fn] = layer
        return result

    def _is_skipped(self, name: str) -> bool:
        """Count a nonlinear operation, and return whether it is the one to leave out."""
        self._n_nonlinear += 1
        return NonlinearOp(name, self._n_nonlinear) == self._skipped

    def _mark_nonlinear(self, name: str, x: Tensor, output: Tensor, backward: Any) -> Tensor:
        result = with_backward(output, (x,), backward)
        self.marks[result.grad_fn] = NonlinearOp(name, self._n_nonlinear)
        return result


def _centred(logits: Tensor, dim: int) -> Tensor:
    """Subtract the mean of the unmasked logits: a softmax ignores the shift that they share."""
    values = logits.detach()
    is_masked = values.float() < _MASKED_LOGIT
    shares = (~is_masked).to(values) / (~is_masked).sum(dim, keepdim=True).clamp(min=1)
    mean = (values.masked_fill(is_masked, 0) * shares).sum(dim, keepdim=True)
    return with_backward(
        values - mean, (logits,), lambda grad: (grad - shares * grad.sum(dim, keepdim=True),)
    )


def _safe_divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide, dropping relevance that nothing contributed to."""
    return (numerator / denominator).nan_to_num_(0, 0, 0)


def _epsilon_rule(magnitudes: Tensor, epsilon: float, grad: Tensor) -> tuple[Tensor]:
    """The ε rule: z / (z + ε sign z) of the gradient."""
    total = magnitudes + max(epsilon, torch.finfo(magnitudes.dtype).tiny)
    return (torch.div(magnitudes, total, out=total).mul_(grad),)


def _gamma_zplus_rule(layer: _Layer, grad: Tensor) -> tuple[Tensor]:
    """The γ rule, which favours contributions of the output's sign, and z⁺, the positive ones."""
    x, relevance = layer.x.detach(), grad * layer.output
    if _is_non_negative(x):
        return (_signed_relevance(layer, relevance, {1: x})[0],)
    above, below = _signed_relevance(layer, relevance, {1: x.clamp(min=0), -1: x.clamp(max=0)})
    return (torch.where(x >= 0, above, below),)


def _box_rule(
    layer: _Layer, relevance: Tensor, points: Tensor, bounds: tuple[Tensor, ...]
) -> Tensor:
    """The bounded rule z^B, which is z⁺ for the input's distances from both of its bounds.

    The model may scale or reshape its input before the first layer. The distances go through that
    as tangents, and the relevance comes back the same way.
    """
    probe = torch.zeros_like(layer.x, requires_grad=True)
    (back,) = torch.autograd.grad(layer.x, points, probe, create_graph=True)
    distances = [points.detach() - bound for bound in bounds]
    low, high = (torch.autograd.grad(back, probe, t, retain_graph=True)[0] for t in distances)
    parts = {1: low.clamp(min=0) + high.clamp(min=0), -1: low.clamp(max=0) + high.clamp(max=0)}
    above, below = _signed_relevance(layer, relevance, parts)
    values = torch.zeros_like(distances[0])
    for distance, layer_distance in zip(distances, (low, high), strict=True):
        rates = torch.where(layer_distance >= 0, above, below)
        values += distance * torch.autograd.grad(layer.x, points, rates, retain_graph=True)[0]
    return values


def _signed_relevance(layer: _Layer, relevance: Tensor, parts: dict[int, Tensor]) -> list[Tensor]:
    """Return the relevance per unit of the positive and the negative part of a layer's input.

    An output favours contributions of one sign, its side. Each pairing of a side and a part costs a
    forward and a backward pass; between two ReLUs there is only one.
    """
    is_gamma, gamma = layer.rule.name == "gamma", layer.rule.constant
    scale = torch.as_tensor(layer.scale, dtype=relevance.dtype, device=relevance.device)
    is_scaled = isinstance(layer.scale, Tensor) or layer.scale != 1
    shift, sides = layer.shift, scale
    if is_gamma:
        sides = relevance.abs().mul_(layer.output)
        sides = sides.mul_(scale) if is_scaled else sides
    is_one_sided = _is_non_negative(sides)
    leaves = [part.detach().requires_grad_() for part in parts.values()]

    def total(side: int) -> Tensor:
        terms = []
        for sign, leaf in zip(parts, leaves, strict=True):
            weight = layer.weight.clamp(min=0) if sign == side else layer.weight.clamp(max=0)
            weight = torch.add(layer.weight, weight, alpha=gamma) if is_gamma else weight
            terms.append(layer.function(leaf, weight))
        return terms[0] if len(terms) == 1 else terms[0].add_(terms[1])

    with torch.enable_grad():
        totals = total(1) if is_one_sided else torch.where(sides >= 0, total(1), total(-1))
        totals = totals * scale if is_scaled else totals
    denominator = totals.detach()
    if is_gamma and (isinstance(shift, Tensor) or shift):
        shift = torch.as_tensor(shift, dtype=relevance.dtype, device=relevance.device)
        if is_one_sided and not is_scaled:
            denominator = denominator + (shift + gamma * shift.clamp(min=0))
        else:
            denominator = denominator + torch.where(
                shift * layer.output > 0, shift * (1 + gamma), shift
            )
    return list(torch.autograd.grad(totals, leaves, _safe_divide(relevance, denominator)))


def _is_non_negative(tensor: Tensor) -> bool:
    return not tensor.numel() or bool(tensor.amin() >= 0)
