"""The result of `generation`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from whyfast._base.typing import Booleans, Floats, Frame, Integers
from whyfast._base.validation import format_list
from whyfast._maskers import TextMasker
from whyfast._results.result import Result, format_count, format_table
from whyfast._tables.arrays import DenseBackend
from whyfast.errors import InputError

_MAX_LINES, _SOURCES_PER_LINE, _NAME_WIDTH = 20, 3, 28


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Generation(Result):
    """What each of s parts of a prompt contributed to each of g parts of its answer.

    Index it like its `values`, by position or by text: `result[:, "Paris"]`. Both axes remain.

    Attributes:
        values: The contributions, (s, g).
        standard_errors: Their errors, (s, g); 0 if exact, NaN if unknown.
        sources: The parts of the prompt.
        generated: The parts of the answer.
        predictions: Each one's log-probability after all that precedes it, (g,). With a contrast,
            less that of the contrast.
        base_values: The same with all sources hidden, (g,); NaN if the values do not add up.
        converged: Whether the errors of each one's values are within the tolerance, (g,).
        prompt: The prompt's `text`, with the `spans` of the sources.
        continuation: The whole answer.
        contrast: The text that it is compared with, if any.
    """

    values: Floats
    standard_errors: Floats
    sources: tuple[str, ...]
    generated: tuple[str, ...]
    predictions: Floats
    base_values: Floats
    converged: Booleans
    prompt: TextMasker
    continuation: str
    contrast: str | None = None

    @property
    def totals(self) -> Floats:
        """What each source contributed to all of `generated`, (s,)."""
        return np.asarray(self.values.sum(axis=1))

    @property
    def output_label(self) -> str:
        """The explained output in words."""
        name = "log-probability" if self.output == "log_probability" else "centred logit"
        answer = self.generated[0] if len(self.generated) == 1 else None
        label = f"{name} of {'the answer' if answer is None else _quote(answer)}"
        return label if self.contrast is None else f"{label} rather than {_quote(self.contrast)}"

    def highlights(self) -> list[tuple[str, float | None]]:
        """Split the whole prompt into (piece, total) pairs, with None between sources."""
        totals = self.totals.tolist()
        return [(text, None if j is None else totals[j]) for text, j in self.prompt.pieces()]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, key: Any) -> Self:
        """Select sources, which keep the prompt's order, and parts of the answer."""
        first, second = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = np.unique(_select(self.sources, first)), _select(self.generated, second)
        spans = tuple(self.prompt.spans[i] for i in rows)
        return replace(
            self,
            values=self.values[np.ix_(rows, columns)],
            standard_errors=self.standard_errors[np.ix_(rows, columns)],
            sources=tuple(self.sources[i] for i in rows),
            generated=tuple(self.generated[j] for j in columns),
            predictions=self.predictions[columns],
            base_values=self.base_values[columns],
            converged=self.converged[columns],
            prompt=replace(self.prompt, spans=spans, owners=tuple(range(len(rows)))),
        )

    def to_frame(self) -> Frame:
        """Return a row for each source and part of the answer."""
        rows, columns = np.indices(self.values.shape).reshape(2, -1)
        return DenseBackend().frame(
            {
                "source_position": rows,
                "source": np.array(self.sources, object)[rows],
                "generated_position": columns,
                "generated": np.array(self.generated, object)[columns],
                "value": self.values.ravel(),
                "standard_error": self.standard_errors.ravel(),
            }
        )

    def __repr__(self) -> str:
        title = (
            f"Generation: {format_count(len(self), 'source')} × {len(self.generated):,} generated, "
            f"{self.output_label}, method {self.method!r}"
        )
        lines = [("generated", "score", "strongest sources")]
        for name, score, values in zip(
            self.generated[:_MAX_LINES], self.predictions, self.values.T, strict=False
        ):
            strongest = np.argsort(-np.abs(values), kind="stable")[:_SOURCES_PER_LINE]
            listed = ", ".join(f"{_quote(self.sources[i])} {values[i]:+.2f}" for i in strongest)
            lines.append((_quote(name), f"{score:.2f}", listed))
        title += ", not converged" * (not self.converged.all())
        more = "\n  ..." * (len(self.generated) > _MAX_LINES)
        return f"{title}\n{format_table(lines, '<><')}{more}"


def _quote(text: str) -> str:
    return repr(text if len(text) <= _NAME_WIDTH else f"{text[: _NAME_WIDTH - 1]}…")


def _select(names: tuple[str, ...], key: Any) -> Integers:
    """Return the positions that an index selects. A text selects each of its occurrences."""
    if not isinstance(key, str):
        return np.atleast_1d(np.arange(len(names))[key])
    positions = [i for i, name in enumerate(names) if name in (key, key.strip())]
    if not positions:
        raise InputError(f"There is no {key!r} among {format_list(names)}.")
    return np.array(positions, np.intp)
