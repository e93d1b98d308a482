"""TCAV (Kim et al. 2018): testing with concept activation vectors.

Every input and example goes through the network once, for all layers, and no further than the last
of them unless its gradient is needed. The inputs' gradients and the concepts' activations are kept.
Each random set is compared with all concepts and with the previous random set, and then dropped.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from whyfast._base.job import open_job
from whyfast._base.validation import check_float, check_int, check_seed
from whyfast.errors import CostError, InputError, InputTypeError
from whyfast.nn._base.inputs import Inputs, as_array
from whyfast.nn._base.layers import LayerLike
from whyfast.nn._base.network import Network
from whyfast.nn._base.target_function import TargetFunction, attribution_context
from whyfast.nn._concepts.cav import (
    ActivationSet,
    ProjectionStats,
    classifier_cav,
    holm_correction,
    mean_cav,
    t_test,
)
from whyfast.nn._concepts.concept_results import ConceptScores
from whyfast.nn._concepts.layer_vectors import LayerSpace, compute_vectors, read_more_inputs

_Examples: TypeAlias = tuple[Inputs, Tensor]
"""Inputs, and the indices of those that make up a set."""

_FitCav: TypeAlias = Callable[[ActivationSet, ActivationSet], tuple[Tensor, float]]

_MIN_EXAMPLES, _MAX_ELEMENTS = 5, 2**30


def tcav(
    model: Any,
    x: Any,
    *,
    concepts: Mapping[str, Any],
    random: Any,
    layer: LayerLike | list[LayerLike],
    target: Any = None,
    runs: int | None = None,
    classifier: Any = None,
    channel_axis: int | None = None,
    alpha: float = 0.05,
    output: str | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> ConceptScores:
    """Compute TCAV scores: testing with concept activation vectors (Kim et al. 2018).

    For each concept and layer, the score is the fraction of inputs whose output rises in the
    concept's direction.

    Args:
        model: A torch module.
        x: Inputs of the class to explain, (n, ...), as `saliency` takes them.
        concepts: Examples of each concept, (m, ...), by name.
        random: Random examples. Either one pool, which is shuffled and split into sets; or a list
            or a generator of sets that share no example.
        layer: A submodule or its name, or a list of them.
        target: The output to explain, as in `saliency`.
        runs: The number of sets into which a pool is split. By default, they are as large as the
            largest concept.
        classifier: A linear classifier of scikit-learn, whose weights are to be the concept
            vectors. By default, a vector leads from the random examples' mean to the concept's.
        channel_axis: Keep this axis of the layers and average over the others, as in `embeddings`.
            The sets may then differ in size or length.
        alpha: The significance level: the probability of any false positive among all concepts.
        output: The scale to explain, as in `saliency`.
        seed: The seed of the split and of the classifier.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        The (concepts, layers) `scores`, with `p_values`, `significant`, the vectors and their
        held-out `accuracies`, and each input's directional `derivatives`.
    """
    if not isinstance(concepts, Mapping) or not concepts:
        raise InputTypeError("concepts must give examples by name, such as {'striped': images}.")
    if classifier is not None and not hasattr(classifier, "get_params"):
        raise InputTypeError(f"classifier must be one of scikit-learn, not {classifier!r:.60}.")
    alpha, rng = check_float("alpha", alpha, 0, 1), np.random.default_rng(check_seed(seed))
    fit_cav = mean_cav if classifier is None else partial(classifier_cav, classifier, rng)
    with attribution_context(
        "TCAV", model, x, batch_size, target=target, output=output, embed=False, progress=False
    ) as target_fn:
        network = target_fn.network
        layers = layer if isinstance(layer, list | tuple) else [layer]
        spaces = [LayerSpace(m, channel_axis) for m in dict.fromkeys(map(network.layer, layers))]
        if not spaces or not len(target_fn.inputs):
            raise InputError(f"{'x' if spaces else 'layer'} is empty. Pass at least one.")
        named = {f"concept {name!r}": data for name, data in concepts.items()}
        examples = {role: _read_set(network, data, role) for role, data in named.items()}
        is_pool = _is_pool(random, target_fn.inputs)
        if is_pool:
            size = max(len(rows) for _, rows in examples.values())
            random = _split_pool(read_more_inputs(network, random, "random"), runs, size, rng)
        elif runs is not None:
            raise InputError("random is already divided into sets. Drop runs, or pass one pool.")
        # A generator's length is not known, so its bar is a guess.
        steps = 1 + len(examples) + (len(random) if hasattr(random, "__len__") else 100)
        with open_job("TCAV", steps, threads=None, progress=progress) as job:
            target_fn.network.expect_passes(steps)
            layer_tests = [_LayerTest(g, fit_cav) for g in _gradients(target_fn, spaces, examples)]
            job.advance(1)
            for role, data_set in examples.items():
                for test, activations in _activations(network, spaces, layer_tests, data_set, role):
                    test.add_concept(activations)
                job.advance(1)
            for i, data_set in enumerate(random):
                data_set = data_set if is_pool else _read_set(network, data_set, f"random set {i}")
                for test, activations in _activations(
                    network, spaces, layer_tests, data_set, "random"
                ):
                    test.add_random(activations)
                job.advance(1)
        if len(layer_tests[0].randoms) < 2:
            raise InputError("random needs two sets or more, or one pool to deal them from.")
        layer_fields = [test.result_fields(sets_differ=not is_pool) for test in layer_tests]
        names = set(target_fn.target_names(as_array(target_fn.targets)).tolist())
        fields: dict[str, Any] = {
            name: np.stack([fields[name] for fields in layer_fields], axis=1)
            for name in layer_fields[0]
        }
        layer_names = tuple(space.layer.name for space in spaces if space.layer)
        return ConceptScores(
            concepts=tuple(concepts),
            layers=layer_names,
            vectors=tuple(as_array(test.vectors()) for test in layer_tests),
            random_scores=np.array([test.random_scores for test in layer_tests]),
            p_values=holm_correction(fields["uncorrected"]),
            alpha=alpha,
            method="tcav",
            output=target_fn.output,
            output_names=tuple(names) if len(names) == 1 else (None,),
            seed=seed,
            model_rows=network.model_rows,
            **fields,
        )


class _LayerTest:
    """Accumulates the tests of all concepts in one layer, over one random set after another."""

    def __init__(self, gradients: Tensor, fit_cav: _FitCav) -> None:
        self.gradients, self.mean_gradient = gradients, gradients.mean(dim=0)
        self.randoms: list[ProjectionStats] = []
        self.random_scores: list[float] = []
        self._fit_cav = fit_cav
        self._concepts: list[ActivationSet] = []
        self._sums: list[Tensor] = []
        self._scores: list[list[float]] = []
        self._accuracies: list[Sequence[float]] = []
        self._last_random: ActivationSet | None = None

    def add_concept(self, activations: ActivationSet) -> None:
        self._concepts.append(activations)
        self._sums.append(torch.zeros_like(activations.mean))

    def add_random(self, activations: ActivationSet) -> None:
        positives = self._concepts + ([] if self._last_random is None else [self._last_random])
        vectors, accuracies = zip(*(self._fit_cav(p, activations) for p in positives), strict=True)
        units = _normalise(torch.stack(vectors))
        scores = (
            (units @ self.gradients.T > 0).sum(dim=1).cpu().numpy() / len(self.gradients)
        ).tolist()
        for total, unit in zip(self._sums, units, strict=False):
            total += unit
        count = len(self._concepts)
        self._scores.append(scores[:count])
        self._accuracies.append(accuracies[:count])
        self.random_scores += scores[count:]
        self.randoms.append(activations.projections)
        self._last_random = activations

    def vectors(self) -> Tensor:
        """Return each concept's mean direction, (concepts, d)."""
        return _normalise(torch.stack(self._sums))

    def result_fields(self, *, sets_differ: bool) -> dict[str, Any]:
        tests = [
            t_test(c.projections, self.randoms, sets_differ=sets_differ) for c in self._concepts
        ]
        (effects, errors, p_values), scores = np.array(tests).T, np.transpose(self._scores)
        # A score is not significant if the effect has the other sign.
        agrees = effects * (scores.mean(axis=1) - 0.5) > 0
        return {
            "run_scores": scores,
            "accuracies": np.mean(self._accuracies, axis=0),
            "derivatives": as_array(self.vectors() @ self.gradients.T),
            "effects": effects,
            "standard_errors": errors,
            "uncorrected": np.where(agrees, p_values, 1.0),
        }


