"""Concept bottleneck models (Koh et al. 2020): from inputs to named concepts to a prediction.

The head gets the probability of each binary concept and the standardised value of each continuous
one, so that a true value can replace a predicted one without calibration.
"""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parameter import is_lazy

from whyfast._base.torch import device_and_dtype, eval_mode, extract_tensor
from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice, check_float, check_int, check_seed, format_list
from whyfast.errors import InputError, InputTypeError, ModelError
from whyfast.nn._base.inputs import Inputs, as_array, take_rows
from whyfast.nn._base.layers import Layer
from whyfast.nn._base.network import open_network
from whyfast.nn._base.sampling import standard_errors
from whyfast.nn._base.training import seeded, train
from whyfast.nn._concepts.bottleneck_result import Corrections
from whyfast.nn._concepts.labels import read_classes, read_concepts, read_numeric
from whyfast.nn._concepts.layer_vectors import pool

_Training = Literal["independent", "sequential", "joint"]

_EPOCHS, _STEPS = 30, 500
_HEAD_STEPS, _HEAD_ROWS, _HEAD_RATE = 300, 512, 0.03
"""A head alone is cheap, so it trains to convergence, however few epochs the encoder gets."""


class _Bottleneck(nn.Identity):
    """The layer of concepts. Attributions at this layer take their names."""

    def __init__(self, concepts: Sequence[Any]) -> None:
        super().__init__()
        self.unit_names = tuple(map(str, concepts))


