"""The base class of all results, and helpers that format them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any

import numpy as np

from whyfast._base.typing import Frame
from whyfast._results.plain import to_plain
from whyfast._tables import Table
from whyfast.errors import InputError, MissingExtraError

_OUTPUTS_THAT_ARE_SCALES = ("probability", "log-odds", "label")
_CLASS_SCALES = ("probability", "log-odds", "half log-odds", "softmax margin", "margin")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """The base class of results: frozen, with read-only arrays and metadata.

    Attributes:
        method: The algorithm that gave it.
        output: Which of the model's outputs is explained, such as "raw" or "probability".
        scale: What that output is measured in: "identity" (the target's units), "log",
            "probability", "log-odds", "half log-odds", "softmax margin", "margin" (any other
            decision function), "label", "path length", or "unknown" if the model does not say.
        output_names: The class or number of each output; None for a single output without a name.
        seed: The seed of its random choices; None if it made none.
        model_rows: The number of rows that the model predicted; 0 if it was imported natively.
        fallback_reason: Why the model was called rather than read; empty if it was read.
    """

    method: str
    output: str
    scale: str = "unknown"
    output_names: tuple[Any, ...] = (None,)
    seed: int | None = None
    model_rows: int = 0
    fallback_reason: str = ""

    def __init_subclass__(cls, **options: Any) -> None:
        """End the `repr` of every kind of result with the reason why its model was called."""
        super().__init_subclass__(**options)
        if "__repr__" in vars(cls):
            cls.__repr__ = _with_fallback_reason(cls.__repr__)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        """Make the arrays read-only, and copy rows that are still in the user's memory."""
        state = vars(self)
        if self.output in _OUTPUTS_THAT_ARE_SCALES:
            state["scale"] = self.output
        for name, value in state.items():
            if isinstance(value, np.ndarray):
                if value.flags.writeable:
                    state[name] = view = value.view()
                    view.setflags(write=False)
            elif type(value) is Table:
                state[name] = value.owned()

    @property
    def target(self) -> Any:
        """The class or output that is explained, if it is a single one with a name."""
        return self.output_names[0] if len(self.output_names) == 1 else None

    @property
    def output_label(self) -> str:
        """The explained output as text, such as "probability of 'bad'"."""
        name, notes = self.output.replace("_", " "), []
        is_class = self.scale in _CLASS_SCALES or self.output == "probability"
        if self.output == "raw":
            name = self.scale if is_class else "raw output"
            if not is_class and self.scale != "unknown":
                notes.append(f"{self.scale} scale")
        if len(self.output_names) > 1:
            name += f" of each {'class' if is_class else 'target'}"
        elif isinstance(self.target, str):
            name += f" of {self.target!r}"
        elif self.target is not None and is_class:
            # "Probability of 1" would read as a number.
            name += f" of class {self.target}"
        elif self.target is not None:
            notes.insert(0, f"target {self.target}")
        return f"{name} ({', '.join(notes)})" if notes else name

    def labels(self) -> dict[str, Any]:
        """Return the metadata fields, for a result that is derived from this one."""
        return {name: getattr(self, name) for name in _LABELS}

    def to_list(self) -> list[Any]:
        """Return the rows of `to_frame` as dicts, ready for `json.dumps`: missing is None."""
        import narwhals as nw

        rows: list[Any] = to_plain(
            nw.from_native(self.to_frame(), eager_only=True).rows(named=True)
        )
        return rows

    def to_dict(self) -> dict[str, Any]:
        """Return the labels, such as `scale`, and `to_list()` under "rows"."""
        return {**to_plain(self.labels()), "rows": self.to_list()}

    def plot(self, **options: Any) -> Any:
        """Draw the result with the matching function of `whyfast.plot`, and return its axes."""
        # Imported here, because `plot` imports the results.
        from whyfast.plot import draw

        return draw(self, **options)

    def _repr_html_(self) -> str | None:
        """A table or a highlighted text for a notebook; None leaves it to show the `repr`."""
        try:
            from whyfast.plot import notebook_html

            return notebook_html(self)
        except MissingExtraError:
            return None

    @abstractmethod
    def to_frame(self) -> Frame:
        """The result as a table: polars or pyarrow if the rows came as that, otherwise pandas."""


_LABELS = tuple(field.name for field in fields(Result))


def _with_fallback_reason(describe: Callable[[Any], str]) -> Callable[[Any], str]:
    @wraps(describe)
    def with_reason(result: Result) -> str:
        text = describe(result)
        if not result.fallback_reason:
            return text
        # A list of results says it once, rather than for each item.
        note = f"\nThe model was called. {result.fallback_reason}"
        return text.replace(note, "") + note

    return with_reason


def check_same_scale(results: Mapping[Any, Result]) -> None:
    """Refuse to combine named results whose scales differ."""
    first_on: dict[str, Any] = {}
    for name, result in results.items():
        first_on.setdefault(result.scale, name)
    if len(first_on) < 2:
        return
    scales = "; ".join(f"{name!r}: {scale}" for scale, name in first_on.items())
    remedy = 'Explain each with output="prediction", or classifiers with output="probability".'
    if "unknown" in first_on:
        remedy += " If you know an unknown scale, set it: dataclasses.replace(result, scale=...)."
    raise InputError(f"Results on different scales cannot be compared ({scales}). {remedy}")


def format_table(rows: Sequence[Sequence[str]], align: str) -> str:
    """Format rows as an indented table. `align` has a `<` or a `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    template = "  ".join(f"{{:{side}{width}}}" for side, width in zip(align, widths, strict=False))
    return "\n".join(f"  {template.format(*row)}".rstrip() for row in rows)


def format_error(error: float) -> str:
    """Format a standard error, to follow its value."""
    return "± unknown" if np.isnan(error) else f"± {error:.2g}"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
