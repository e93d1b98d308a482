"""The options of Owen values, and the call into the core."""

from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice, check_int, check_seed
from whyfast._models import PreparedModel
from whyfast._owen.hierarchies import Members
from whyfast._tables import Feature, Table, column_to_feature

_TOLERANCE = 0.01
"""A row has converged if its errors' norm is at most this fraction of its values' norm."""


class OwenOptions:
    """Validated options."""

    def __init__(self, method: str, budget: int, siblings: str | None, seed: int) -> None:
        check_choice("method", method, ("exact", "sampled", "refined"))
        if siblings is not None:
            check_choice("siblings", siblings, ("present", "absent"))
        self.siblings_present = None if siblings is None else siblings == "present"
        self.method, self.budget, self.seed = method, check_int("budget", budget), check_seed(seed)

    def explain(
        self,
        model: PreparedModel,
        table: Table,
        features: tuple[Feature, ...],
        groups: Members,
        background: tuple[Floats, Floats | None],
        job: _core.Job,
    ) -> dict[str, Any]:
        """Compute the Owen values of the table's rows, as the fields of an `Attribution`."""
        outputs = len(model.output_names)
        chunks = [
            _core.owen.explain(
                model.core,
                (column_to_feature(features), groups),
                (rows, table.schema.row_keys(rows)),
                background,
                (self.method, self.budget, self.siblings_present, self.seed),
                job,
            )
            for _, rows in table.chunks(2 * len(features) * outputs)
        ]
        joined = map(np.concatenate, zip(*chunks, strict=True))
        values, errors, bases, predictions, exact, has_enough_draws = joined
        values, errors = (flat.reshape(-1, len(features), outputs) for flat in (values, errors))
        noise, signal = ((array**2).sum(axis=(1, 2)) for array in (errors, values))
        method = self.method if self.siblings_present is None else "refined"
        method = "exact" if exact.all() else method
        return {
            "values": values,
            "standard_errors": errors,
            "base_values": np.broadcast_to(bases[:outputs], predictions.shape),
            "predictions": predictions,
            "converged": has_enough_draws & (noise <= _TOLERANCE**2 * signal),
            "table": table,
            "features": features,
            "method": f"owen, {method}",
            "output": model.output,
            "scale": model.scale,
            "fallback_reason": model.fallback_reason,
            "output_names": model.output_names,
            "seed": self.seed if method == "sampled" else None,
        }
