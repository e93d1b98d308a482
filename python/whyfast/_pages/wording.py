"""What a page calls columns, classes and outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from whyfast._base.validation import format_list
from whyfast._models.task import Task
from whyfast._tables import Groups, Table
from whyfast.errors import InputError, InputTypeError


@dataclass(frozen=True)
class Wording:
    """The user's display names, checked against the model and the table."""

    task: Task
    names: Mapping[str, str]
    class_names: Mapping[Any, str]
    quotes: str = "“{}”"

    @classmethod
    def of(
        cls,
        task: Task,
        tables: Sequence[Table],
        groups: Groups | None,
        names: Any,
        class_names: Any,
    ) -> Self:
        """Check the names against the columns of `tables`, the groups and the classes."""
        classes = task.classes
        if not isinstance(names := names or {}, Mapping):
            raise InputTypeError("names must map columns to text, as {'dti': 'Debt ratio'} does.")
        schema = tables[0].schema
        names = {
            schema.names[schema.positions[key]] if key in schema.positions else str(key): text
            for key, text in names.items()
        }
        if class_names is not None and not isinstance(class_names, Mapping):
            if len(class_names) != len(classes):
                raise InputError(
                    f"class_names has {len(class_names)} names, but the model has "
                    f"{len(classes)} classes."
                )
            class_names = dict(zip(classes, class_names, strict=True))
        columns = [name for table in tables for name in table.schema.names]
        columns += [str(name) for name in groups or ()]
        for option, given, known in (
            ("names", names, columns),
            ("class_names", class_names, classes),
        ):
            if unknown := [key for key in given or () if key not in known]:
                choices = f"it takes {format_list(known)}" if known else "the model has no classes"
                raise InputError(f"{option} has {format_list(unknown)}, but {choices}.")
        return cls(task, names, class_names or {})

    def column(self, name: str) -> str:
        return str(self.names.get(name, name))

    def class_name(self, label: Any) -> str:
        return str(self.class_names.get(label, label))

    def quoted_class(self, label: Any) -> str:
        """Name a class within a sentence, where a bare 1 would read as a number."""
        is_text = isinstance(label, str) or label in self.class_names
        return self.quotes.format(self.class_name(label)) if is_text else f"class {label}"

    @property
    def quantity(self) -> str:
        """What the task's outputs are."""
        if not self.task.classes:
            return "prediction"
        return "probability" if self.task.predictor.output == "probability" else "score"

    def output(self, index: int, quantity: str = "") -> str:
        """Name one of the task's outputs, or another quantity of it, such as its actual value."""
        names, quantity = self.task.output_names, quantity or self.quantity
        if self.task.classes:
            return f"{quantity} of {self.quoted_class(names[index])}"
        return f"{quantity} of target {names[index]}" if len(names) > 1 else quantity
