"""Compare two tables under one model or two, and label the result.

With two models, the gap is split as the Shapley value of two players: the data's part is the mean
of both models' gaps, and the model's part is their mean difference on both tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._base.validation import format_list
from whyfast._methods.moments import Moments
from whyfast._methods.row_sample import effective_rows, model_metadata, squeeze_outputs
from whyfast._methods.shapley.loss import Loss
from whyfast._methods.shift.decisions import changed_rows
from whyfast._methods.shift.distributions import Distribution, Histograms
from whyfast._methods.shift.game import Effort, Estimate, Game, Outputs
from whyfast._methods.shift.result import Shift
from whyfast._methods.shift.sides import OPTIONS, Given, Side, read_sides
from whyfast._methods.shift.standard_errors import standard_errors
from whyfast._models import PreparedModel, adapt, get_classes
from whyfast._models.common_output import common_output
from whyfast._tables import Groups, Schema, column_to_feature, group_features
from whyfast.errors import InputError

_CLASS_SCALES = ("probability", "unknown", "log-odds", "half log-odds", "softmax margin", "margin")


@dataclass(frozen=True)
class Comparison:
    """The model, then the reference model if there is one, and the options of `shift`."""

    models: Sequence[Any]
    groups: Groups | None = None
    output: str | None = None
    target: Any = None
    threshold: float | None = None

    def run(
        self,
        tables: Sequence[Given],
        effort: Effort,
        job: _core.Job,
        *,
        with_decisions: bool = True,
    ) -> Shift:
        """Compare X with the reference, or two models on X alone. A model is a unit of progress."""
        by_role = list(zip(tables, OPTIONS, strict=False))
        inputs = [[x.for_model(model, role) for x, role in by_role] for model in self.models]
        readings = [read_sides(x, *given) for x, given in zip(self.models, inputs, strict=True)]
        schema, positions = _all_columns([sides[0].table.schema for sides in readings])
        features = group_features(schema, self.groups)
        adapted, loss = self._adapt(readings, job)
        has_offsets = readings[0][0].table.offset is not None
        others = ["offset"] * has_offsets + ["outcomes"] * (loss is not None)

        feature_of, estimates = np.array(column_to_feature(features)), []
        count = len(features) + len(others)
        for model, sides, columns in zip(adapted, readings, positions, strict=True):
            if loss is not None:
                each = zip(sides, inputs[0], ("y", "reference_y"), strict=False)
                sides = [side.with_truths(loss, given.y, option) for side, given, option in each]
            sides = [side.without_zero_weights() for side in sides]
            entries = np.append(feature_of[columns], len(features) + _other_players(sides[0]))
            estimates.append(_estimate(model, loss, sides, entries, count, effort, job))
        values = np.mean([each.values for each in estimates], axis=0)
        # Two models' errors are strongly correlated, and their mean is a bound in any case.
        errors = np.mean([each.errors for each in estimates], axis=0)
        parts = {name: (values[i], errors[i]) for i, name in enumerate(others, len(features))}

        new, old = estimates[0].outputs, estimates[-1].outputs
        totals = effort.totals or [effective_rows(side.weights) for side in readings[0]]
        changed = None
        if len(self.models) > 1:
            parts["model"] = _model_part(new, old, totals, job)
            may_decide = self.threshold is not None or adapted[0].scale in _CLASS_SCALES
            if with_decisions and may_decide:
                firsts = [sides[0] for sides in readings]
                changed = changed_rows(self.models, firsts, self.threshold, self.target, job)
        distributions: list[list[Distribution]] = [[] for _ in features]
        if effort.with_errors:
            by_name = _distributions(readings, job)
            distributions = [[by_name[schema.names[j]] for j in columns] for _, columns in features]
        labels = model_metadata(adapted[0], job) | _method_labels(estimates, effort)
        if loss is not None:
            labels |= {"output": "loss", "scale": loss.name, "output_names": (None,)}
        return Shift(
            feature_names=[feature.name for feature in features],
            values=squeeze_outputs(values[: len(features)]),
            standard_errors=squeeze_outputs(errors[: len(features)]),
            other_parts={name: squeeze_outputs(part[0]) for name, part in parts.items()},
            other_errors={name: squeeze_outputs(part[1]) for name, part in parts.items()},
            mean=squeeze_outputs(new[0].mean),
            reference_mean=squeeze_outputs(old[-1].mean),
            gap_error=squeeze_outputs(
                parts["model"][1] if len(tables) == 1 else _gap_error(new[0], old[1], totals, job)
            ),
            distributions=distributions,
            changed=changed,
            rows=len(readings[0][0]),
            reference_rows=len(readings[0][-1]),
            container=readings[0][0].table.origin,
            **labels,
        )

    def _adapt(
        self, readings: Sequence[Sequence[Side]], job: _core.Job
    ) -> tuple[list[PreparedModel], Loss | None]:
        """Prepare each model for one output, or for what their one loss takes."""
        is_loss, schema = self.output == "loss", readings[0][0].table.schema
        output = None if is_loss else common_output(self.models, schema, self.output)
        adapted = [
            adapt(
                model,
                [side.table for side in sides],
                job,
                output=output,
                target=self.target,
                additive=not is_loss,
            )
            for model, sides in zip(self.models, readings, strict=True)
        ]
        self._check_comparable(adapted)
        return adapted, Loss.of(self.models[0], adapted[0]) if is_loss else None

    def _check_comparable(self, adapted: Sequence[PreparedModel]) -> None:
        new, old = adapted[0], adapted[-1]
        classes = [get_classes(self.models[i]) for i in (0, -1)]
        if len(new.output_names) != len(old.output_names) or (
            all(classes) and classes[0] != classes[1]
        ):
            raise InputError(
                f"model has the outputs {format_list(classes[0] or new.output_names)}, but "
                f"reference_model has {format_list(classes[1] or old.output_names)}. They must "
                "predict the same classes or targets."
            )
        is_function = any(each.kind == "callback" and each.output == "raw" for each in adapted)
        if new.scale != old.scale and not (is_function and self.output != "raw"):
            raise InputError(
                f"The models' outputs are on different scales ({new.scale} and {old.scale}). Pass "
                'two classifiers or two regressors, and output="prediction".'
            )


def _all_columns(schemas: Sequence[Schema]) -> tuple[Schema, list[list[int]]]:
    """Return a schema of every model's columns, and the positions of each model's in it."""
    first, last = schemas[0], schemas[-1]
    if not first.backend.is_frame:
        return first, [list(range(len(first.columns)))] * len(schemas)
    added = [j for j, name in enumerate(last.names) if name not in first.positions]
    schema = replace(
        first,
        columns=first.columns + tuple(last.columns[j] for j in added),
        labels=first.labels + tuple(last.labels[j] for j in added),
    )
    return schema, [[schema.positions[name] for name in each.names] for each in schemas]


def _other_players(side: Side) -> Integers:
    """Number the columns after the features: first all offsets, then all true values."""
    widths = [side.table.n_offsets, 0 if side.truths is None else side.truths.shape[1]]
    return np.repeat([0, int(widths[0] > 0)], widths)


def _estimate(
    model: PreparedModel,
    loss: Loss | None,
    sides: Sequence[Side],
    entries: Integers,
    count: int,
    effort: Effort,
    job: _core.Job,
) -> Estimate:
    """Estimate all `count` entries, given each column's. Those that the model lacks are 0."""
    present, players = np.unique(entries, return_inverse=True)
    game = Game(model, loss, players.tolist())
    if len(sides) == 1:
        outputs = game.outputs(sides[0], job)
        job.advance(1)
        zeros = np.zeros((count, len(outputs.mean)))
        return Estimate(zeros, zeros, [outputs], "exact")
    found = game.estimate(sides, effort, job)
    values, errors = np.zeros((2, count, found.values.shape[1]))
    values[present], errors[present] = found.values, found.errors
    return found._replace(values=values, errors=errors)


