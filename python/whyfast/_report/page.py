"""The `Report` result, and the sections and blocks that its page is made of."""

from dataclasses import dataclass, field

from whyfast._results.page import HtmlPage
from whyfast._results.result import Result
from whyfast.plot._html import Html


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


@dataclass(frozen=True)
class Section:
    """A titled part of the page. `name` is its HTML anchor."""

    name: str
    title: str
    blocks: list[Block]


@dataclass(frozen=True, eq=False)
class Report(HtmlPage):
    """A report on a model. A notebook shows it in a frame.

    Attributes:
        title: Its heading.
        html: The whole page.
        results: What it was drawn from, by the names in its last section.
        model_rows: The number of rows that the model was called on; None if evaluated natively.
    """

    results: dict[str, Result] = field(repr=False)
    model_rows: int | None