class ConceptBottleneck(nn.Module):
    """A concept bottleneck model: it predicts named concepts, and the label from those alone.

    Calling it gives logits, or a regression's values, so every method of `wf.nn` takes it. The
    output of its layer `"bottleneck"` is the head's input.

    Args:
        encoder: Any module. It is copied, and a linear layer leads from its flattened output to
            the concepts.
        concepts: The concepts' names, or their number.
        classes: The labels of the classes, or their number; None for a regression of one value.
        continuous: The concepts that are numeric. The others are 0 or 1.
        head: A module from the concepts to the outputs, which is copied. By default, linear.
        channel_axis: Keep this axis of the encoder's output and average over the others, as in
            `embeddings`, so that inputs may differ in size or length.

    Attributes:
        concepts: The concepts' names.
        classes: The classes' labels, or None.
        losses: The mean loss of each epoch in which the concepts were last trained.
    """

    is_binary: Tensor
    centres: Tensor
    scales: Tensor

    @torch.inference_mode(False)
    def __init__(
        self,
        encoder: nn.Module,
        *,
        concepts: int | Sequence[str],
        classes: int | Sequence[Any] | None,
        continuous: Collection[Any] = (),
        head: nn.Module | None = None,
        channel_axis: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(encoder, nn.Module) or not isinstance(head, nn.Module | None):
            raise InputTypeError("encoder and head must be torch modules.")
        self.concepts = _read_names("concepts", concepts, 1)
        self.classes = None if classes is None else _read_names("classes", classes, 2)
        numeric = self._concept_indices([continuous] if isinstance(continuous, str) else continuous)
        self.losses: Floats = np.empty(0)
        self.channel_axis = channel_axis
        self.encoder = copy.deepcopy(encoder)
        # Lazy layers take their sizes and their random weights in `fit`, or from a state dict.
        self.scorer = nn.LazyLinear(len(self.concepts))
        self.bottleneck = _Bottleneck(self.concepts)
        self.head = nn.LazyLinear(self._n_outputs) if head is None else copy.deepcopy(head)
        is_binary = [i not in numeric for i in range(len(self.concepts))]
        self.register_buffer("is_binary", torch.tensor(is_binary))
        # One entry for each concept, and a last one for a regression's target.
        self.register_buffer("centres", torch.zeros(len(self.concepts) + 1))
        self.register_buffer("scales", torch.ones(len(self.concepts) + 1))
        if (placement := device_and_dtype(encoder)) is not None:
            self.to(*placement)

    def forward(self, *arguments: Any, **kwargs: Any) -> Tensor:
        """Return (m, classes) logits or (m, 1) values. All arguments go to the encoder."""
        self._check_fitted()
        return self._head_output(
            self.bottleneck(self._activate(self._logits(*arguments, **kwargs)))
        )

    def fit(
        self,
        x: Any,
        concepts: Any,
        y: Any,
        *,
        training: _Training = "independent",
        concept_weight: float = 1.0,
        train_encoder: bool = True,
        epochs: int | None = None,
        batch_size: int = 64,
        learning_rate: float = 3e-3,
        seed: int = 0,
        progress: bool | None = None,
    ) -> Self:
        """Train the model from its current weights, and return it in evaluation mode.

        Args:
            x: The inputs, (n, ...), as `saliency` takes them.
            concepts: Their true concepts: (n, concepts), or a frame or a mapping by name. NaN
                marks one that is not known.
            y: Their labels or values, (n,).
            training: "independent" trains the head on the true concepts, and "sequential" on the
                predicted ones. "joint" trains all at once, on the sum of both losses.
            concept_weight: In joint training, the weight of each concept's loss beside that of y.
            train_encoder: Whether to train the encoder too. If not, it runs once for each input,
                and its outputs are held in memory.
            epochs: The passes over the inputs. By default 30, or as many as make 500 steps.
            batch_size: The maximum number of inputs in a step.
            learning_rate: Adam's learning rate at the start. It falls to zero along a cosine.
            seed: The seed of the new layers' weights and of the order of the inputs.
            progress: Whether to show a progress bar. By default, for long work in a terminal.
        """
        check_choice("training", training, ("independent", "sequential", "joint"))
        weight, inputs = check_float("concept_weight", concept_weight, 0), self._read(x)
        truth = self._read_concepts(concepts, len(inputs))
        labels = self._read_labels(y, len(inputs))
        if unknown := [self.concepts[i] for i in np.flatnonzero(np.isnan(truth).all(axis=0))]:
            raise InputError(
                f"No input has a value of {format_list(unknown)}. Give some, or drop it."
            )
        if epochs is None:
            epochs = max(_EPOCHS, _STEPS // -(-len(inputs) // check_int("batch_size", batch_size)))
        with seeded(seed, inputs.device):
            self._initialise(inputs, truth, labels)
            # An input that gives NaN is refused here, before it can spoil the weights.
            self._bottleneck_of(inputs)
            known, targets = self._standardise(truth), torch.from_numpy(labels).to(inputs.device)
            features = self._features(inputs, train_encoder, batch_size)

            def loss(rows: Tensor) -> Tensor:
                scores = self.scorer(features(rows))
                concept_loss = self._concept_loss(scores, take_rows(known, rows))
                if training != "joint":
                    return concept_loss
                return (
                    self._task_loss(self._activate(scores), take_rows(targets, rows))
                    + weight * concept_loss
                )

            modules = [self.scorer, *[self.encoder] * train_encoder]
            modules += [self.head] * (training == "joint")
            try:
                self.train()
                self.losses = train(
                    nn.ModuleList(modules).parameters(),
                    loss,
                    len(inputs),
                    epochs=epochs,
                    batch_size=batch_size,
                    learning_rate=learning_rate,
                    anneal=True,
                    seed=seed,
                    title="Concept bottleneck",
                    progress=progress,
                )
                is_independent = training == "independent"
                is_fully_labelled = is_independent and not bool(known.isnan().any())
                head_input = known if is_fully_labelled else self._bottleneck_of(inputs)
                self._fit_head(
                    _correct(head_input, known) if is_independent else head_input, targets, seed
                )
            finally:
                self.eval()
        return self

    def predict_concepts(self, x: Any) -> Floats:
        """Predict binary concepts' probabilities and continuous concepts' values, (n, concepts).

        Args:
            x: The inputs, (n, ...).
        """
        return as_array(self._bottleneck_of(self._read(x)) * self.scales[:-1] + self.centres[:-1])

    def predict(self, x: Any, *, corrected: Any = None, output: str = "label") -> Any:
        """Predict, with some concepts set to their true values.

        Args:
            x: The inputs, (n, ...).
            corrected: The true values: (n, concepts) with NaN for those to leave as predicted, or
                a frame or a mapping of some concepts, such as `{"striped": 1}`.
            output: "label" for the (n,) classes or values, or "probability" or "raw" for the
                (n, classes) outputs.
        """
        check_choice("output", output, ("label", "raw", *["probability"] * bool(self.classes)))
        head_input = self._bottleneck_of(self._read(x))
        if corrected is not None:
            head_input = _correct(
                head_input,
                self._standardise(self._read_concepts(corrected, len(head_input), partial=True)),
            )
        with eval_mode(self), torch.no_grad():
            outputs = self._head_output(head_input)
        if output != "label":
            return as_array(outputs.softmax(dim=1) if output == "probability" else outputs)
        if self.classes is None:
            return as_array(outputs[:, 0])
        return np.array(self.classes)[as_array(outputs.argmax(dim=1))]

    def corrections(
        self, x: Any, concepts: Any, y: Any, *, order: Any = "random", seed: int = 0
    ) -> Corrections:
        """Compute the intervention curve: the score as more and more concepts are corrected.

        Args:
            x: Inputs that it was not trained on, (n, ...).
            concepts: Their true concepts, as in `fit`.
            y: Their labels or values, (n,).
            order: Which concepts come first: "random" draws an order for each input; "uncertain"
                takes its probabilities nearest to one half, and continuous concepts last; or a
                list of names.
            seed: The seed of the random orders.
        """
        head_input = self._bottleneck_of(self._read(x))
        truth = self._read_concepts(concepts, len(head_input))
        labels = self._read_labels(y, len(head_input))
        known = self._standardise(truth)
        ranks, count = self._correction_ranks(head_input, order, check_seed(seed))
        scores = []
        with eval_mode(self), torch.no_grad():
            for n_corrected in range(count + 1):
                revealed = known.masked_fill(ranks >= n_corrected, torch.nan)
                outputs = as_array(self._head_output(_correct(head_input, revealed)))
                scores.append(
                    outputs.argmax(1) == labels if self.classes else abs(outputs[:, 0] - labels)
                )
        predicted, is_binary = as_array(head_input), as_array(self.is_binary)
        gaps = np.ma.masked_invalid(np.abs(predicted - as_array(known)))
        errors = np.ma.where(is_binary, gaps > 0.5, gaps * as_array(self.scales[:-1]))
        return Corrections(
            scores=np.mean(scores, axis=1),
            standard_errors=standard_errors(np.array(scores, float), axis=1),
            metric="accuracy" if self.classes else "mean absolute error",
            order=order if isinstance(order, str) else tuple(order),
            concepts=self.concepts,
            concept_errors=errors.mean(axis=0).filled(np.nan),
            is_binary=is_binary,
            method="concept_bottleneck",
            output="label",
            seed=seed if isinstance(order, str) and order == "random" else None,
            model_rows=len(head_input),
        )

    @property
    def _n_outputs(self) -> int:
        return len(self.classes) if self.classes else 1

    def _check_fitted(self) -> None:
        if is_lazy(self.scorer.weight):
            raise ModelError("The bottleneck is not trained. Call fit, or load a state dict.")

    def _encode(self, *arguments: Any, **kwargs: Any) -> Tensor:
        features = extract_tensor(self.encoder(*arguments, **kwargs), "The encoder")
        return pool(features, self.channel_axis, kwargs.get("attention_mask"))

    def _logits(self, *arguments: Any, **kwargs: Any) -> Tensor:
        scores: Tensor = self.scorer(self._encode(*arguments, **kwargs))
        return scores

    def _activate(self, scores: Tensor) -> Tensor:
        return torch.where(self.is_binary, scores.sigmoid(), scores)

    def _head_output(self, head_input: Tensor) -> Tensor:
        outputs: Tensor = self.head(head_input) * self.scales[-1] + self.centres[-1]
        return outputs

    def _read(self, x: Any) -> Inputs:
        inputs = Inputs.read(self, x)
        inputs.check_not_empty()
        return inputs

    def _read_concepts(self, concepts: Any, count: int, *, partial: bool = False) -> Floats:
        return read_concepts(
            concepts, self.concepts, as_array(self.is_binary), count, partial=partial
        )

    def _read_labels(self, y: Any, count: int) -> np.ndarray[Any, Any]:
        return read_classes(y, self.classes, count) if self.classes else read_numeric(y, count)

    def _concept_indices(self, names: Collection[Any]) -> list[int]:
        if unknown := [name for name in names if name not in self.concepts]:
            raise InputError(
                f"There is no concept {format_list(unknown)}: {format_list(self.concepts)}."
            )
        return [self.concepts.index(name) for name in names]

    def _standardise(self, truth: Floats) -> Tensor:
        """Convert true concepts to the head's input."""
        centres, scales = as_array(self.centres[:-1]), as_array(self.scales[:-1])
        return torch.from_numpy((truth - centres) / scales).to(self.centres)

    def _bottleneck_of(self, inputs: Inputs) -> Tensor:
        with open_network(self, inputs) as network:
            batches = network.iter_activations([Layer("bottleneck", self.bottleneck)])
            head_input = torch.cat([activation for _, (activation,) in batches])
        if not bool(head_input.isfinite().all()):
            raise ModelError(
                "Some concepts came out as NaN or infinity. Look for such values in x."
            )
        return head_input

    @torch.no_grad()
    def _initialise(self, inputs: Inputs, truth: Floats, labels: np.ndarray[Any, Any]) -> None:
        """Size the lazy layers and set the scales, unless an earlier fit has done so."""
        if not is_lazy(self.scorer.weight):
            return
        columns = np.column_stack([truth, labels])
        is_numeric = np.append(~as_array(self.is_binary), self.classes is None)
        deviations = np.nanstd(columns, axis=0)
        self.centres.copy_(torch.from_numpy(np.nanmean(columns, axis=0) * is_numeric))
        self.scales.copy_(torch.from_numpy(np.where(is_numeric & (deviations > 0), deviations, 1)))
        self.eval()
        outputs = self.head(inputs.call(self._logits, inputs.take(slice(2)).clone(), slice(2)))
        if outputs.shape[1:] != (self._n_outputs,):
            raise InputError(
                f"The head gives shape {tuple(outputs.shape[1:])} for an input, but y needs "
                f"{(self._n_outputs,)}."
            )

    def _features(
        self, inputs: Inputs, train_encoder: bool, size: int
    ) -> Callable[[Tensor], Tensor]:
        """Return a function from rows to the encoder's output, cached if the encoder is frozen."""

        def encoded(rows: Tensor) -> Tensor:
            features: Tensor = inputs.call(self._encode, inputs.take(rows), rows)
            return features

        if train_encoder:
            return encoded
        with eval_mode(self.encoder), torch.no_grad():
            batches = torch.arange(len(inputs)).split(check_int("batch_size", size))
            cached = torch.cat([encoded(rows) for rows in batches])
        return lambda rows: take_rows(cached, rows)

    def _concept_loss(self, scores: Tensor, known: Tensor) -> Tensor:
        filled = known.nan_to_num()
        binary = functional.binary_cross_entropy_with_logits(scores, filled, reduction="none")
        losses = torch.where(self.is_binary, binary, (scores - filled).square())
        return losses.masked_fill(known.isnan(), 0).sum(dim=1).mean()

    def _task_loss(self, head_input: Tensor, targets: Tensor) -> Tensor:
        if self.classes:
            return functional.cross_entropy(self.head(head_input), targets)
        standard = (targets - self.centres[-1]) / self.scales[-1]
        return functional.mse_loss(self.head(head_input)[:, 0], standard.to(head_input))

    def _fit_head(self, head_input: Tensor, targets: Tensor, seed: int) -> None:
        if not any(weight.requires_grad for weight in self.head.parameters()):
            return
        train(
            self.head.parameters(),
            lambda rows: self._task_loss(take_rows(head_input, rows), take_rows(targets, rows)),
            len(head_input),
            steps=max(_HEAD_STEPS, 5 * len(head_input) // _HEAD_ROWS),
            batch_size=_HEAD_ROWS,
            learning_rate=_HEAD_RATE,
            anneal=True,
            seed=seed,
        )

    def _correction_ranks(self, head_input: Tensor, order: Any, seed: int) -> tuple[Tensor, int]:
        """Return the step at which each concept is corrected, (n, concepts), and the step count."""
        count = len(self.concepts)
        if not isinstance(order, str):
            indices = list(dict.fromkeys(self._concept_indices(order)))
            ranks = [indices.index(i) if i in indices else count for i in range(count)]
            return torch.tensor(ranks, device=head_input.device), len(indices)
        check_choice("order", order, ("random", "uncertain"))
        if order == "random":
            keys = torch.from_numpy(
                np.random.default_rng(seed).random(head_input.shape, np.float32)
            )
        else:
            keys = torch.where(self.is_binary, (head_input - 0.5).abs(), 1)
        return keys.argsort(dim=1, stable=True).argsort(dim=1).to(head_input.device), count


def _correct(head_input: Tensor, known: Tensor) -> Tensor:
    return torch.where(known.isnan(), head_input, known)


def _read_names(role: str, option: Any, min_count: int) -> tuple[Any, ...]:
    if isinstance(option, Integral):
        return tuple(range(check_int(role, option, min_count, 10**6)))
    if isinstance(option, str | Mapping) or not isinstance(option, Collection):
        raise InputTypeError(f"{role} must be a list of names or their number, not {option!r:.60}.")
    names = tuple(option.tolist() if hasattr(option, "tolist") else option)
    if len(set(names)) != len(names) or len(names) < min_count:
        raise InputError(
            f"{role} must be {min_count} or more different names, not {format_list(names)}."
        )
    return names
