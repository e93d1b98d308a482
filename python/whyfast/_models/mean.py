"""A list of models, such as the folds of a cross-validation, as the mean of its members.

The mean is taken of the output that is asked for. A mean of margins is one sum of trees, while a
mean of probabilities keeps each member's link.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import format_list
from whyfast._models.adapter import (
    FunctionAdapter,
    ModelAdapter,
    NativeModel,
    Output,
    OutputLinks,
    Predictor,
)
from whyfast._models.callback import to_numbers
from whyfast._models.column_spec import UNUSED, ColumnSpec, merge_specs
from whyfast._models.combination import shifted, weighted_sum, with_output, with_step
from whyfast._models.offset_predictors import OffsetPredictor
from whyfast._models.outputs import choose_output
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.saved_model import SavedModel
from whyfast._tables import Schema, read_table
from whyfast._tables.column import lightgbm_name
from whyfast._tables.reading import positions_by_name
from whyfast._tables.registry import detect_backend
from whyfast.errors import InputError, ModelError, UnreadableModelError


def members_of(model: Any) -> Sequence[Any] | None:
    """Return the members of a list, a tuple or LightGBM's `CVBooster`; None for other models."""
    if type(model).__name__ == "CVBooster":
        return list(model.boosters)
    return model if type(model) in (list, tuple) else None


def mean_adapter(
    members: Sequence[Any], get_adapter: Callable[[Any], tuple[ModelAdapter, Output | None]]
) -> tuple[ModelAdapter, Output | None]:
    """Return the adapter of the members' mean and, if they are bound methods, their output."""
    if not members:
        raise InputError("The list of models is empty. Pass at least one.")
    adapters, outputs = zip(*map(get_adapter, members), strict=True)
    if len(bound := set(outputs) - {None}) > 1:
        raise InputError(
            f"The methods in the list give different outputs: {format_list(sorted(bound))}. Pass "
            "the models themselves, and choose with output=."
        )
    if any(isinstance(adapter, FunctionAdapter) for adapter in adapters):
        return _FunctionMeanAdapter(adapters, next(iter(bound), None)), None
    return MeanAdapter(members, adapters), next(iter(bound), None)


