"""Import a model behind steps that cannot be folded into it, by calling those steps.

The last steps are still folded where they can be. The others are split into the branches of their
unions, and each branch becomes a block with the features that the model reads and their
dependencies: stated by the steps, or else found and verified.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats, Integers
from whyfast._models.adapter import (
    BatchDependenceError,
    ModelAdapter,
    NativeModel,
    Output,
    OutputLinks,
)
from whyfast._models.column_spec import ColumnSpec, infer_input_specs
from whyfast._models.combination import margins_of
from whyfast._models.linear import LinearMap, NativeLinear
from whyfast._models.pipeline.affine import affine_end
from whyfast._models.pipeline.blocks import Block, Caller
from whyfast._models.pipeline.called_steps import CalledSteps
from whyfast._models.pipeline.dependencies import MAX_PROBED_COLUMNS, FoundDependencies
from whyfast._models.pipeline.domain import Domain
from whyfast._models.pipeline.features import Features, comparable
from whyfast._models.pipeline.graph import Evidence, StepInput
from whyfast._models.pipeline.plans import (
    Plan,
    fold_affine_ends,
    offset_size,
    reader_for_check,
    selected_inputs,
    sum_by_inputs,
)
from whyfast._models.pipeline.probes import Probes
from whyfast._models.pipeline.rowwise import check_branches, check_rowwise
from whyfast._models.pipeline.stated import (
    DeclarationError,
    compose,
    gives_products,
    stated_dependencies,
)
from whyfast._models.pipeline.structure import (
    Steps,
    as_table,
    flatten,
    is_rowwise,
    is_traced,
    is_wide,
    run,
    split,
)
from whyfast._models.transformed import NativeTransformed, Transform, is_movable, moved
from whyfast._tables import read_table
from whyfast.errors import UnreadableModelError

_MAX_UNPRUNED_FEATURES = 4096
_FINAL_ERRORS = (BatchDependenceError, DeclarationError, MemoryError)


class TooManyFeaturesError(UnreadableModelError):
    """The steps give more columns than are passed to a model whose unused ones are not known."""


def import_steps(
    steps: Sequence[Any], final: ModelAdapter, X: StepInput, output: Output
) -> NativeModel:
    """Import some steps and the estimator after them, with as many of the steps folded as can be.

    Raises:
        UnreadableModelError: If the estimator, or a step, allows neither way.
    """
    steps = flatten(steps)
    first_traced = len(steps)
    while first_traced and is_traced(steps[first_traced - 1 : first_traced]):
        first_traced -= 1
    can_call = bool(steps) and X.graph.evidence is not None and X.columns is X.graph.roots
    if not first_traced or not can_call:
        try:
            return _fold(steps, final, X.fork(), output)
        except UnreadableModelError:
            if not can_call or X.graph.schema.backend.is_sparse:
                raise
    reason = None
    for cut in range(max(first_traced, 1), len(steps) + 1):
        try:
            # The steps are tried on rows that the user did not pass.
            with warnings.catch_warnings(action="ignore"):
                return _Import(steps[:cut], steps[cut:], final, X, output).model()
        except _FINAL_ERRORS:
            raise
        except Exception as error:
            reason = error
    if isinstance(reason, UnreadableModelError):
        raise reason
    message = f"A step fails on rows that mix the values of several ({reason})."
    raise UnreadableModelError(message) from reason


def refuse_batch_dependence(steps: Sequence[Any], X: StepInput) -> None:
    """Raise if one of some steps that are not imported depends on the other rows of its batch."""
    if is_rowwise(steps) or X.graph.evidence is None or X.columns is not X.graph.roots:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            check_branches(flatten(steps), Probes(*X.graph.evidence))
    except _FINAL_ERRORS:
        raise
    except Exception:  # The steps refuse the probes. The model's predictions are checked next.
        return


def _fold(steps: Steps, final: ModelAdapter, X: StepInput, output: Output) -> NativeModel:
    for step in steps:
        # Imported here, so that a model without steps needs no scikit-learn.
        from whyfast._models.pipeline.transformers import trace_transformer

        X = trace_transformer(step, X)
    return final.to_native(X, output)


@dataclass
class _Import:
    """The import of a model whose first steps are `called`, and whose others are `folded`."""

    called: Steps
    folded: Steps
    final: ModelAdapter
    X: StepInput
    output: Output

    @cached_property
    def probes(self) -> Probes:
        assert self.X.graph.evidence is not None
        return Probes(*self.X.graph.evidence)

    @property
    def job(self) -> _core.Job:
        return self.X.graph.job

    def model(self) -> NativeModel:
        features = self._features()
        last = _fold(self.folded, self.final, StepInput.of(features.schema, self.job), self.output)
        linear = (
            last if type(last) is NativeLinear and not (last.steps or features.categories) else None
        )
        if isinstance(last, NativeLinear) and last.curves:
            raise UnreadableModelError("A step is neither affine nor a table.")
        if linear is not None and (whole := self._as_one_linear_model(linear)) is not None:
            return whole
        if self.probes.schema.backend.is_sparse:
            raise UnreadableModelError("A step that whyfast does not know reads a sparse table.")
        plans = list(self._plans(features, _read_features(last, len(features.schema.columns))))
        if linear is not None:
            linear = fold_affine_ends(linear, plans)
        self._find_dependencies(plans)
        if linear is not None:
            for plan in plans:
                if gives_products(plan.steps, plan.probes.sample()):
                    plan.products = frozenset(plan.dependencies)
            last = sum_by_inputs(linear, plans)
        elif is_movable(last):
            read = np.concatenate([plan.features for plan in plans])
            positions = np.full(len(features.schema.columns), -1)
            positions[read] = np.arange(len(read))
            last = moved(last, positions, len(read))
        transform = Transform(list(self._blocks(plans, last)), self.probes.ordinary[0])
        return NativeTransformed.of(transform, last, self._domain(features, plans))

    def _features(self) -> Features:
        output = as_table(run(self.called, self.probes.sample()))
        features = Features(read_table(output).schema)
        if features.categories:
            features = features.with_known_labels(self._specs())
        return features.with_labels_of(self._all_outputs()) if features.open else features

    def _specs(self) -> list[ColumnSpec] | None:
        specs = self.final.column_specs()
        for step in reversed(self.folded):
            specs = infer_input_specs(step, specs)
        return specs

    def _all_outputs(self) -> Iterator[Data]:
        """Transform all rows, and all levels, among which may be some that no row has."""
        schema = self.probes.schema
        call = Caller(self.called, schema, np.asarray)
        for table in filter(len, self.probes.tables):
            for _, rows in table.chunks(4 * table.width):
                yield call.output(rows.copy())
        declared = [i for i, c in enumerate(schema.columns) if c.levels and c.dtype is not None]
        counts = [len(schema.columns[i].levels) for i in declared]
        if 0 < max(counts, default=0) <= 2**16:
            rows = np.repeat(self.probes.ordinary[:1], max(counts), axis=0)
            rows[:, declared] = np.arange(len(rows))[:, None] % counts
            with suppress(ValueError):
                yield call.output(rows)

    def _as_one_linear_model(self, last: NativeLinear) -> NativeLinear | None:
        """Fold an affine step into the weights, and the steps before it into the terms."""
        if (end := affine_end(self.called)) is None or not is_traced(end.front):
            return None
        weights, intercepts = end.matrix @ last.weights, end.offset @ last.weights + last.intercepts
        final = LinearMap(weights, intercepts, last.output_links)
        try:
            whole = _fold(end.front, final, self.X.fork(), self.output)
        except UnreadableModelError:
            return None
        assert isinstance(whole, NativeLinear)
        offsets = whole.offsets + offset_size(end, last.weights)
        return replace(whole, epsilon=max(whole.epsilon, last.epsilon), offsets=offsets)

    def _plans(self, features: Features, read: Integers) -> Iterator[Plan]:
        every = range(len(features.schema.columns))
        for branch in split(self.called, self.probes.sample(), every):
            outputs = read[(read >= branch.outputs.start) & (read < branch.outputs.stop)]
            if len(outputs):
                inputs, steps = selected_inputs(branch, len(self.probes.schema.columns))
                reader = features.reader(outputs, branch.outputs.start)
                yield Plan(inputs, self.probes.select(inputs), steps, outputs, reader)

    def _find_dependencies(self, plans: Sequence[Plan]) -> None:
        """Set the plans' dependencies. First steps that branches share are probed once."""
        unknown: dict[tuple[int, ...], list[tuple[Plan, int]]] = {}
        for plan in plans:
            count, stated = stated_dependencies(plan.steps, plan.probes.sample())
            plan.dependencies = [stated[i] for i in plan.reader.positions.tolist()]
            if count:
                key = (*plan.inputs, *map(id, plan.steps[:count]))
                unknown.setdefault(key, []).append((plan, count))
            if not is_rowwise(plan.steps):
                check_rowwise(
                    Caller(plan.steps, plan.probes.schema, reader_for_check(plan)), plan.probes
                )
        for members in unknown.values():
            self._probe([plan for plan, _ in members], members[0][1])

    def _probe(self, plans: Sequence[Plan], count: int) -> None:
        """Put the dependencies of the plans' `count` first steps before those that are stated."""
        steps, probes, width = plans[0].steps[:count], plans[0].probes, len(plans[0].inputs)
        between = sorted({i for plan in plans for inputs in set(plan.dependencies) for i in inputs})
        found, first = None, [tuple(range(width))] * len(between)
        if between and max(len(between), width) <= MAX_PROBED_COLUMNS:
            function_for = partial(Caller, steps, read=partial(comparable, positions=between))
            found = FoundDependencies(function_for, steps, probes, self.job)
            first = found.dependencies
        for plan in plans:
            plan.dependencies = compose(dict(zip(between, first, strict=True)), plan.dependencies)
            plan.found = found

    def _blocks(self, plans: Sequence[Plan], last: NativeModel) -> Iterator[Block]:
        first = 0
        for plan in plans:
            width, reference = len(plan.dependencies), plan.probes.ordinary[0]
            call = Caller(plan.steps, plan.probes.schema, plan.reader)
            domain = last.domain.select(range(first, first + width))
            block = Block(
                plan.inputs, call, plan.dependencies, domain, reference, plan.found, plan.products
            )
            if block.is_wide:
                with suppress(UnreadableModelError):
                    block = replace(block, faster=self._staged(plan, block))
            yield block
            first += width

    def _staged(self, plan: Plan, block: Block) -> _core.Model | None:
        """Return a wide step's features from the imported steps before it, if that saves work."""
        wide = next((i for i, step in enumerate(plan.steps) if is_wide(step)), None)
        if wide is None:
            return None
        probes, reader, end = plan.probes, plan.reader, affine_end(plan.steps)
        evidence = Evidence(probes.tables, probes.samples_background)
        X, original = StepInput.of(probes.schema, self.job, evidence), block.function()
        # In float32, the rounding of another order of sums would change the side of many splits.
        sample = block.call.output(probes.ordinary[:2].copy())
        if end and reader.weights is None and np.asarray(sample).dtype == np.float64:
            matrix, offset = end.matrix[:, reader.positions], end.offset[reader.positions]
            final = LinearMap(np.ascontiguousarray(matrix), offset, OutputLinks.only("raw"))
            native = import_steps(end.front, final, X, "raw")
        elif wide:
            final_steps = CalledSteps(plan.steps[wide:], reader, block.width)
            native = _Import(plan.steps[:wide], (), final_steps, X, "raw").model()
        else:
            return None
        core, local = margins_of(native), native.domain.guard_ranges()
        return _core.verification.guarded(core, original, local) if local else core

    def _domain(self, features: Features, plans: Sequence[Plan]) -> Domain:
        """Limit a numeric column that becomes labels to the values whose labels are known."""
        columns, gaps, is_open = self.probes.schema.columns, {}, set(features.open)
        for plan in plans if is_open else ():
            for feature, inputs in zip(plan.features.tolist(), plan.dependencies, strict=True):
                if feature in is_open and len(inputs) > 1:
                    raise UnreadableModelError("A step makes labels from several columns.")
                for i in (plan.inputs[i] for i in inputs if feature in is_open):
                    if not columns[i].is_categorical and i not in gaps:
                        gaps[i] = _gaps_between([table.column(i) for table in self.probes.tables])
        return replace(Domain.everything(len(columns)), gaps=gaps)


def _gaps_between(columns: Sequence[Floats]) -> tuple[Floats, Any]:
    """Return the gaps of a domain that holds just these values."""
    values = np.unique(np.concatenate(columns))
    values = values[~np.isnan(values)]
    starts = np.unique(np.concatenate([[-np.inf], values, np.nextafter(values, np.inf)]))
    return starts, np.isin(starts, values)


def _read_features(last: NativeModel, width: int) -> Integers:
    """Return the features that a model reads, and at least one."""
    if is_movable(last):
        used = np.flatnonzero(~np.array(_core.effects.unused_columns(margins_of(last))))
        return used if len(used) else np.zeros(1, np.intp)
    if width > _MAX_UNPRUNED_FEATURES:
        raise TooManyFeaturesError(f"The steps give the model {width:,} columns.")
    return np.arange(width)
