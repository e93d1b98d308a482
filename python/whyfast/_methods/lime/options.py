"""The options that LIME shares for tables, texts and images, and the fields of its results."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.validation import check_choice, check_float, check_int, check_seed
from whyfast._models import PreparedModel
from whyfast._tables import Feature, Table
from whyfast.errors import InputError

Selection = Literal["forward", "highest", "lasso"]

_MAX_TREE_DEPTH = 16


class LimeOptions:
    """Validated options. The core reads these attributes by name."""

    def __init__(
        self,
        budget: int,
        kernel_width: float,
        max_features: int | None,
        selection: str,
        tree_depth: int | None,
        seed: int,
    ) -> None:
        check_choice("selection", selection, get_args(Selection))
        self.selection, self.budget = selection, check_int("budget", budget, 2)
        self.kernel_width = check_float("kernel_width", kernel_width, 1e-100)
        self.max_features = (
            None if max_features is None else check_int("max_features", max_features)
        )
        self.tree_depth = (
            None if tree_depth is None else check_int("tree_depth", tree_depth, 1, _MAX_TREE_DEPTH)
        )
        self.seed = check_seed(seed)
        self.method = "lime" if tree_depth is None else "lime tree"

    def metadata(self, model: PreparedModel, table: Table, model_rows: int) -> dict[str, Any]:
        return {
            "method": self.method,
            "output": model.output,
            "scale": model.scale,
            "output_names": model.output_names,
            "seed": self.seed,
            "model_rows": model_rows,
            "fallback_reason": model.fallback_reason,
            "table": table,
            "features": tuple(Feature(name, (j,)) for j, name in enumerate(table.schema.names)),
        }


def check_output(output: str | None) -> None:
    """Refuse `output="label"`, since LIME would regress on class codes."""
    if output == "label":
        raise InputError(
            'LIME fits amounts, not labels. Drop `output`, or use "probability" or "raw".'
        )


def result_arrays(
    flat: dict[str, NDArray[Any]], features: int, model: _core.Model
) -> dict[str, Any]:
    """Reshape the core's flat arrays into those of a result."""
    rows = len(flat["converged"])
    arrays = {
        name: flat[name].reshape(rows, model.outputs)
        for name in ("base_values", "predictions", "fidelity")
    }
    shape = rows, features, model.outputs
    values = weights = flat["weights"].reshape(shape)
    errors = flat["standard_errors"].reshape(shape)
    if flat["input_values"].size:
        inputs = flat["input_values"].reshape(rows, features, 1)
        values, errors = weights * inputs, errors * np.abs(inputs)
    return arrays | {
        "values": values,
        "weights": weights,
        "standard_errors": errors,
        "local_predictions": arrays["base_values"] + values.sum(axis=1),
        "converged": flat["converged"],
    }
