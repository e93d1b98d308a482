"""Adversarial examples: small changes that make a classifier answer otherwise.

Each step costs one pass, forward and back, and one more forward pass shows where the steps led. The
loss is the log-odds of a class. Its gradient points where that of the cross-entropy does, but does
not round to zero on a confident model. Every rounding is towards the input, so limits hold exactly.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from whyfast.errors import InputError, InputTypeError, ModelError
from whyfast.nn.ending import Ending, by_class, finite
from whyfast.nn.inputs import Inputs, as_array, as_tensor
from whyfast.nn.patches import channel_axis
from whyfast.nn.question import Question, asking, gradient
from whyfast.nn.sampling import row_bits
from whyfast.options import between, checked_seed, one_of, whole
from whyfast.results.nn.adversarial import Adversarial


def adversarial(
    model: Any,
    x: Any,
    *,
    epsilon: float,
    method: Literal["pgd", "fgsm"] = "pgd",
    norm: Literal["linf", "l2"] = "linf",
    bounds: tuple[Any, Any] | None = None,
    scale: Any = None,
    labels: Any = None,
    target: Any = None,
    steps: int = 40,
    step_size: float | None = None,
    restarts: int = 0,
    stop_early: bool = True,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Adversarial:
    """Search near each input for one that the model puts in another class.

    FGSM (Goodfellow et al. 2015) takes one step of length `epsilon`. PGD (Madry et al. 2018) takes
    many short ones, and returns within the limits after each.

    Args:
        model: A torch module or a function of tensors that gives logits or probabilities. A lone
            output is that of class 1 against class 0.
        x: The inputs, as `saliency` takes them, except tokens.
        epsilon: The greatest distance from an input.
        method: "pgd" or "fgsm".
        norm: "linf" for the greatest change of a cell, or "l2" for the Euclidean distance.
        bounds: The lowest and the highest value of `x`. Each is a number, one for each channel or
            for each cell, or None.
        scale: What a change is multiplied by before it is measured, in the same forms. The
            deviations that normalised an image put `epsilon` in units of its pixels.
        labels: The class to leave, or one for each input. By default, the predicted one.
        target: The class to reach instead, or one for each input.
        steps: PGD's steps.
        step_size: Their length. By default, 2.5 × `epsilon` / `steps`.
        restarts: Further tries from random points, for inputs that have held out.
        stop_early: Whether an input's search ends at its first success. Otherwise it goes on, to a
            more confident error further away.
        seed: The seed of the restarts.
        batch_size: The most inputs in one pass. By default, it is measured.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        `examples` in the shape of `x`, with the `success` and the `distances` of each, (n,).
    """
    one_of("method", method, ("pgd", "fgsm"))
    one_of("norm", norm, ("linf", "l2"))
    if labels is not None and target is not None:
        raise InputError("Pass labels for a class to leave, or target for one to reach; not both.")
    epsilon, steps = between("epsilon", epsilon, 0), whole("steps", steps, 1, 10**6)
    length = 2.5 * epsilon / steps if step_size is None else between("step_size", step_size, 0)
    steps, length = (steps, length) if method == "pgd" else (1, epsilon)
    restarts, seed = whole("restarts", restarts, 0, 10**4), checked_seed(seed)
    classes = labels if target is None else target
    with asking(
        method.upper(),
        model,
        x,
        target=classes,
        embed=False,
        batch_size=batch_size,
        progress=progress,
    ) as question:
        inputs = question.inputs
        limits = _Limits.of(inputs, norm, epsilon, bounds, scale)
        search = _Search(question, classes, target is not None, steps, length, stop_early)
        examples, distances = np.empty(inputs.main.shape), np.empty(len(inputs))
        question.expect_passes(steps)
        for rows in question.network.batches():
            ball = limits.around(inputs, rows)
            found = search.first(ball, rows)
            for restart in range(restarts):
                search.again(ball, rows, found, _noise(inputs, rows, seed, restart))
            examples[rows], distances[rows] = limits.measured(inputs.main[rows], found)
            question.advance(len(found))
        return Adversarial(
            examples=examples,
            inputs=as_array(inputs.main),
            distances=distances,
            **{name: as_array(own) for name, own in search.outcome().items()},
            is_targeted=target is not None,
            norm=norm,
            epsilon=epsilon,
            source=inputs.table,
            method=method,
            output="probability",
            seed=seed if restarts else None,
            model_rows=question.network.model_rows,
        )


@dataclass(frozen=True)
class _Ball:
    """The points that are allowed around m inputs, in float32 or better.

    Attributes:
        centre: The inputs.
        low: Each cell's least value.
        high: Its greatest.
        radius: Each input's Euclidean limit; None if the cells' limits say all.
        scale: What turns a change into a distance.
        dtype: The type that holds the points exactly.
    """

    centre: Tensor
    low: Tensor
    high: Tensor
    radius: Tensor | None
    scale: Tensor
    dtype: torch.dtype

    def __getitem__(self, at: Tensor) -> "_Ball":
        radius = None if self.radius is None else self.radius[at]
        return _Ball(self.centre[at], self.low[at], self.high[at], radius, self.scale, self.dtype)

    def stepped(self, points: Tensor, slopes: Tensor, length: float) -> Tensor:
        """The allowed points nearest to those that a step up these slopes leads to."""
        if self.radius is None:
            return self.nearest(torch.addcdiv(points, slopes.sign(), self.scale, value=length))
        # A slope at a bound leads nowhere, and must not use up the step.
        is_open = torch.where(slopes > 0, points < self.high, points > self.low)
        return self.nearest(points + _unit(slopes * is_open / self.scale) * (length / self.scale))

    def nearest(self, points: Tensor) -> Tensor:
        """Points brought within the limits."""
        if self.radius is not None:
            change = points - self.centre
            shrink = (self.radius / _lengths(change * self.scale)).nan_to_num(1).clamp(max=1)
            points = torch.addcmul(self.centre, change, shrink).nextafter(self.centre)
        return points.clamp(self.low, self.high)

    def held(self, points: Tensor) -> Tensor:
        """Allowed points as `dtype` holds them."""
        return _rounded(points, self.centre, self.dtype)


@dataclass(frozen=True)
class _Limits:
    """The limits as they were asked for. Tensors are float64 on the CPU, and fit an input."""

    norm: str
    epsilon: float
    low: Tensor
    high: Tensor
    scale: Tensor
    dtype: torch.dtype

    @classmethod
    def of(cls, inputs: Inputs, norm: str, epsilon: float, bounds: Any, scale: Any) -> "_Limits":
        if inputs.is_tokens:
            raise InputError("Tokens cannot change a little. Pass their embeddings as x.")
        if bounds is not None and not (isinstance(bounds, tuple | list) and len(bounds) == 2):
            raise InputTypeError(f"bounds must be a pair (lowest, highest), not {bounds!r:.60}.")
        lowest, highest = bounds or (None, None)
        low = _by_cell(-np.inf if lowest is None else lowest, inputs, "bounds")
        high = _by_cell(np.inf if highest is None else highest, inputs, "bounds")
        factors = _by_cell(1.0 if scale is None else scale, inputs, "scale")
        if not bool((low <= high).all()):
            raise InputError("The lower of the bounds must not exceed the upper, or be NaN.")
        if not bool(((factors > 0) & factors.isfinite()).all()):
            raise InputError("scale must be finite and positive.")
        # Examples must survive both the model's type and that of x.
        types = [inputs.dtype] + [inputs.main.dtype] * inputs.main.is_floating_point()
        return cls(norm, epsilon, low, high, factors, max(types, key=lambda t: torch.finfo(t).eps))

    def around(self, inputs: Inputs, rows: slice) -> _Ball:
        """The ball around some inputs."""
        own, fine = inputs.main[rows], torch.promote_types(self.dtype, torch.float32)
        centre = own.to(self.dtype).to(inputs.device, fine)
        scale = self.scale.to(centre)
        low = _rounded(self.low, self.high, fine).to(centre.device)
        high = _rounded(self.high, self.low, fine).to(centre.device)
        slack = 4 * torch.finfo(self.dtype).eps * centre.abs().clamp(min=1)
        is_inside = (centre + slack >= low) & (centre - slack <= high)
        if not bool(is_inside.all()):
            row = rows.start + int((~is_inside).nonzero()[0, 0])
            raise InputError(
                f"x[{row}] is not finite, or lies outside the bounds. They are in the units of x, "
                "so normalise them as you normalised it."
            )
        low, high = torch.minimum(low, centre), torch.maximum(high, centre)
        # Rounding x to the model's type has already used up some of the distance.
        used = (own - own.to(self.dtype).to(own.dtype)).to(centre).abs() * scale
        # This share covers the roundings of a product, a sum of squares and its root.
        radius = self.epsilon * (1 - 32 * torch.finfo(fine).eps)
        if self.norm == "l2":
            left = (radius - _lengths(used)).clamp(min=0)
            return _Ball(centre, low, high, left, scale, self.dtype)
        reach = (radius - used).clamp(min=0) / scale
        low = torch.maximum(low, (centre - reach).nextafter(centre))
        high = torch.minimum(high, (centre + reach).nextafter(centre))
        return _Ball(centre, low, high, None, scale, self.dtype)

    def measured(self, own: Tensor, found: Tensor) -> tuple[Any, Any]:
        """The examples and their distances. Cells that did not move keep all their digits."""
        own, found = own.cpu(), found.cpu()
        if own.dtype != found.dtype:
            found = torch.where(found == own.to(found.dtype), own.double(), found.double())
        examples = found.double()
        change = (examples - own).mul_(self.scale).flatten(1).abs_()
        distances = change.amax(dim=1) if self.norm == "linf" else _lengths(change).flatten()
        return examples.numpy(), distances.numpy()


class _Search:
    """The steps, and what they have come to for each input."""

    def __init__(
        self,
        question: Question,
        classes: Any,
        is_targeted: bool,
        steps: int,
        length: float,
        stop_early: bool,
    ) -> None:
        self._network, self._classes = question.network, question.targets
        self._takes_top, self._is_targeted = classes is None, is_targeted
        self._steps, self._length, self._stop_early = steps, length, stop_early
        self._ending: Ending | None = None
        self._success = torch.zeros_like(self._classes, dtype=torch.bool)
        # The first row of each is for the inputs, and the second for their examples.
        self._tops = self._classes.new_zeros(2, len(self._classes))
        self._odds = question.tally(2).T

    def first(self, ball: _Ball, rows: slice) -> Tensor:
        """The examples that a search from the inputs themselves finds."""
        found = ball.centre.to(ball.dtype, copy=True)
        at = torch.arange(len(found), device=found.device)
        self._walk(ball, ball.centre, at, rows.start, found, is_first=True)
        return found

    def again(self, ball: _Ball, rows: slice, found: Tensor, noise: Tensor) -> None:
        """Search from random points for the inputs that have held out, and update `found`."""
        if len(at := (~self._success[rows]).nonzero()[:, 0]):
            ball, noise = ball[at], noise.to(ball.centre)[at]
            if ball.radius is None:
                start = torch.lerp(ball.low, ball.high, noise)
            else:
                start = ball.centre + _unit(noise - 0.5) * ball.radius / ball.scale
            self._walk(ball, ball.nearest(start), at, rows.start, found, is_first=False)

    def outcome(self) -> dict[str, Tensor]:
        """The fields of the result that speak of classes."""
        return {
            "success": self._success,
            "classes": self._classes,
            "input_predictions": self._tops[0],
            "predictions": self._tops[1],
            "input_probabilities": self._odds[0].sigmoid(),
            "probabilities": self._odds[1].sigmoid(),
        }

    def _walk(
        self, ball: _Ball, points: Tensor, at: Tensor, offset: int, found: Tensor, *, is_first: bool
    ) -> None:
        for step in range(self._steps + 1):
            rows, is_last, is_input = at + offset, step == self._steps, is_first and not step
            held = ball.held(points)
            given = self._network.inputs.placed(held).detach().requires_grad_(not is_last)
            logits = self._logits(given, rows)
            tops = logits.argmax(dim=1)
            if is_input and self._takes_top:
                self._classes[rows] = tops
            classes = self._classes[rows]
            odds = _log_odds(logits, classes)
            if is_input:
                self._tops[0, rows], self._odds[0, rows] = tops, odds.detach()
            success = (tops == classes) == self._is_targeted
            # A later step that loses a success again does not replace it.
            kept = success | ~self._success[rows] if is_last else success
            if len(new := kept.nonzero()[:, 0]):
                own = rows[new]
                found[at[new]], self._success[own] = held[new], success[new]
                self._tops[1, own], self._odds[1, own] = tops[new], odds.detach()[new]
            if is_last or (self._stop_early and len(new) == len(at)):
                return
            slopes = gradient(odds if self._is_targeted else -odds, given).to(points.dtype)
            if bool(slopes.sum().isnan()):
                raise ModelError("The model's gradient is NaN near an input, so no step is known.")
            points = ball.stepped(points, slopes, self._length)
            if self._stop_early and len(new):
                left = (~success).nonzero()[:, 0]
                ball, points, at = ball[left], points[left], at[left]

    def _logits(self, x: Tensor, rows: Tensor) -> Tensor:
        if self._ending is not None:
            logits = self._ending.logits(self._network, rows, x)
            return finite(by_class(logits)).to(self._odds.dtype)
        output = self._network.forward(x, rows)
        # Only outputs that could be probabilities are worth a closer look.
        is_plain = output.ndim == 2 and bool(((output < 0) | (output > 1)).any())
        self._ending = Ending() if is_plain else Ending.of_rows(self._network)
        logits = (
            finite(by_class(output)).to(self._odds.dtype) if is_plain else self._logits(x, rows)
        )
        if (highest := int(self._classes.max())) >= logits.shape[1]:
            raise InputError(f"There is no class {highest}, only 0 to {logits.shape[1] - 1}.")
        return logits


def _log_odds(logits: Tensor, classes: Tensor) -> Tensor:
    others = logits.scatter(1, classes[:, None], -torch.inf)
    return logits.gather(1, classes[:, None])[:, 0] - others.logsumexp(dim=1)


def _by_cell(given: Any, inputs: Inputs, name: str) -> Tensor:
    """Numbers that broadcast to an input. A list as long as the channels runs along them."""
    values, shape = as_tensor(given, name).to("cpu", torch.float64), inputs.shape
    channels = channel_axis(shape, inputs)
    if channels is not None and values.shape == (shape[channels],):
        return values.view(-1, *[1] * (len(shape) - channels - 1))
    try:
        values.expand(1, *shape)
    except RuntimeError as error:
        raise InputError(
            f"{name} has shape {tuple(values.shape)}, but an input has {tuple(shape)}."
        ) from error
    return values


def _rounded(values: Tensor, goal: Tensor, dtype: torch.dtype) -> Tensor:
    """Values in another type, rounded in the direction of `goal`."""
    if values.dtype == dtype:
        return values
    near = values.to(dtype)
    is_beyond = torch.where(goal > values, near < values, (near > values) & (goal < values))
    return torch.where(is_beyond, near.nextafter(goal.to(dtype)), near)


def _lengths(changes: Tensor) -> Tensor:
    # `sum` adds in a tree, which loses less than `norm` does on a whole image.
    return changes.square().sum(dim=tuple(range(1, changes.ndim)), keepdim=True).sqrt()


def _unit(directions: Tensor) -> Tensor:
    """Directions of length 1, or 0. They are scaled first, since tiny squares would vanish."""
    tiny = torch.finfo(directions.dtype).tiny
    largest = directions.abs().amax(dim=tuple(range(1, directions.ndim)), keepdim=True)
    directions = directions / largest.clamp(min=tiny)
    return directions / _lengths(directions).clamp(min=1)


def _noise(inputs: Inputs, rows: slice, seed: int, restart: int) -> Tensor:
    """Uniform noise from 0 to 1 that depends only on the seed, the restart and each input."""
    key = int(np.random.SeedSequence([seed, restart]).generate_state(1, np.uint64)[0])
    words = row_bits(inputs, rows, key, inputs.shape.numel())
    return torch.from_numpy(words / 2.0**64).view(-1, *inputs.shape)
