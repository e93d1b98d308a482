"""Shared by the global methods: the rows that they average over, and limits on their cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._base.validation import check_int, check_seed, check_weights
from whyfast._models import PreparedModel, adapt
from whyfast._tables import Table
from whyfast.errors import CostError, InputError

_MAX_RESULT_ENTRIES = 2**30
"""8 GB."""

_MAX_BLACK_BOX_ROWS, _MAX_NATIVE_ROWS = 10**9, 10**11


@dataclass(frozen=True)
class RowSample:
    """The rows that a global method uses: all of X, or a random sample.

    Attributes:
        table: Those rows.
        indices: The rows' positions in X, if they are a sample.
        weights: Their weights as given, if any.
        total_rows: The number of rows in X.
    """

    table: Table
    indices: Integers | None
    weights: Floats | None
    total_rows: int
    seed: int

    @classmethod
    def from_table(
        cls, table: Table, *, max_rows: Any = None, seed: Any = 0, sample_weight: Any = None
    ) -> "RowSample":
        """Use all rows of a table, or a sample of `max_rows` of them in their original order."""
        count, seed = len(table), check_seed(seed)
        if not count:
            raise InputError("X has no rows. Pass at least one.")
        weights = check_weights("sample_weight", sample_weight, count)
        if max_rows is None or (limit := check_int("max_rows", max_rows)) >= count:
            return cls(table, None, weights, count, seed)
        indices = random_rows(count, limit, seed)
        if weights is not None:
            weights = check_weights("sample_weight of the sampled rows", weights[indices], limit)
        return cls(table.take(indices), indices, weights, count, seed)

    def normalized_weights(self) -> Floats:
        return normalize_weights(self.weights, len(self.table))

    def metadata(self, model: PreparedModel, job: _core.Job) -> dict[str, Any]:
        return model_metadata(model, job) | {
            "seed": None if self.indices is None else self.seed,
            "rows": len(self.table),
            "total_rows": self.total_rows,
            "container": self.table.origin,
        }


def random_rows(count: int, size: int, seed: int) -> Integers:
    """Choose up to `size` of `count` positions at random, and return them in order."""
    return np.sort(np.random.default_rng(seed).choice(count, min(size, count), replace=False))


def effective_rows(weights: Floats) -> float:
    """Return how many equal rows give as precise a mean as weights that sum to 1 (Kish 1965)."""
    return float(1 / (weights @ weights))


def normalize_weights(weights: Floats | None, count: int) -> Floats:
    """Normalise weights to sum to 1. None means equal weights."""
    scaled = np.ones(count) if weights is None else weights / weights.max()
    return scaled / scaled.sum()


def adapt_for_averaging(
    model: Any, tables: list[Table], job: _core.Job, output: str | None, target: Any
) -> PreparedModel:
    """Adapt the model for an output that can be averaged."""
    if isinstance(output, str) and output == "label":
        raise InputError('Labels cannot be averaged. Use output="probability" or "raw".')
    return adapt(model, tables, job, output=output, target=target)


def model_metadata(model: PreparedModel, job: _core.Job) -> dict[str, Any]:
    """Return the metadata fields of a result that describe the model."""
    return {
        "method": model.kind,
        "output": model.output,
        "scale": model.scale,
        "output_names": model.output_names,
        "fallback_reason": model.fallback_reason,
        "model_rows": job.model_rows if model.kind == "callback" else 0,
    }


def squeeze_outputs(array: Floats) -> Any:
    """Drop an array's last axis, of outputs, if it has length one."""
    return array[..., 0][()] if array.shape[-1] == 1 else array


def check_cost(model: PreparedModel, edited_rows: int, remedy: str) -> None:
    """Refuse more edited rows than would be predicted in about an hour."""
    if edited_rows > (_MAX_BLACK_BOX_ROWS if model.kind == "callback" else _MAX_NATIVE_ROWS):
        raw_is_additive = model.kind == "tree" and not model.additive
        hint = ' On the scale output="raw", the trees give it at once.' if raw_is_additive else ""
        raise CostError(f"This would predict up to {edited_rows:,} edited rows. {remedy}{hint}")


def check_size(entries: int, remedy: str) -> None:
    """Refuse a result that would not fit in memory."""
    if entries > _MAX_RESULT_ENTRIES:
        raise CostError(f"The result would take {entries * 8e-9:,.0f} GB. {remedy}")
    try:
        # Better to fail before the work than after it. Pages that are never touched cost nothing.
        np.empty(entries)
    except MemoryError:
        raise CostError(
            f"There is no memory for {entries * 8e-6:,.0f} MB of results. {remedy}"
        ) from None
