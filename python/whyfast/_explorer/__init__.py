"""One interactive HTML file about a model, for someone who wants to look around."""

from whyfast._explorer.api import Explorer, explore

__all__ = ["Explorer", "explore"]
