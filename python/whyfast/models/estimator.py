"""What whyfast needs to know of a model, whichever library it comes from."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from whyfast import _core
from whyfast.errors import UnreadableModelError
from whyfast.tables import Schema
from whyfast.typing import Data

Output = Literal["raw", "probability", "prediction", "label"]
Predictor = Callable[[Data], Any]

OUTPUT_OF_METHOD: dict[str, Output] = {
    "predict": "prediction",
    "predict_proba": "probability",
    "decision_function": "raw",
}


class Structure(Protocol):
    """A model read into the core, as a function of a schema's own columns.

    A binary classifier has one margin, that of its positive class.
    """

    @property
    def kind(self) -> Literal["tree", "linear"]:
        """Which exact methods apply."""

    @property
    def margins(self) -> int:
        """The number of values that add up: the raw output."""

    @property
    def link(self) -> "_core.link.Link | None":
        """From the margins to the probability or the prediction, if that has a native form."""

    @property
    def precision(self) -> float:
        """How far rounding may move the model's own output, as a share of its size."""

    def model(self, head: "_core.link.Head") -> _core.Model:
        """The native model that reports what `head` makes of the margins.

        An affine head is folded into the model, whose own head is then the identity.
        """


class Estimator:
    """A fitted model that follows scikit-learn's conventions. Libraries override what differs."""

    adds_up = False
    """Whether its parts add up in a margin, which is then the default scale of Shapley values."""

    has_link = False
    """Whether it is a regressor whose prediction is not its raw output."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def names(self) -> list[str] | None:
        """The columns that it was fitted on, if they had names."""
        names = getattr(self.model, "feature_names_in_", None)
        return None if names is None else [str(name) for name in names]

    def classes(self) -> list[Any] | None:
        """A classifier's labels: for several targets, a list for each."""
        classes = getattr(self.model, "classes_", None)
        if classes is None:
            return None
        return [each.tolist() if hasattr(each, "tolist") else each for each in classes]

    def is_classifier(self) -> bool:
        """Whether it has classes or probabilities."""
        return self.classes() is not None or self.predictor("probability") is not None

    def predictor(self, output: Output) -> Predictor | None:
        """Its own function for an output, if it has one."""
        methods = {
            "raw": ("decision_function", "predict_proba", "predict"),
            "probability": ("predict_proba",),
            "prediction": ("predict",),
            "label": ("predict",),
        }[output]
        found = (getattr(self.model, method, None) for method in methods)
        return next((method for method in found if method is not None), None)

    def read(self, schema: Schema) -> Structure:
        """Its structure over the schema's columns.

        Raises:
            UnreadableModelError: With the reason, as a sentence.
        """
        raise UnreadableModelError(
            f"The structure of a {type(self.model).__name__} cannot be read."
        )

    def refuse_overrides(self, package: str) -> None:
        """Refuse to read a model that predicts with code from outside its library's `package`."""
        for name in OUTPUT_OF_METHOD:
            method = getattr(self.model, name, None)
            if method is not None and getattr(method, "__module__", "").split(".")[0] != package:
                raise UnreadableModelError(f"{type(self.model).__name__} has a {name} of its own.")


class Function(Estimator):
    """A plain function of a table. Its output is taken to be whatever was asked for."""

    def predictor(self, output: Output) -> Predictor:
        """The function."""
        function: Predictor = self.model
        return function

    def names(self) -> list[str] | None:
        """The columns of the model that it is a method of, if any."""
        return Estimator(getattr(self.model, "__self__", None)).names()

    def classes(self) -> None:
        """A function declares none."""