def _normalise(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, eps=torch.finfo(vectors.dtype).tiny)


def _gradients(
    target_fn: TargetFunction, spaces: Sequence[LayerSpace], examples: Mapping[str, _Examples]
) -> list[Tensor]:
    """Return the (n, d) gradients of the inputs' scores for each layer."""
    inputs, layers = target_fn.inputs, [space.layer for space in spaces if space.layer]
    n_kept = len(inputs) + sum(len(rows) for _, rows in examples.values())
    gradients: list[Tensor] = []
    for rows in target_fn.network.batches():
        pairs = zip(spaces, target_fn.layer_gradients(layers, rows), strict=True)
        batch = [
            space.check(space.vectors(grad, inputs, rows, use_sum=True), "x")
            for space, grad in pairs
        ]
        if (elements := n_kept * sum(vectors.shape[1] for vectors in batch)) > _MAX_ELEMENTS:
            raise CostError(
                f"x and the concepts make {elements:,} numbers in these layers, and at most "
                f"{_MAX_ELEMENTS:,} are held. Pass fewer inputs or layers, or channel_axis=."
            )
        gradients = gradients or [v.new_empty(len(inputs), v.shape[1]) for v in batch]
        for layer_gradients, vectors in zip(gradients, batch, strict=True):
            layer_gradients[rows] = vectors
    return gradients


