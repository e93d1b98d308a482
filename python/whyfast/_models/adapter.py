"""`ModelAdapter`, the interface to a library's models, and `NativeModel`, their imported form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, Literal

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models.column_spec import UNKNOWN, ColumnSpec, spec_from_column
from whyfast._models.offset_predictors import OffsetPredictor, adding_offset, passing_offset
from whyfast._models.overrides import overridden_method
from whyfast._models.pipeline import Domain, StepInput
from whyfast._models.text_input import refuse_vectorizer
from whyfast._tables import Schema, Table
from whyfast.errors import InputError, ModelError, UnreadableModelError

Output = Literal["raw", "probability", "prediction", "label", "path_length"]
Predictor = Callable[[Data], Any]

OUTPUT_OF_METHOD: dict[str, Output] = {
    "predict": "prediction",
    "predict_proba": "probability",
    "decision_function": "raw",
}


class BatchDependenceError(ModelError):
    """A step whose output for a row depends on the other rows. No method can explain it."""


FATAL_ERRORS = (InputError, MemoryError, BatchDependenceError)
"""Import errors that are re-raised. After any other, the model is called as a black box."""


@dataclass(frozen=True)
class OutputLinks:
    """The links from a model's margins to its outputs.

    Attributes:
        links: The link to each output that the core can compute.
        threshold: For a classifier, the value of a single margin above which the second class wins.
            It applies after the link to "label", if there is one.
    """

    links: Mapping[Output, "_core.link.Link"]
    threshold: float | None = None

    @classmethod
    def of(cls, link: "_core.link.Link | None", *, classifies: bool) -> "OutputLinks":
        """For margins that are the raw output, with a link to the probability or the prediction."""
        links: dict[Output, _core.link.Link] = {"raw": _core.link.Link.identity()}
        if link is not None:
            links |= {"probability": link} if classifies else {"prediction": link, "label": link}
        return cls(links, 0.0 if classifies else None)

    @classmethod
    def only(cls, output: Output, threshold: float | None = None) -> "OutputLinks":
        return cls({output: _core.link.Link.identity()}, threshold)

    @classmethod
    def for_regressor(cls, link: "_core.link.Link | None" = None) -> "OutputLinks":
        """For a regressor that has no output but its prediction."""
        outputs: tuple[Output, ...] = ("raw", "prediction", "label")
        return cls(dict.fromkeys(outputs, link or _core.link.Link.identity()))

    def label_head(self, margins: int, output: Output) -> "_core.link.Head | None":
        """Return the head that predicts the class index, if `output` is a classifier's label."""
        if output != "label" or self.threshold is None:
            return None
        link = self.links.get(output, _core.link.Link.identity())
        return _core.link.Head.label(margins, link, self.threshold)


def link_of_loss(loss: Any) -> "_core.link.Link | None":
    """Return the core's equivalent of the inverse link of a scikit-learn loss."""
    links = _core.link.Link
    return {
        "IdentityLink": links.identity(),
        "LogLink": links.exponential(1.0),
        "LogitLink": links.logistic(1.0),
        "HalfLogitLink": links.logistic(2.0),
        "MultinomialLogit": links.softmax(),
    }.get(type(loss.link).__name__)


def link_by_name(name: str) -> "_core.link.Link | None":
    """Return the inverse link of a GLM, by the name that statsmodels or interpret gives it."""
    scale = {"logit": "log-odds", "mlogit": "softmax margin", "softmax": "softmax margin"}
    return links_by_scale().get(scale.get(name, name))


def links_by_scale() -> dict[str, "_core.link.Link"]:
    """Return the link from margins on each scale to the probability or the prediction."""
    links = _core.link.Link
    return {
        "identity": links.identity(),
        "log": links.exponential(1.0),
        "log-odds": links.logistic(1.0),
        "half log-odds": links.logistic(2.0),
        "softmax margin": links.softmax(),
    }


def margin_scale(link: "_core.link.Link | None") -> str:
    """Name the scale of margins that `link` maps to the probability or the prediction."""
    return next((scale for scale, known in links_by_scale().items() if known == link), "margin")


def full_head(margins: int, link: "_core.link.Link") -> "_core.link.Head":
    """Return the head that applies a link and keeps all outputs."""
    return _core.link.Head.outputs(margins, link, list(range(margins)))


