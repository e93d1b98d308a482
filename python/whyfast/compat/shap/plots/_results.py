"""Converting explanations and bare arrays to the native results that `wf.plot` draws."""

from dataclasses import replace
from typing import Any

import numpy as np

from whyfast._results.attribution import Attribution
from whyfast._tables import Feature, Table, read_table
from whyfast.compat.shap._explanation import Explanation, from_original
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.compat.shap.utils._general import is_frame, is_series
from whyfast.errors import InputTypeError


def check_explanation(given: Any, plot: str) -> Explanation:
    if not isinstance(given := from_original(given), Explanation):
        raise InputTypeError(
            f"The {plot} plot requires an `Explanation` object, not a {type(given).__name__}. "
            "explainer(X) gives one."
        )
    return given


def data_and_names(features: Any, names: Any) -> tuple[Any, Any]:
    """Sort out the legacy plots' `features`, which may hold data, names or both."""
    if features is None or names is not None:
        return features, names
    if is_frame(features) or is_series(features):
        return features, features.axes[-1].tolist()
    if np.ndim(features) == 1 and all(isinstance(item, str) for item in features):
        return None, features
    return features, None


def as_explanation(
    values: Any, features: Any = None, names: Any = None, base: Any = None
) -> Explanation:
    """Build an `Explanation` from the legacy plots' arguments. A list holds one array an output."""
    features, names = data_and_names(features, names)
    if isinstance(values := from_original(values), Explanation):
        return Explanation(
            values.values,
            values.base_values,
            values.data if features is None else features,
            values.display_data if features is None else None,
            feature_names=values.feature_names if names is None else names,
            output_names=values.output_names,
        )
    outputs = None
    if isinstance(values, list) and np.ndim(values[0]) > 1:
        values, outputs = np.stack(values, axis=-1), [f"Class {i}" for i in range(len(values))]
    return Explanation(
        np.asarray(values), base, features, feature_names=names, output_names=outputs
    )


def name_features(names: Any, count: int) -> list[str]:
    """Return the features' names as text, or numbered names if there are none."""
    if names is None:
        return [f"Feature {i}" for i in range(count)]
    names = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(names) != count:
        raise DimensionError(f"There are {len(names)} names for {count} features.")
    return names


def to_attribution(explanation: Explanation, *, displayed: bool = True) -> Attribution:
    """Convert an explanation of one or more rows and outputs to an `Attribution`."""
    values, (_, row, feature, _) = np.asarray(explanation.values, float), explanation.layout
    for axis, position in enumerate((row, feature)):
        values = np.expand_dims(values, axis) if position is None else values
    if not values.size or values.ndim > 3:
        raise DimensionError(
            f"The passed Explanation is empty or has too many axes: {explanation.shape}."
        )
    values = np.atleast_3d(values)
    count, width, outputs = values.shape
    names = name_features(explanation.feature_names, width)
    shown = explanation.display_data if displayed else None
    bases = np.asarray(0.0 if explanation.base_values is None else explanation.base_values, float)
    bases = bases.reshape(-1, outputs if bases.size > 1 else 1)[:count]
    bases = np.broadcast_to(bases, (count, outputs))
    errors = explanation.error_std
    if explanation.lower_bounds is not None and explanation.upper_bounds is not None:
        errors = (np.asarray(explanation.upper_bounds) - explanation.lower_bounds) / (2 * 1.96)
    labels = explanation.output_names
    if not isinstance(labels, list) or len(labels) != outputs:
        labels = range(outputs) if outputs > 1 else [labels if isinstance(labels, str) else None]
    return Attribution(
        values=values,
        standard_errors=np.broadcast_to(0.0, values.shape)
        if errors is None
        else np.reshape(errors, values.shape),
        base_values=bases,
        predictions=bases + values.sum(axis=1),
        converged=np.ones(count, bool),
        table=_to_table(explanation.data if shown is None else shown, count, names),
        features=tuple(Feature(name, (i,)) for i, name in enumerate(names)),
        method="given",
        output="model_output",
        output_names=tuple(labels),
    ).squeezed()


def check_data_shape(data: tuple[int, ...], values: tuple[int, ...]) -> None:
    if data != values:
        has_base = data == (values[0], values[1] - 1)
        raise DimensionError(
            f"The values have shape {values}, but the data {data}."
            + " If the last column holds base values, pass values[:, :-1]." * has_base
        )


def _to_table(data: Any, count: int, names: list[str]) -> Table:
    """Read the data under these names; a table of missing values if there is no data."""
    if data is None:
        data = np.broadcast_to(np.nan, (count, len(names)))
    elif np.ndim(data) < 2:
        cells = np.asarray(data, object if isinstance(data, list) else None)
        data = cells.reshape(-1, 1) if len(names) == 1 else cells.reshape(1, -1)
    check_data_shape(np.shape(data), (count, len(names)))
    if is_frame(data) and not data.columns.is_unique:
        data = data.set_axis(range(len(names)), axis=1)
    table = read_table(data)
    columns = zip(table.schema.columns, names, strict=True)
    renamed = tuple(replace(column, name=name) for column, name in columns)
    schema = replace(table.schema, columns=renamed, labels=tuple(range(len(names))))
    return replace(table, schema=schema)


def flatten_pairs(explanation: Explanation) -> Explanation:
    """Flatten interaction values, (n, p, p), to a column for each feature and each whole pair."""
    names = name_features(explanation.feature_names, explanation.shape[1])
    first, second = np.triu_indices(len(names))
    return Explanation(
        explanation.values[:, first, second] * np.where(first == second, 1, 2),
        explanation.base_values,
        None if explanation.data is None else np.asarray(explanation.data)[:, first],
        feature_names=[
            names[a] if a == b else f"{names[a]} × {names[b]}"
            for a, b in zip(first, second, strict=True)
        ],
    )


def n_named_features(max_display: int | None, count: int) -> int | None:
    """Return how many features to name: `max_display` also counts the row that sums the rest."""
    return None if max_display is None or count <= max_display else max(max_display - 1, 1)
