"""Scoring a model with parts of its inputs removed: table columns, or patches of a tensor."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.hugging_face import split_tokenizer
from whyfast._base.torch import get_module
from whyfast._base.typing import Booleans, Floats, Integers
from whyfast._models import adapt, is_module
from whyfast._tables import Feature, Table
from whyfast.errors import InputError
from whyfast.nn._base.baselines import per_argument
from whyfast.nn._base.inputs import Inputs, as_array, take_rows
from whyfast.nn._base.joint_inputs import JointInputs
from whyfast.nn._base.patches import JointPatches, Patches, channel_axis
from whyfast.nn._base.sampling import row_bits
from whyfast.nn._base.target_function import TargetFunction
from whyfast.nn._base.tokens import content_mask
from whyfast.nn._evaluation.attribution_input import AttributionInput

_BATCH_ELEMENTS = 2**21


class Remover(Protocol):
    """Scores n inputs of p parts each, with removed parts replaced by those of a reference.

    Attributes:
        n_parts: p.
        n_refs: The number of references that can replace a removed part.
        removable: Which parts can be removed, (n, p); None for all.
        targets: The class or output of each input's score, (n,).
        names: Their labels.
        output: Its scale.
    """

    n_parts: int
    n_refs: int
    removable: Booleans | None
    targets: NDArray[Any]
    names: NDArray[Any]
    output: str

    @property
    def model_rows(self) -> int:
        """The number of rows that the model has been called on; 0 for a native model."""

    def keys(self, rows: slice) -> NDArray[np.uint64]:
        """Return a key for the random draws of each input, which depends on that input alone."""

    def part_values(self, attribution: AttributionInput) -> Floats:
        """Return an attribution's value for each part, (n, p)."""

    def batches(self, total: int) -> Iterator[slice]:
        """Yield slices that cover `total` scores."""

    def scores(self, rows: Integers, ref_ids: Integers, removed: Booleans) -> Floats:
        """Return the (m,) scores of `rows`, with the (m, p) `removed` parts replaced."""


def is_tabular(model: Any, x: Any, attributions: Sequence[AttributionInput]) -> bool:
    """Return whether the model takes tables, as far as it and its attributions show."""
    if any(attribution.tabular is not None for attribution in attributions):
        return True
    model = split_tokenizer(model)[0]
    if get_module(model) is not None:
        return get_module(model) is model and not is_module(model)
    has_tensors = isinstance(x, torch.Tensor | Mapping | tuple) or np.ndim(x) > 2
    return not has_tensors and all(attribution.output is None for attribution in attributions)


