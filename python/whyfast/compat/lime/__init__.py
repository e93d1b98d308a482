"""The interface of the lime package, over `whyfast.lime`, `lime_text` and `lime_image`."""

from whyfast.compat._fallback import serve_missing_names
from whyfast.compat.lime import (
    discretize,
    exceptions,
    explanation,
    lime_image,
    lime_tabular,
    lime_text,
    submodular_pick,
    wrappers,
)

__all__ = [
    "discretize",
    "exceptions",
    "explanation",
    "lime_image",
    "lime_tabular",
    "lime_text",
    "submodular_pick",
    "wrappers",
]

serve_missing_names("lime")
