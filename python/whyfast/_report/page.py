"""The `Report` result, and the sections and blocks that its page is made of."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from whyfast._results.page import HtmlPage
from whyfast._results.result import Result
from whyfast.plot._html import Html

MIN_ROWS = 20
"""A mean over fewer rows than this is too noisy to show."""


@dataclass(frozen=True)
class Block:
    """A figure, a table or a remark, under a sentence on how to read it.

    Attributes:
        text: That sentence, or the remark.
        body: The figure or the table.
        heading: A heading above both.
        numbers: The figure's numbers, which are shown on request.
    """

    text: str
    body: Html | None = None
    heading: str = ""
    numbers: Html | None = None


def over_budget_block(heading: str) -> Block:
    return Block("Left out: with this many features, it needs a larger budget.", heading=heading)


class Finding(NamedTuple):
    """A sentence for the top of the page.

    Attributes:
        kind: "performance", "driver" for what drives the model, "concern" for what deserves a
            look, and "check" for the result of any other check.
    """

    kind: Literal["performance", "driver", "concern", "check"]
    text: str


@dataclass(frozen=True)
class Section:
    """A titled part of the page. `name` is its HTML anchor."""

    name: str
    title: str
    blocks: list[Block]
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Report(HtmlPage):
    """A report on a model. A notebook shows it in a frame.

    Attributes:
        title: Its heading.
        html: The whole page.
        results: What it was drawn from, by the names in its last section.
        model_rows: The number of rows that the model was called on; None if evaluated natively.
        findings: The sentences that it opens with, each with a `kind` and its `text`.
    """

    results: dict[str, Result] = field(repr=False)
    model_rows: int | None
    findings: list[Finding] = field(repr=False)