def _activations(
    network: Network,
    spaces: Sequence[LayerSpace],
    layer_tests: Sequence[_LayerTest],
    examples: _Examples,
    role: str,
) -> Iterator[tuple[_LayerTest, ActivationSet]]:
    inputs, positions = examples
    buffers = [t.mean_gradient.new_empty(len(positions), len(t.mean_gradient)) for t in layer_tests]
    for batch in network.batcher.batches(len(positions)):
        batch_vectors = compute_vectors(network, inputs, positions[batch], spaces)
        for space, buffer, vectors in zip(spaces, buffers, batch_vectors, strict=True):
            buffer[batch] = space.check(vectors, role, buffer.shape[1])
    for test, buffer in zip(layer_tests, buffers, strict=True):
        yield test, ActivationSet.of(buffer, test.mean_gradient)


def _read_set(network: Network, data: Any, role: str) -> _Examples:
    if len(inputs := read_more_inputs(network, data, role)) < _MIN_EXAMPLES:
        raise InputError(
            f"{role} has {len(inputs)} examples. Pass at least {_MIN_EXAMPLES}, and better 30."
        )
    return inputs, torch.arange(len(inputs), device="cpu")


def _is_pool(random: Any, like: Inputs) -> bool:
    """Return whether `random` holds inputs, rather than sets of inputs."""
    if isinstance(random, Mapping) or not isinstance(random, Iterable):
        return True
    if isinstance(random, tuple):
        return len(random) == len(like.arguments) > 1
    if isinstance(random, list) and random:
        return (
            not isinstance(random[0], Mapping | tuple) and len(np.shape(random[0])) < like.main.ndim
        )
    return hasattr(random, "shape") and len(random.shape) <= like.main.ndim


def _split_pool(
    pool: Inputs, runs: int | None, size: int, rng: np.random.Generator
) -> list[_Examples]:
    runs = max(len(pool) // size, 2) if runs is None else check_int("runs", runs, 2)
    if len(pool) < runs * _MIN_EXAMPLES:
        raise InputError(
            f"random has {len(pool):,} examples, but {runs:,} sets need at least "
            f"{runs * _MIN_EXAMPLES:,}."
        )
    return [(pool, r) for r in torch.from_numpy(rng.permutation(len(pool))).tensor_split(runs)]