def _gap_error(new: Outputs, old: Outputs, totals: Sequence[float], job: _core.Job) -> Floats:
    sides = [Moments.of(new.rows, new.weights, job), Moments.of(-old.rows, old.weights, job)]
    return standard_errors(sides, totals)


def _model_part(
    new: Sequence[Outputs], old: Sequence[Outputs], totals: Sequence[float], job: _core.Job
) -> tuple[Floats, Floats]:
    """Return the models' mean difference on both tables, and its error."""
    pairs = list(zip(new, old, strict=True))
    sides = [Moments.of((a.rows - b.rows) / len(pairs), a.weights, job) for a, b in pairs]
    return np.mean([a.mean - b.mean for a, b in pairs], axis=0), standard_errors(sides, totals)


def _distributions(readings: Sequence[Sequence[Side]], job: _core.Job) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for sides in readings:
        if not found.keys() >= set(sides[0].table.schema.names):
            histograms = Histograms([side.table for side in sides])
            for number, side in enumerate((sides[0], sides[-1])):
                histograms.add(number, side.table, side.weights, job)
            found = histograms.distributions() | found
    return found


def _method_labels(estimates: Sequence[Estimate], effort: Effort) -> dict[str, Any]:
    methods = list(dict.fromkeys(each.method for each in estimates))
    method = "sampled" if "sampled" in methods else methods[0] if len(methods) == 1 else "exact"
    return {"method": method, "seed": effort.seed}
