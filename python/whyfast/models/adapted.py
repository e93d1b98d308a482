"""A model made ready for the core: read natively if that reproduces it, and otherwise called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from whyfast import _core
from whyfast.errors import InputError, UnreadableModelError
from whyfast.models.callback import Callback, LabelCallback, without_names
from whyfast.models.circuit import Feed
from whyfast.models.estimator import Estimator, Function, Output, Predictor, Structure
from whyfast.models.outputs import Choice, choose_scale
from whyfast.models.recognition import recognise
from whyfast.models.trees.files import SavedModel
from whyfast.models.trial import CHECKED_ROWS, sample, stray
from whyfast.tables import Schema, Table
from whyfast.typing import Floats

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
        kind: How `core` predicts. "native" is for all that is read but neither trees nor linear.
        additive: Whether the output is the sum of the trees or of the linear terms.
        unread: Why the model is called rather than read, as a sentence.
        structure: What `core` was made from, if the model was read.
        summands: Where the output is a sum of both trees and linear terms, the model of each.
        function: What `original` calls, if it calls anything.
    """

    core: _core.Model
    original: _core.Model
    output: Output
    output_names: tuple[Any, ...]
    classes: list[Any] = field(default_factory=list)
    kind: Literal["tree", "linear", "native", "callback"] = "callback"
    additive: bool = False
    unread: str = ""
    structure: Structure | None = None
    summands: tuple[_core.Model, ...] = ()
    function: Callable[[Any], Floats] | None = None

    def admits(self, table: Table) -> bool:
        """Whether `core` stands for the original on all values of a table. Cheap for few rows.

        The original is called on a row that it is expected to refuse, so that its error is raised.
        """
        if self.structure is None or (row := stray(self.structure, [table], _core.Job(1))) is None:
            return True
        self.original.predict(np.repeat(row, 2, axis=0), _core.Job(1))
        return False

    def reproduces(self, table: Table) -> bool:
        """Whether `core` gives the original's outputs on a bounded sample of the rows."""
        if self.kind == "callback" or not len(table):
            return True
        rows = sample([table], CHECKED_ROWS)
        job = _core.Job(1)
        return self.admits(table) and _matches(self, rows, self.original.predict(rows, job), job)


def adapt(
    model: Any,
    tables: Sequence[Table],
    job: _core.Job,
    *,
    output: str | None = None,
    target: Any = None,
    additive: bool = False,
    presumed: bool = False,
    read: bool = True,
    batch_rows: int | None = None,
) -> Model:
    """Make a model ready for rows under the schema of `tables[0]`.

    Args:
        model: A fitted estimator, a Pipeline, a booster, a bound method of one, the path of a
            saved booster, a PyTorch module, or a function.
        tables: The user's tables under that schema, on a sample of which the model is tried.
        job: Counts the rows on which a callback is tried.
        output: "raw", "probability", "prediction" (a regressor's, after its link) or "label" (the
            number of the predicted class; a regressor's prediction). By default, the probability
            or the prediction. An isolation forest also has "path_length".
        target: The class or output to keep. By default, all of them.
        additive: Default instead to the scale on which the model adds up.
        presumed: Whether `output="label"` is the method's default rather than the user's wish. A
            module's lone output then gives classes only if it is a sigmoid.
        read: Whether to read its structure. False is for a caller that only needs `original`.
        batch_rows: The most rows in a call. By default, what suits the kind of table.
    """
    estimator, bound = recognise(model)
    with estimator.on_one_thread():
        scale = choose_scale(estimator, bound if output is None else output, additive)
        if isinstance(estimator, SavedModel):
            return _from_file(estimator, tables, job, scale, target)
        structure, unread = _read(estimator, scale, tables[0].schema, job) if read else (None, "")
        learns = estimator.learns_from_rows and scale != "raw"
        rows = sample(tables, CHECKED_ROWS if structure or learns else 1)
        if structure is not None and (row := stray(structure, tables, job)) is not None:
            # The model should raise its own error on this row. If it does not, it was misread.
            unread = f"It is unclear what the model makes of ({tables[0].schema.describe(row[0])})."
            structure, rows = None, np.repeat(row, 2, axis=0)
        schema = estimator.receiving(tables[0].schema)
        callback = _callback(estimator, scale, schema, presumed=presumed)
        if structure is not None and not any(map(len, tables)):
            rows, answers = rows[:0], np.empty((0, _count(structure, scale)))
        elif structure is not None and (quick := estimator.quick_predictor(scale)) is not None:
            answers = _calling(quick, estimator, scale, schema)(rows.copy())
        else:
            answers = callback(rows.copy())
    is_binary = isinstance(estimator, Function) and scale == "probability" and answers.shape[1] == 1
    choice = Choice.of(
        answers.shape[1], [0, 1] if is_binary else estimator.classes(), scale, target
    )

    def function(batch: Any) -> Floats:
        return choice.pick(callback(batch))

    called = _core_callback(function, schema, choice, batch_rows)
    classes = callback.classes if isinstance(callback, LabelCallback) else []
    adapted = Model(called, called, scale, choice.names, classes, unread=unread, function=function)
    if structure is not None:
        native = _native(adapted, structure, choice)
        if native is not None and _matches(native, rows, choice.pick(answers), job):
            return native
        unread = (
            f"What was read of {type(estimator.model).__name__} does not give its {scale} output."
        )
    job.count_model_rows(len(rows))
    return replace(adapted, unread=unread)


