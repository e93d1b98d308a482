"""The last section: what is needed to reproduce a report."""

import platform
import sys

from whyfast import _core
from whyfast._report.context import ReportContext
from whyfast._report.display import lines_html
from whyfast._report.page import Block, Section

_LIBRARIES = ("numpy", "pandas", "polars", "sklearn", "xgboost", "lightgbm", "catboost", "torch")


def methods_section(context: ReportContext) -> Section:
    """List each algorithm, sample, seed and version, so that the report can be reproduced."""
    is_black_box = context.kind == "callback"
    lines = [
        {
            "result": name,
            "algorithm": result.method,
            "computed on": context.samples[name],
            "model rows": f"{result.model_rows:,}" * (is_black_box and result.model_rows > 0),
        }
        for name, result in context.results.items()
    ]
    how = f"The model's structure was read, as {'trees' if context.kind == 'tree' else 'linear'}."
    if is_black_box:
        how = (
            f"The model was called on at most {context.model_rows:,} rows, within a budget of "
            f"{context.limit:,}. {context.fallback_reason}"
        )
    loaded = [name for name in (*_LIBRARIES, "matplotlib") if name in sys.modules]
    versions = {"whyfast": _core.__version__, "Python": platform.python_version()}
    versions |= {name: sys.modules[name].__version__ for name in loaded}
    listing = ", ".join(f"{name} {version}" for name, version in versions.items())
    text = f"{how} Samples are random, and every seed is {context.seed}."
    blocks = [Block(text, lines_html(lines)), Block(f"Versions: {listing}.")]
    return Section("methods", "Methods, seeds and versions", blocks)