@dataclass(frozen=True, kw_only=True)
class NativeModel(ABC):
    """A model imported into the core, as a function of the user's original columns.

    Attributes:
        kind: Which exact algorithms apply. None apply to a model that is only "native".
        margins: The number of values before the link. A binary classifier has one.
        output_links: The links from the margins to the outputs.
        domain: The input values that the original model accepts.
        epsilon: The relative rounding error of one operation of the original model.
    """

    kind: ClassVar[Literal["tree", "linear", "native"]]
    margins: int
    output_links: OutputLinks
    domain: Domain
    epsilon: float

    @abstractmethod
    def to_core(self, head: "_core.link.Head") -> _core.Model:
        """Build the core model that applies `head` to the margins."""

    def summands(self) -> Sequence["NativeModel"]:
        """Return the tree and linear models whose sum this is, if they cannot be merged."""
        return ()

    @property
    def derived_inputs(self) -> set[tuple[int, ...]]:
        """The columns of each step's output that it reads and that has several, or none known."""
        return set()

    @property
    def has_derived(self) -> bool:
        return bool(self.derived_inputs)

    @property
    def calls_steps(self) -> bool:
        """Whether it calls some of the user's steps, which a refit in place would change."""
        return False

    def holds_for(self, table: Table) -> bool:
        """Whether what was found by trying a step on other rows holds for these too."""
        return True

    def tolerance(self, rows: Floats, expected: Floats, output: Output, *, is_linked: bool) -> Any:
        """Bound the rounding error of the original model's predictions for some rows.

        Errors propagate through layers and steps, so the relative tolerance is eps^(2/3).
        """
        return self.epsilon ** (2 / 3) * max(np.abs(expected).max(), output == "probability")


@dataclass(frozen=True, kw_only=True)
class AdditiveModel(NativeModel):
    """A sum of trees or of linear terms. An affine head is folded in, so it stays additive."""

    @abstractmethod
    def rounding(self, rows: Floats) -> float:
        """Bound the rounding error of the original model's margins for these rows."""

    def tolerance(self, rows: Floats, expected: Floats, output: Output, *, is_linked: bool) -> Any:
        if is_linked:
            # No link is much steeper than its value is large, and each rounds once more.
            return 2 * (self.rounding(rows) + 2 * self.epsilon) * np.maximum(np.abs(expected), 1)
        return self.rounding(rows) + self.epsilon * (output == "probability")


class ModelAdapter:
    """The interface to a fitted scikit-learn-style model. Subclasses override what differs."""

    is_additive = False
    """Whether the model is additive in a margin, which is then what SHAP values explain."""

    additive_output: Output = "raw"
    """The output on which a model that is not a classifier is additive."""

    deciding_output: Output = "raw"
    """The output that decides a classifier's label."""

    package = "sklearn"
    """The model is imported only if it predicts with this package's code."""

    infers_output_type = False
    """Whether its output type is inferred from its first call, which needs a fair sample."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __init_subclass__(cls) -> None:
        """Make these methods fall back to the base class if a library's internals change."""
        for name in ("names", "column_specs", "classes", "output_of", "fast_predictor"):
            if name in vars(cls):
                setattr(cls, name, _with_fallback(vars(cls)[name], getattr(ModelAdapter, name)))

    @property
    def has_link(self) -> bool:
        """Whether it is a regressor whose prediction is not its raw output."""
        return False

    @property
    def title(self) -> str:
        return type(self.model).__name__

    def scale(self, output: Output) -> str:
        """Name the scale of an output, as in `Result.scale`."""
        if output not in ("raw", "prediction"):
            return output.replace("_", " ")
        if output == "raw" and (scale := self.raw_scale()) is not None:
            return scale
        return self.prediction_scale()

    def raw_scale(self) -> str | None:
        """Name the scale of the raw output; None if the raw output is the prediction."""
        if hasattr(self.model, "decision_function"):
            return "margin"
        return "label" if self.is_classifier() else None

    def prediction_scale(self) -> str:
        """Name the scale of `predict`. It is "unknown" outside the known libraries."""
        is_known = type(self) is not ModelAdapter or hasattr(self.model, "get_params")
        return "identity" if is_known else "unknown"

    def names(self) -> list[str] | None:
        """Return the training feature names, if any. Raise for a model that takes text."""
        refuse_vectorizer(self.model)
        names = getattr(self.model, "feature_names_in_", None)
        return None if names is None else [str(name) for name in names]

    def column_specs(self) -> list[ColumnSpec] | None:
        """Return what the model expects of each input column; None if their number is unknown."""
        if isinstance(schema := getattr(self.model, "schema_", None), Schema):
            return [spec_from_column(column) for column in schema.columns]
        return [UNKNOWN] * getattr(self.model, "n_features_in_", 0) or None

    def classes(self) -> list[Any] | None:
        """Return a classifier's classes: for several targets, a list for each."""
        classes = getattr(self.model, "classes_", None)
        if classes is None:
            return None
        return [each.tolist() if hasattr(each, "tolist") else each for each in classes]

    def is_classifier(self) -> bool:
        return self.classes() is not None or self.predictor("probability") is not None

    def output_of(self, method: str) -> Output | None:
        """Return the output of a method such as "predict"; None for a classifier's labels."""
        return None if method == "predict" and self.is_classifier() else OUTPUT_OF_METHOD[method]

    def predictor(self, output: Output) -> Predictor | None:
        """Return the model's own function for an output, if it has one."""
        methods = {
            "raw": ("decision_function", "predict_proba", "predict"),
            "probability": ("predict_proba",),
            "prediction": ("predict",),
            "label": ("predict",),
            "path_length": (),
        }[output]
        found = (getattr(self.model, method, None) for method in methods)
        return next((method for method in found if method is not None), None)

    def n_offsets(self) -> int | None:
        """Return the number of offsets for a row, one for each margin; None if it is unknown."""
        return None

    def offset_predictor(self, output: Output) -> OffsetPredictor:
        """Return the model's own function for an output at given offsets. Raise if it has none."""
        predict, predict_margins = self.predictor(output), self.predictor("raw")
        assert predict is not None
        if (passing := passing_offset(predict)) is not None:
            return passing
        if self.is_additive and self.has_link and predict_margins and self.scale("raw") == "log":
            # Such a model is fitted on rates, so an exposure multiplies its prediction.
            links = _core.link.Link
            return adding_offset(
                predict_margins, links.identity() if output == "raw" else links.exponential(1.0)
            )
        raise InputError(
            f"{getattr(self.model, '__name__', self.title)} cannot take an offset. XGBoost, "
            "LightGBM, CatBoost and GLMs with a log link can, and so can a function or a predict "
            "method with an argument named offset: lambda X, offset: model.predict(X) + offset."
        )

    def replaced_intercepts(self) -> Floats | float:
        """Return the part of the margins that an offset replaces, rather than adds to."""
        return 0.0

    def fast_predictor(self, output: Output) -> Predictor | None:
        """Return a function with the same predictions and less overhead on few rows, if any."""
        return None

    def default_label_predictor(self) -> Predictor | None:
        """Return the function for labels that are a method's default, not the user's request."""
        return self.predictor("label")

    def input_schema(self, schema: Schema) -> Schema:
        """Return the schema of the tables that are passed to the model."""
        return schema

    def on_one_thread(self) -> AbstractContextManager[Any]:
        """Limit the library to one thread while the model is imported and verified.

        That work is brief, and woken threads would busy-wait on CPUs that the core needs next.
        """
        return nullcontext()

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        """Import the model for an output. `X` describes the table that the model receives.

        Raises:
            UnreadableModelError: With the reason, as a sentence.
        """
        raise UnreadableModelError(
            f"The structure of a {type(self.model).__name__} cannot be read."
        )

    def output_links_with(self, link: "_core.link.Link | None") -> OutputLinks:
        """Return the output links of a model whose margins are its raw output."""
        classifies = self.is_classifier()
        # An outlier detector predicts the sign of its margin.
        is_detector = not classifies and hasattr(self.model, "decision_function")
        return (
            OutputLinks.only("raw") if is_detector else OutputLinks.of(link, classifies=classifies)
        )

    def find_override(self) -> str | None:
        return overridden_method(self.model, self.package)


