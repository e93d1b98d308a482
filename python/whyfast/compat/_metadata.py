"""Package metadata of the redirected libraries, for programs that look up their versions."""

from collections.abc import Iterator
from importlib.metadata import Distribution, DistributionFinder, MetadataPathFinder
from pathlib import Path
from typing import Any

RELEASES = {
    "shap": ("shap", "0.54.1"),
    "lime": ("lime", "0.2.0.1"),
    "anchor": ("anchor-exp", "0.0.2.0"),
}
"""For each library, its distribution and the release whose interface the drop-in follows."""


def find_release(library: str, context: DistributionFinder.Context) -> Iterator[Distribution]:
    """Yield the drop-in's release if it is asked for by name, and is not the one installed."""
    name, version = RELEASES[library]
    if (context.name or "").lower().replace("_", "-") != name:
        return
    installed = next(iter(MetadataPathFinder.find_distributions(context)), None)
    if installed is None or installed.version != version:
        yield _Release(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


class _Release(Distribution):
    def __init__(self, text: str) -> None:
        self._text = text

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path