class MeanAdapter(ModelAdapter):
    """The mean of models with the same classes. Each reads its own columns, by name."""

    def __init__(self, model: Any, members: Sequence[ModelAdapter]) -> None:
        super().__init__(model)
        self.members = members
        self.infers_output_type = any(member.infers_output_type for member in members)

    # These read each member's objective, which a caller that only wants the names can do without.

    @cached_property
    def is_additive(self) -> bool:  # type: ignore[override]
        return self._shares_raw_scale and all(member.is_additive for member in self.members)

    @cached_property
    def additive_output(self) -> Output:  # type: ignore[override]
        if self.has_link and not self._shares_raw_scale:
            return "prediction"
        outputs = {member.additive_output for member in self.members}
        return outputs.pop() if len(outputs) == 1 else "raw"

    @cached_property
    def deciding_output(self) -> Output:  # type: ignore[override]
        has_probabilities = all(member.predictor("probability") for member in self.members)
        return "probability" if has_probabilities else "raw"

    @cached_property
    def _shares_raw_scale(self) -> bool:
        with self.on_one_thread():
            return len(set(self._scales("raw"))) == 1

    @property
    def has_link(self) -> bool:
        return any(member.has_link for member in self.members)

    @property
    def title(self) -> str:
        return f"The mean of {len(self.members)} models"

    def scale(self, output: Output) -> str:
        scales = set(self._scales(output))
        return scales.pop() if len(scales) == 1 else "unknown"

    def classes(self) -> list[Any] | None:
        return self._classes[1]

    def is_classifier(self) -> bool:
        return self._classes[0]

    def names(self) -> list[str] | None:
        """Return every column that a member reads. None if one reads columns by position."""
        if None in self._member_names:
            return None
        every = list(dict.fromkeys(name for names in self._member_names for name in names or ()))
        spelling = {lightgbm_name(name): name for name in every if " " in name}
        return list(dict.fromkeys(spelling.get(name, name) for name in every))

    def column_specs(self) -> list[ColumnSpec] | None:
        specs = [member.column_specs() for member in self.members]
        if (names := self.names()) is not None:
            positions = [_positions(of_member, names) for of_member in self._member_names]
            return merge_specs([UNUSED] * len(names), zip(positions, specs, strict=True))
        widths = {len(each) for each in specs if each}
        if len(widths) != 1 or any(self._member_names):
            return None
        width = widths.pop()
        return merge_specs([UNUSED] * width, [(range(width), each) for each in specs])

    def input_schema(self, schema: Schema) -> Schema:
        """Return the schema unchanged, or raise if it does not suit a member."""
        orders = {lightgbm_name("\0".join(names)) for names in self._member_names if names}
        if len(orders) > 1 and not schema.backend.is_frame:
            raise InputError(
                "The models were fitted on different columns, or in a different order, so an "
                "array is ambiguous. Pass frames with named columns."
            )
        for member, positions in zip(self.members, self._member_positions(schema), strict=True):
            member.input_schema(schema.select(positions))
        return schema

    def predictor(self, output: Output) -> Predictor | None:
        if output == "label" and self.is_classifier():
            return self._predict_labels
        has_separate_raw_scale = self.is_classifier() or self.has_link
        if output == "raw" and has_separate_raw_scale and not self._shares_raw_scale:
            raise self._scale_error()
        if all(_is_raw_probability(member, output) for member in self.members):
            output = "probability"
        functions = [_member_predictor(member, output) for member in self.members]
        if None in functions:
            return None
        return _MeanPredictor(
            tuple(zip(functions, self._member_names, strict=True)), output == "probability"
        )

    def n_offsets(self) -> int | None:
        return self.members[0].n_offsets()

    def offset_predictor(self, output: Output) -> OffsetPredictor:
        """Give the offsets to every member."""
        if output == "label" and self.is_classifier():
            scores = self.offset_predictor(self.deciding_output)
            return lambda data, offset: self._labels_of(scores(data, offset))
        functions = [_member_offset_predictor(member, output) for member in self.members]
        return _MeanPredictor(
            tuple(zip(functions, self._member_names, strict=True)), output == "probability"
        )

    def replaced_intercepts(self) -> Floats | float:
        return sum(member.replaced_intercepts() for member in self.members) / len(self.members)

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        with ExitStack() as limits:
            for member in self.members:
                # The limit only saves time, and some libraries have only private ways to set it.
                with suppress(Exception):
                    limits.enter_context(member.on_one_thread())
            yield

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        is_label = output == "label" and self.is_classifier()
        averaged = self.deciding_output if is_label else output
        natives = [with_output(*imported) for imported in self._import_members(X, averaged)]
        threshold = (0.0 if averaged == "raw" else 0.5) if self.is_classifier() else None
        links = OutputLinks.only(averaged if is_label else output, threshold)
        return replace(_mean(natives), output_links=links)

    def to_native_at_zero_offset(self, X: StepInput, output: Output) -> NativeModel:
        """Import the mean so that offsets add to its margins, or to those of each member.

        With log links, an offset multiplies every member, so it adds to the log of their mean.
        """
        is_label = output == "label" and self.is_classifier()
        averaged = self.deciding_output if is_label else output
        if averaged == "raw":
            return shifted(self.to_native(X, output), -self.replaced_intercepts())
        pairs = zip(self._import_members(X, averaged), self.members, strict=True)
        natives = [
            with_output(shifted(native, -member.replaced_intercepts()), member_output)
            for (native, member_output), member in pairs
        ]
        if self.is_classifier() or set(self._scales("raw")) != {"log"}:
            links = OutputLinks.only(averaged, 0.5 if self.is_classifier() else None)
            mean = replace(_mean(natives), output_links=links)
            return shifted(mean, 0.0)  # This refuses members that cannot be shifted.
        logarithm = with_step(_mean(natives), _core.combination.Step.logarithm(0.0, 0.0, 0.0))
        links = OutputLinks.of(_core.link.Link.exponential(1.0), classifies=False)
        return replace(logarithm, output_links=links)

    def _import_members(self, X: StepInput, output: Output) -> Iterator[tuple[NativeModel, Output]]:
        """Yield each member's native model, and its name for the output."""
        every, positions = list(range(len(X.columns))), self._member_positions(X.graph.schema)
        for number, (member, columns) in enumerate(zip(self.members, positions, strict=True)):
            member_input = X.fork() if columns == every else X.fork().select(columns)
            member_output = choose_output(member, output, additive=False)
            try:
                yield member.to_native(member_input, member_output), member_output
            except UnreadableModelError as error:
                raise type(error)(f"{error} That is model {number} of the list.") from error

    @cached_property
    def _member_names(self) -> list[list[str] | None]:
        return [member.names() for member in self.members]

    def _member_positions(self, schema: Schema) -> list[list[int]]:
        if not schema.backend.is_frame:
            return [list(range(len(schema.columns)))] * len(self.members)
        return [_positions(names, schema.labels) for names in self._member_names]

    def _scales(self, output: Output) -> list[str]:
        """Name each member's scale. A forest's raw output is its probability."""
        return [
            each.scale("probability" if _is_raw_probability(each, output) else output)
            for each in self.members
        ]

    def _predict_labels(self, data: Data) -> Any:
        predict = self.predictor(self.deciding_output)
        assert predict is not None
        return self._labels_of(predict(data))

    def _labels_of(self, scores: Floats) -> Any:
        is_single = scores.shape[1] == 1
        indices = (scores[:, 0] > 0).astype(np.intp) if is_single else scores.argmax(axis=1)
        classes = self.classes()
        return np.array(classes)[indices] if classes else indices

    @cached_property
    def _classes(self) -> tuple[bool, list[Any] | None]:
        """Whether the members classify, and their classes. Raise unless they agree."""

        def describe(member: ModelAdapter) -> str:
            if classes := member.classes():
                return f"has the classes {format_list(classes)}"
            return "is a classifier" if member.is_classifier() else "is not a classifier"

        first = self.members[0]
        expected = first.is_classifier(), first.classes()
        for number, member in enumerate(self.members):
            if (member.is_classifier(), member.classes()) != expected:
                raise InputError(
                    f"The models have no mean: model 0 {describe(first)}, but model {number} "
                    f"{describe(member)}. Fit all on the same classes, or explain each alone."
                )
        return expected

    def _scale_error(self) -> InputError:
        scales = format_list(list(dict.fromkeys(self._scales("raw"))))
        remedy = "probability" if self.is_classifier() else "prediction"
        return InputError(
            f"The models' raw outputs are on different scales ({scales}), so they have no mean. "
            f'Use output="{remedy}".'
        )


