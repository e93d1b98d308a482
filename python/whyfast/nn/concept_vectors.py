"""The direction that tells one set of activations from another, and whether an output follows it.

Both cost one pass over the two sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from whyfast.errors import InputTypeError
from whyfast.nn.inputs import as_array
from whyfast.typing import Floats


class Heights(NamedTuple):
    """How far a set's examples lie along the output's mean gradient."""

    size: int
    mean: float
    variance: float


@dataclass(frozen=True)
class Cloud:
    """A set of m examples in a layer.

    Attributes:
        mean: Their mean, (d,).
        offsets: Each one less the mean, (m, d).
        squares: The squared lengths of those, (m,).
        heights: Their products with the mean gradient.
    """

    mean: Tensor
    offsets: Tensor
    squares: Tensor
    heights: Heights

    @classmethod
    def of(cls, vectors: Tensor, slope: Tensor) -> Self:
        """From (m, d) vectors, which it takes over, and the (d,) mean gradient."""
        heights, mean = as_array(vectors @ slope), vectors.mean(dim=0)
        # Rounding must not pass for a difference where all examples lie at one height.
        rounding = 8 * torch.finfo(mean.dtype).eps * float(mean.abs() @ slope.abs())
        variance = heights.var(ddof=1) + len(heights) * rounding**2
        offsets = vectors.sub_(mean)
        squares = torch.linalg.vector_norm(offsets, dim=1).square()
        return cls(mean, offsets, squares, Heights(len(heights), heights.mean(), variance))

    def __len__(self) -> int:
        """The number of examples."""
        return len(self.offsets)


def between_means(concept: Cloud, others: Cloud) -> tuple[Tensor, float]:
    """The vector from one mean to the other, and the leave-one-out accuracy of the nearer mean."""
    vector = concept.mean - others.mean
    recalls = _recall(concept, others, vector) + _recall(others, concept, -vector)
    return vector, float(recalls) / 2


def _recall(own: Cloud, other: Cloud, gap: Tensor) -> Tensor:
    """The share of a set that lies nearer to the mean of the rest of it than to the other mean.

    A mean of few examples is far from everything, so its variance is taken off each distance.
    """
    n, m = len(own), len(other)
    rest = own.squares.sum() - own.squares * (n / (n - 1))
    home = own.squares * (n / (n - 1)) ** 2 - rest / ((n - 1) * (n - 2))
    away = own.squares + 2 * (own.offsets @ gap) + gap @ gap - other.squares.sum() / (m * (m - 1))
    return ((away - home).sign().mean() + 1) / 2


def by_classifier(
    classifier: Any, rng: np.random.Generator, concept: Cloud, others: Cloud
) -> tuple[Tensor, float]:
    """A linear classifier's weights on two thirds of each set, and its accuracy on the rest."""
    from sklearn.base import clone

    fitted = clone(classifier)
    if fitted.get_params().get("random_state", 0) is None:
        fitted.set_params(random_state=int(rng.integers(2**32)))
    vectors = torch.cat([own.offsets + own.mean for own in (concept, others)]).cpu().numpy()
    labels = np.repeat([1, 0], [len(concept), len(others)])
    is_held = np.concatenate([rng.permutation(len(own)) % 3 == 2 for own in (concept, others)])
    if not hasattr(fitted.fit(vectors[~is_held], labels[~is_held]), "coef_"):
        raise InputTypeError(f"classifier must be linear, with coef_; {classifier!r} is not.")
    is_right, labels = fitted.predict(vectors[is_held]) == labels[is_held], labels[is_held]
    accuracy = (is_right[labels == 1].mean() + is_right[labels == 0].mean()) / 2
    return torch.tensor(np.ravel(fitted.coef_)).to(concept.mean), float(accuracy)


def t_test(
    concept: Heights, randoms: Sequence[Heights], *, sets_differ: bool
) -> tuple[float, float, float]:
    """How much higher a concept lies than random ones, with the standard error and the p-value.

    The concept's examples are one draw, however many random sets they meet, so their variance never
    averages out. Theirs is taken as no less than the random examples', since a few skewed values
    understate it. With `sets_differ`, the variance among the random sets counts too.
    """
    from scipy.special import stdtr

    sizes, means, variances = np.array(randoms).T
    total, count = sizes.sum(), len(sizes)
    centre, within = sizes @ means / total, (sizes - 1) @ variances / (total - count)
    parts = [max(concept.variance, within) / concept.size, within / total]
    freedoms = [concept.size - 1, total - count]
    if sets_differ:
        among = max(means.var(ddof=1) - np.mean(within / sizes), 0)
        parts, freedoms = [*parts, among * (1 + 1 / count)], [*freedoms, count - 1]
    effect, variance = concept.mean - centre, sum(parts)
    if not variance:
        return effect, 0.0, float(effect == 0)
    # Welch and Satterthwaite's degrees of freedom.
    freedom = 1 / np.sum(np.square(np.divide(parts, variance)) / freedoms)
    return effect, variance**0.5, 2 * stdtr(freedom, -abs(effect) / variance**0.5)


def holm(p_values: Floats) -> Floats:
    """P-values raised so that the chance of any false finding among them stays at their level."""
    order, adjusted = np.argsort(p_values, axis=None), np.empty(p_values.size)
    adjusted[order] = np.maximum.accumulate(p_values.ravel()[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).reshape(p_values.shape)