def _read(
    estimator: Estimator, scale: Output, schema: Schema, job: _core.Job
) -> tuple[Structure | None, str]:
    try:
        return estimator.structure(Feed.of(schema, job), scale), ""
    except UnreadableModelError as reason:
        return None, str(reason)


def _count(structure: Structure, scale: Output) -> int:
    """The number of outputs on a scale."""
    return 1 if scale == "label" and structure.scales.cut is not None else structure.margins


def _native(called: Model, structure: Structure, choice: Choice) -> Model | None:
    if (head := choice.head(structure, called.output)) is None:
        return None
    # The constant of a complement belongs to the sum, so only the first summand gets it.
    heads = (
        head,
        replace(choice, complement_of=choice.complement_of and 0.0).head(structure, called.output),
    )
    summands = structure.summands() if head.is_affine else ()
    return replace(
        called,
        core=structure.model(head),
        kind=structure.kind,
        additive=head.is_affine and structure.kind != "native",
        structure=structure,
        summands=tuple(part.model(own) for part, own in zip(summands, heads, strict=False) if own),
    )


def _from_file(
    saved: SavedModel, tables: Sequence[Table], job: _core.Job, scale: Output, target: Any
) -> Model:
    """A file has no code to call or to check against, so its native form is also the original."""
    schema = tables[0].schema
    structure = saved.read(Feed.of(schema, job))
    if (row := stray(structure, tables, job)) is not None:
        column = schema.columns[at := structure.domain.refused_column(row[0])]
        raise InputError(
            f"The model's library refuses {column.name}={column.text(row[0, at])} in the row "
            f"({schema.describe(row[0])}). It takes no infinity, no text among numbers, and in "
            "some models no category that is missing or unknown."
        )
    labels = _labels(saved) if scale == "label" else []
    choice = Choice.of(_count(structure, scale), saved.classes(), scale, target)
    if (head := choice.head(structure, scale)) is None:
        raise UnreadableModelError(f'The file has no {scale} output. Use output="raw".')
    core = structure.model(head)
    return Model(core, core, scale, choice.names, labels, "tree", head.is_affine, "", structure)


def _matches(native: Model, rows: Floats, expected: Floats, job: _core.Job) -> bool:
    assert native.structure is not None
    if not len(rows):
        return True
    found = native.core.predict(rows, job)
    if native.output == "label" and native.structure.scales.cut is not None:
        return bool((found == expected).all())
    is_linked = not native.additive
    allowed = native.structure.tolerance(rows, expected, native.output, is_linked=is_linked)
    return found.shape == expected.shape and bool((np.abs(found - expected) <= allowed).all())


def _callback(estimator: Estimator, scale: Output, schema: Schema, *, presumed: bool) -> Callback:
    presumed = presumed and scale == "label"
    predictor = estimator.presumed_labeller() if presumed else estimator.predictor(scale)
    assert predictor is not None
    return _calling(predictor, estimator, scale, schema)


def _calling(predictor: Predictor, estimator: Estimator, scale: Output, schema: Schema) -> Callback:
    if not schema.container.is_frame and schema.named:
        predictor = without_names(predictor)
    if scale != "label":
        return Callback(predictor, schema, probabilities=scale == "probability")
    return LabelCallback(predictor, schema, _labels(estimator))


def _labels(estimator: Estimator) -> list[Any]:
    classes = estimator.classes() or []
    if classes and isinstance(classes[0], list):
        raise InputError("The model predicts several labels for a row. Pass a function for one.")
    return classes


def _core_callback(
    function: Callable[[Floats], Floats], schema: Schema, choice: Choice, batch_rows: int | None
) -> _core.Model:
    is_frame = schema.container.is_frame
    return _core.Model.callback(
        function,
        inputs=len(schema.columns),
        outputs=len(choice.columns),
        batch_rows=batch_rows or (_FRAME_BATCH_ROWS if is_frame else _ARRAY_BATCH_ROWS),
        by_column=is_frame,
    )