class _FunctionMeanAdapter(FunctionAdapter):
    """A mean that includes plain functions or PyTorch modules, which is itself a plain function.

    An estimator beside them gives the output of its bound method, or else its usual prediction.
    """

    def __init__(self, members: Sequence[ModelAdapter], bound: Output | None) -> None:
        self.members, self._bound = members, bound
        self.infers_output_type = any(member.infers_output_type for member in members)
        super().__init__(self.predictor("raw"))

    def predictor(self, output: Output) -> Predictor:
        return self._mean_of(_member_predictor, output)

    def offset_predictor(self, output: Output) -> OffsetPredictor:
        return self._mean_of(_member_offset_predictor, output)

    def _mean_of(
        self, predictor_of: Callable[[ModelAdapter, Output], Any], output: Output
    ) -> "_MeanPredictor":
        functions, has_probabilities = [], False
        for member in self.members:
            member_output = output
            if not isinstance(member, FunctionAdapter):
                member_output = choose_output(member, self._bound, additive=False)
                has_probabilities |= member_output == "probability"
            functions.append((predictor_of(member, member_output), member.names()))
        return _MeanPredictor(tuple(functions), has_probabilities)


@dataclass(frozen=True)
class _MeanPredictor:
    """The mean of functions, each with the names of the columns that it reads."""

    members: tuple[tuple[Any, list[str] | None], ...]
    probabilities: bool = False

    def __call__(self, data: Data, *offset: Floats) -> Floats:
        total: Any = None
        for predict, names in self.members:
            values = to_numbers(predict(_copy_columns(data, names), *offset), self.probabilities)
            values = values.reshape(np.shape(data)[0], -1)
            if self.probabilities and values.shape[1] == 1:
                values = np.hstack([1 - values, values])
            if total is not None and values.shape != total.shape:
                raise ModelError(
                    f"The models have no mean: one gives {total.shape[1]} outputs for a row, and "
                    f"another {values.shape[1]}."
                )
            total = values.copy() if total is None else total + values
        return np.asarray(total / len(self.members))


def _is_raw_probability(member: ModelAdapter, output: Output) -> bool:
    return (
        output == "raw"
        and member.is_classifier()
        and (member.predictor("raw") == member.predictor("probability"))
    )


def _member_predictor(member: ModelAdapter, output: Output) -> Predictor | None:
    predictor = member.predictor(output)
    if predictor is None or not isinstance(member, SavedModel):
        return predictor
    return partial(_predict_from_file, member, output)


def _mean(natives: Sequence[NativeModel]) -> NativeModel:
    weights = np.eye(natives[0].margins) / len(natives)
    return weighted_sum([(native, weights) for native in natives])


def _member_offset_predictor(member: ModelAdapter, output: Output) -> OffsetPredictor:
    if isinstance(member, SavedModel):
        return partial(_predict_from_file, member, output)
    return member.offset_predictor(output)


def _predict_from_file(
    saved: SavedModel, output: Output, data: Data, offset: Floats | None = None
) -> Floats:
    # Imported here, because preparing a model looks up this adapter.
    from whyfast._models.preparation import adapt

    table, job = replace(read_table(data, names=saved.names()), offset=offset), _core.Job()
    return adapt(saved, [table], job, output=output).predict(table, job)


def _positions(names: Sequence[str] | None, labels: Sequence[Any]) -> list[int]:
    """Find a member's columns. It raises its own error if it needs one that is absent."""
    if names is None:
        return list(range(len(labels)))
    by_name = positions_by_name(list(labels))
    return [by_name[name] for name in names if name in by_name]


def _copy_columns(data: Data, names: Sequence[str] | None) -> Data:
    """Return a member's columns as a table of its own, which it may modify."""
    if not hasattr(data, "columns"):
        return data.copy()
    labels = detect_backend(data, "X")[0].labels(data) or []
    positions = _positions(names, labels)
    if hasattr(data, "iloc"):
        return data.take(positions, axis=1)
    return data.select([labels[i] for i in positions])
