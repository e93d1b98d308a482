"""One self-contained HTML file about a model, for someone who must sign it off."""

from whyfast.reporting.function import report
from whyfast.reporting.page import Report

__all__ = ["Report", "report"]