class TableRemover:
    """A `Remover` for any model of a table. Removed columns come from rows of a background."""

    removable: Booleans | None = None

    def __init__(
        self,
        model: Any,
        tables: tuple[Table, Table],
        attributions: Sequence[AttributionInput],
        job: _core.Job,
        *,
        header: Any,
        targets: NDArray[Any] | None,
        output: str | None,
        batch_size: int | None,
    ) -> None:
        self._table, self._background = tables
        self._header = None if header is None else [*map(str, header)]
        self._job, width = job, self._table.width
        features = [self._features(attribution) for attribution in attributions]
        self._order = {columns: i for i, columns in enumerate(features[0])}
        if any(set(feature_set) != set(self._order) for feature_set in features):
            raise InputError("The attributions differ in their features. Give all the same groups.")
        self.n_parts, self.n_refs = len(self._order), len(self._background)
        # Columns that belong to no feature get a last part, which is never removed.
        self._part_of = np.full(width, self.n_parts)
        for columns, i in self._order.items():
            self._part_of[list(columns)] = i
        self._batch_size = batch_size or max(_BATCH_ELEMENTS // width, 1)

        if output == "label":
            raise InputError('Labels cannot be averaged. Use output="probability" or "raw".')
        distinct = set() if targets is None else set(targets.tolist())
        single = distinct.pop() if len(distinct) == 1 else None
        self._model = adapt(model, tables, job, output=output, target=single, batch_rows=batch_size)
        self.output: str = self._model.output
        names = self._model.output_names
        self._columns = np.zeros(len(self._table), np.intp)
        if len(distinct) > 1:
            if unknown := distinct - set(names):
                raise InputError(f"The model has no output {unknown.pop()!r}, only {names}.")
            self._columns[:] = [names.index(target) for target in np.asarray(targets).tolist()]
        elif len(names) > 1:
            for rows, matrix in self._table.chunks():
                self._columns[rows] = self._model.core.predict(matrix, job).argmax(axis=1)
        self.targets = self.names = np.array(names, object)[self._columns]

    @property
    def model_rows(self) -> int:
        return self._job.model_rows if self._model.kind == "callback" else 0

    def keys(self, rows: slice) -> NDArray[np.uint64]:
        return self._table.schema.row_keys(self._table.matrix(rows))

    def part_values(self, attribution: AttributionInput) -> Floats:
        indices = [self._order[columns] for columns in self._features(attribution)]
        return attribution.values_for(self.targets)[:, np.argsort(indices)]

    def batches(self, total: int) -> Iterator[slice]:
        return (
            slice(i, min(i + self._batch_size, total)) for i in range(0, total, self._batch_size)
        )

    def scores(self, rows: Integers, ref_ids: Integers, removed: Booleans) -> Floats:
        mask = np.pad(removed, ((0, 0), (0, 1)))[:, self._part_of]
        masked = np.where(
            mask, _table_rows(self._background, ref_ids), _table_rows(self._table, rows)
        )
        outputs = self._model.core.predict(np.ascontiguousarray(masked), self._job)
        return outputs[np.arange(len(rows)), self._columns[rows]]

    def _features(self, attribution: AttributionInput) -> list[tuple[int, ...]]:
        """Return each attributed feature's columns, matched by name if both sides have names."""
        schema = self._table.schema
        if attribution.tabular is None:
            if attribution.values.shape[1:] != (self._table.width,):
                raise InputError(
                    f"{attribution.role} has shape {attribution.values.shape}, but the model reads "
                    f"{self._table.width} columns."
                )
            # Plain values follow the columns of x, which may be in another order than the model's.
            is_named = self._header is not None and {*self._header} == {*schema.names}
            order = {name: i for i, name in enumerate(schema.names)}
            return [(order[name],) for name in (self._header if is_named else None) or order]
        other = attribution.tabular.table.schema
        is_named = other.named and schema.named
        if len(other.names) != len(schema.names) or (
            is_named and {*other.names} != {*schema.names}
        ):
            raise InputError(f"{attribution.role} explains other columns than those of x.")
        indices = {name: i for i, name in enumerate(schema.names if is_named else other.names)}

        def columns(feature: Feature) -> tuple[int, ...]:
            return tuple(sorted(indices[other.names[i]] for i in feature.columns))

        return [*map(columns, attribution.tabular.features)]


class TensorRemover:
    """A `Remover` for a network. Removed patches or tokens come from a baseline or a background."""

    def __init__(
        self, target_fn: TargetFunction, patch: Any, baseline: Any, background: Any
    ) -> None:
        self._target_fn, inputs = target_fn, target_fn.inputs
        self._patches: Patches | JointPatches
        if isinstance(inputs, JointInputs):
            sizes = zip(
                inputs.members, per_argument(target_fn.network, patch, "patch"), strict=True
            )
            self._patches = JointPatches(tuple(Patches.of(*pair, lambda _: 1) for pair in sizes))
        else:
            self._patches = Patches.of(inputs, patch, lambda _: 1)
        self._is_paired = background is None
        self._references = (
            target_fn.baseline(baseline) if self._is_paired else target_fn.background(background)
        )
        self.n_parts = len(self._patches)
        self.n_refs = 1 if self._is_paired else len(self._references)
        self.removable: Booleans | None = None
        if any(content_mask(member) is not None for member in inputs.members):
            mask = np.hstack([_removable_elements(member) for member in inputs.members])
            self.removable = self._patches.sum_by_patch(mask.reshape(inputs.main.shape) * 1.0) > 0
        target_fn.network.expect_passes(64)
        target_fn.predictions()
        self.targets, self.output = as_array(target_fn.targets), target_fn.output
        self.names = target_fn.target_names(self.targets)

    @property
    def model_rows(self) -> int:
        return self._target_fn.network.model_rows

    def keys(self, rows: slice) -> NDArray[np.uint64]:
        return row_bits(self._target_fn.inputs, rows, 0, 1)[:, 0]

    def part_values(self, attribution: AttributionInput) -> Floats:
        inputs, values = self._target_fn.inputs, attribution.values_for(self.targets)
        shape, channels = tuple(inputs.shape), channel_axis(inputs.shape, inputs)
        if channels is not None:
            flat = (*shape[:channels], *shape[channels + 1 :])
            if values.shape[1:] in (flat, (*shape[:channels], 1, *shape[channels + 1 :])):
                values = np.expand_dims(values.reshape(-1, *flat), channels + 1)
                values = np.broadcast_to(values, inputs.main.shape)
        if values.shape[1:] != shape:
            remedy = " The baseline or background must name the arguments that it explains."
            raise InputError(
                f"{attribution.role} has shape {values.shape[1:]} for an input of shape {shape}."
                + remedy * (len(inputs.arguments) > 1)
            )
        return self._patches.sum_by_patch(values)

    def batches(self, total: int) -> Iterator[slice]:
        return self._target_fn.network.batcher.batches(total)

    @torch.no_grad()
    def scores(self, rows: Integers, ref_ids: Integers, removed: Booleans) -> Floats:
        inputs, indices = self._target_fn.inputs, torch.from_numpy(rows)
        references = take_rows(
            self._references, indices if self._is_paired else torch.from_numpy(ref_ids)
        )
        mask = self._patches.expand(torch.from_numpy(removed).to(inputs.device))
        masked = torch.where(mask, inputs.to_model(references), inputs.take(indices))
        return as_array(self._target_fn.scores(masked, indices))


def _removable_elements(inputs: Inputs) -> Booleans:
    """Return which elements of an argument are neither padding nor special tokens, (n, size)."""
    if (tokens := content_mask(inputs)) is None:
        return np.ones((len(inputs), inputs.shape.numel()), bool)
    mask = tokens.numpy().reshape(*tokens.shape, *[1] * (inputs.main.ndim - 2))
    return np.broadcast_to(mask, inputs.main.shape).reshape(len(inputs), -1)


def _table_rows(table: Table, rows: Integers) -> Floats:
    """Return rows of a table, converting each only once."""
    distinct, indices = np.unique(rows, return_inverse=True)
    return table.matrix(distinct)[indices]
