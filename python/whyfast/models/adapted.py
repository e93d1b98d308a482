"""A model made ready for the core: read natively if that reproduces it, and otherwise called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from whyfast import _core
from whyfast.errors import InputError, UnreadableModelError
from whyfast.models.callback import Callback, LabelCallback
from whyfast.models.estimator import Estimator, Function, Output
from whyfast.models.outputs import Choice, choose_scale
from whyfast.models.recognition import recognise
from whyfast.tables import Schema, Table
from whyfast.typing import Floats

_CHECKED_ROWS = 128
"""The rows of each table on which a native model must reproduce the original."""

# Arrays are fastest in batches that stay in the cache; frames cost milliseconds for each call.
_ARRAY_BATCH_ROWS, _FRAME_BATCH_ROWS = 2**13, 2**15


@dataclass(frozen=True)
class Model:
    """A model as a function from rows of one schema to an (n, k) block.

    Attributes:
        core: What the core's methods take.
        original: The same function through the user's own model.
        output: The scale.
        output_names: The class or number of each output; None for a lone output without a name.
        classes: What the numbers of the `label` output stand for. Empty if they are amounts.
        kind: How `core` predicts.
        additive: Whether the output is the sum of the trees or of the linear terms.
        unread: Why the model is called rather than read, as a sentence.
        precision: The share by which `core` may differ from `original` through rounding.
    """

    core: _core.Model
    original: _core.Model
    output: Output
    output_names: tuple[Any, ...]
    classes: list[Any] = field(default_factory=list)
    kind: Literal["tree", "linear", "callback"] = "callback"
    additive: bool = False
    unread: str = ""
    precision: float = 0.0

    def reproduces(self, table: Table) -> bool:
        """Whether `core` gives the original's outputs on a bounded sample of the rows."""
        if self.kind == "callback" or not len(table):
            return True
        rows = _sample([table], _CHECKED_ROWS)
        return _matches(self, rows, self.original.predict(rows, _core.Job(1)))


def adapt(
    model: Any,
    tables: Sequence[Table],
    job: _core.Job,
    *,
    output: str | None = None,
    target: Any = None,
    additive: bool = False,
) -> Model:
    """Make a model ready for rows under the schema of `tables[0]`.

    Args:
        model: A fitted estimator, a Pipeline, a booster, a bound method of one, or a function.
        tables: The user's tables under that schema, on a sample of which the model is tried.
        job: Counts the rows on which a callback is tried.
        output: "raw", "probability", "prediction" (a regressor's, after its link) or "label" (the
            number of the predicted class; a regressor's prediction). By default, the probability
            or the prediction.
        target: The class or output to keep. By default, all of them.
        additive: Default instead to the scale on which the model adds up.
    """
    estimator, bound = recognise(model)
    scale = choose_scale(estimator, bound if output is None else output, additive)
    schema = tables[0].schema
    try:
        structure, unread = estimator.read(schema), ""
    except UnreadableModelError as reason:
        structure, unread = None, str(reason)
    callback = _callback(estimator, scale, schema)
    rows = _sample(tables, _CHECKED_ROWS if structure else 1)
    answers = callback(rows.copy())
    is_binary = isinstance(estimator, Function) and scale == "probability" and answers.shape[1] == 1
    choice = Choice.of(
        answers.shape[1], [0, 1] if is_binary else estimator.classes(), scale, target
    )
    called = _core_callback(lambda batch: choice.pick(callback(batch)), schema, choice)
    classes = callback.classes if isinstance(callback, LabelCallback) else []
    adapted = Model(called, called, scale, choice.names, classes, unread=unread)
    if structure is not None:
        if (head := choice.head(structure, scale)) is not None:
            native = replace(
                adapted,
                core=structure.model(head),
                kind=structure.kind,
                additive=head.is_affine,
                precision=structure.precision,
            )
            if _matches(native, rows, choice.pick(answers)):
                return native
        name = type(estimator.model).__name__
        adapted = replace(
            adapted, unread=f"What was read of {name} does not give its {scale} output."
        )
    job.count_model_rows(len(rows))
    return adapted


def _matches(native: Model, rows: Floats, expected: Floats) -> bool:
    found = native.core.predict(rows, _core.Job(1))
    if native.output == "label":
        return bool((found == expected).all())
    size = 1.0 if native.output == "probability" else np.abs(expected).max()
    return bool((np.abs(found - expected) <= native.precision * size).all())


def _callback(estimator: Estimator, scale: Output, schema: Schema) -> Callback:
    predictor, classes = estimator.predictor(scale), estimator.classes()
    assert predictor is not None
    if scale != "label":
        return Callback(predictor, schema, probabilities=scale == "probability")
    if classes and isinstance(classes[0], list):
        raise InputError("The model predicts several labels for a row. Pass a function for one.")
    return LabelCallback(predictor, schema, classes)


def _core_callback(
    function: Callable[[Floats], Floats], schema: Schema, choice: Choice
) -> _core.Model:
    is_frame = schema.container.is_frame
    return _core.Model.callback(
        function,
        inputs=len(schema.columns),
        outputs=len(choice.columns),
        batch_rows=_FRAME_BATCH_ROWS if is_frame else _ARRAY_BATCH_ROWS,
        by_column=is_frame,
    )


def _sample(tables: Sequence[Table], count: int) -> Floats:
    """Up to `count` rows of each table, evenly spread; two or more, so that shapes are plain."""
    count = max(min(count, 2**20 // tables[0].width), 1)
    spread = [np.linspace(0, len(t) - 1, min(count, len(t))).astype(np.intp) for t in tables]
    rows = np.concatenate([table.matrix(at) for table, at in zip(tables, spread, strict=True)])
    if not len(rows):
        blank = [
            np.nan if c.kind == "category" and not c.levels else 0.0
            for c in tables[0].schema.columns
        ]
        rows = np.array([blank])
    return rows if len(rows) > 1 else np.repeat(rows, 2, axis=0)
