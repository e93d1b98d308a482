"""The HTML file: the markup, style and script in `assets/`, plotly.js, and the data.

Arrays are compressed. The users' text reaches the page only as JSON, apart from the title. A
content security policy lets nothing load, and no script run but these two.
"""

import hashlib
import json
import re
import zlib
from base64 import b64encode
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MODULES = (
    "data",
    "text",
    "statistics",
    "charts",
    "filters",
    "drivers",
    "performance",
    "waterfall",
    "what_if",
    "row",
    "main",
)
"""The script's files, each after those that it imports."""

_IMPORT_OR_EXPORT = re.compile(r"^(import [^;]+;\n|export )", re.MULTILINE)


def pack_array(array: NDArray[Any]) -> dict[str, str]:
    """Compress an array in C order. Its first bytes come first, then its second, and so on."""
    little = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1, 1)
    # Apart from runs, such bytes have no repeats worth the search.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    data = compressor.compress(little.view(np.uint8).T.tobytes()) + compressor.flush()
    return {"type": array.dtype.name, "packed": b64encode(data).decode()}


def pack_json(value: Any) -> dict[str, str]:
    data = zlib.compress(json.dumps(value, separators=(",", ":")).encode(), 3)
    return {"type": "json", "packed": b64encode(data).decode()}


def render(title: str, content: dict[str, Any]) -> str:
    """Return the page."""
    from plotly.offline import get_plotlyjs

    # A single file has no addresses to import from, so the modules are joined into one.
    script = "\n".join(_IMPORT_OR_EXPORT.sub("", _read_asset(f"{name}.js")) for name in _MODULES)
    library = get_plotlyjs()
    return Template(_read_asset("page.html")).substitute(
        title=escape(title),
        style=_read_asset("page.css"),
        data=json.dumps(content, allow_nan=False).replace("<", "\\u003c"),
        library=library,
        script=script,
        hashes=" ".join(map(_hash_source, (library, script))),
    )


def _read_asset(name: str) -> str:
    return files("whyfast._explorer").joinpath("assets", name).read_text(encoding="utf-8")


def _hash_source(script: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
