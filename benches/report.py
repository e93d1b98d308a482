"""Writing lines into the report, in place of those of the same name."""

import re
from pathlib import Path

from benches.harness import Line

_HEADER = [
    "| Work | whyfast | Fastest peer | Ratio | Target | Peak memory |",
    "|---|---|---|---|---|---|",
]


def row(line: Line) -> str:
    """A line as a row of a Markdown table."""
    work = re.sub(r"(?<= 1) rows", " row", line.work)
    target = line.target + ("" if line.met else ", **missed**")
    return f"| {' | '.join([work, line.ours, line.peer, line.ratio, target, line.memory])} |"


def write(path: Path, heading: str, line: Line) -> None:
    """Put a line into the section that a suite's docstring heads."""
    title, _, method = heading.strip().partition("\n")
    title = f"## {title.rstrip('.')}"
    page = path.read_text(encoding="utf-8") if path.exists() else ""
    intro, *sections = (part.strip() for part in re.split(r"(?m)^(?=## )", page))
    by_title = {section.partition("\n")[0]: section for section in sections}
    kept = re.findall(r"(?m)^\| .*", by_title.get(title, ""))[1:]
    rows = {text.split(" | ")[0]: text for text in [*kept, row(line)]}
    by_title[title] = "\n".join([title, "", method.strip(), "", *_HEADER, *rows.values()])
    path.write_text("\n\n".join([intro, *by_title.values()]).strip() + "\n", encoding="utf-8")
