"""The base class of results that are one self-contained HTML page."""

from dataclasses import dataclass, field
from html import escape
from os import PathLike
from pathlib import Path
from typing import ClassVar

from whyfast._base.atomic import atomic_write


@dataclass(frozen=True, eq=False)
class HtmlPage:
    """A page that can be saved, and that a notebook shows in a sandboxed frame."""

    title: str
    html: str = field(repr=False)

    _sandbox: ClassVar[str] = ""
    """What the notebook's frame allows the page."""

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page to a file, atomically, and return its path."""
        with atomic_write(path) as file:
            file.write(self.html.encode(errors="replace"))
        return Path(path)

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{escape(self.title)}" sandbox="{self._sandbox}" '
            f'srcdoc="{escape(self.html)}" '
            'style="width:100%;height:720px;border:1px solid #ccc"></iframe>'
        )