def _with_fallback(method: Callable[..., Any], fallback: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except FATAL_ERRORS:
            raise
        except Exception:
            return fallback(*arguments)

    return wrapper


class ImportFailure(UnreadableModelError):
    """An import that should have worked, as opposed to a model that is known not to be read."""


def as_unreadable(model: Any, error: Exception) -> UnreadableModelError:
    """Give any error of an import as the reason why the model is called."""
    if isinstance(error, UnreadableModelError):
        return error
    name = type(model).__name__
    return ImportFailure(f"Reading the {name} failed ({type(error).__name__}: {error}).")


class BlackBoxAdapter(ModelAdapter):
    """A model from a known library that can only be called as a black box, for a `reason`."""

    def __init__(self, model: Any, reason: UnreadableModelError) -> None:
        super().__init__(model)
        self.reason = reason

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        raise self.reason


class UnknownLinkAdapter(BlackBoxAdapter):
    """A model whose objective could not be determined, so its prediction may have a link."""

    additive_output = "prediction"

    @property
    def has_link(self) -> bool:
        return not self.is_classifier()

    def predictor(self, output: Output) -> Predictor | None:
        if output == "raw" and self.has_link:
            raise UnreadableModelError(f'{self.reason} Use output="prediction".')
        return super().predictor(output)


class FunctionAdapter(ModelAdapter):
    """A plain function of a table. Its output is assumed to be the one requested."""

    def predictor(self, output: Output) -> Predictor:
        function: Predictor = self.model
        return function

    def names(self) -> list[str] | None:
        """Return the feature names of the model that the function is a method of, if any."""
        return ModelAdapter(getattr(self.model, "__self__", None)).names()

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        raise UnreadableModelError(
            "A function cannot be read. If it only wraps a model, pass the model itself, or a "
            "list of models for their mean."
        )

    def classes(self) -> None:
        """A function declares no classes."""

    def prediction_scale(self) -> str:
        return "unknown"

    def raw_scale(self) -> None:
        """A function has only one output."""
