"""The data that the page's script reads, apart from the counterfactuals."""

from typing import Any

import numpy as np
from scipy.special import expit

from whyfast._base.typing import Floats
from whyfast._explorer.columns import PageColumn, feature_columns
from whyfast._explorer.curves import compute_curves, decimals_of
from whyfast._explorer.document import pack_array, pack_json
from whyfast._explorer.sample import MAX_FEATURES, Sample
from whyfast._pages.wording import Wording
from whyfast._results.attribution import Attribution
from whyfast._results.result import format_count
from whyfast._tables import Column

_INVERSE_LINKS = {
    "identity": lambda margins: margins,
    "log-odds": expit,
    "half log-odds": lambda margins: expit(2 * margins),
    "log": np.exp,
}


def page_content(sample: Sample, wording: Wording, attribution: Attribution) -> dict[str, Any]:
    """Return the rows' columns and curves, and for each output that is shown its SHAP values."""
    full = attribution.full()
    if len(sample.shown) > 1:
        full = full[:, :, [full.output_names[k] for k in sample.shown]]
    ranked = _rank_features(sample, full)
    kept = ranked[:MAX_FEATURES]
    features = [sample.features[j] for j in kept]
    columns = [
        column
        for index, feature in enumerate(features)
        for column in feature_columns(sample.table, feature, index, wording)
    ]
    curves = compute_curves(sample, columns)
    exposure = sample.exposure
    return {
        "totalRows": sample.n_total,
        "totalFeatures": len(ranked),
        "ids": pack_json(sample.ids),
        "weights": None if sample.weights is None else pack_array(sample.weights),
        "exposure": None if exposure is None else pack_array(exposure),
        "features": [wording.column(feature.name) for feature in features],
        "columns": [
            *(c.content() | {"curves": each} for c, each in zip(columns, curves, strict=True)),
            *(column.content() for column in _other_columns(sample, wording)),
        ],
        "isClassifier": bool(sample.task.classes),
        "isProbability": sample.task.predictor.output == "probability",
        "outputs": [_output(sample, wording, full, k, kept) for k in range(len(sample.shown))],
        "method": _describe_method(full),
    }


def _rank_features(sample: Sample, full: Attribution) -> list[int]:
    """Return the features that the model reads, the most important first."""
    sizes = full.importance(sample_weight=sample.weights).values.sum(axis=1)
    schema = sample.table.schema
    return [
        j
        for j in np.argsort(-sizes, kind="stable").tolist()
        # A Pipeline drops some columns, such as a name, which must not reach the page either.
        if not schema.optional.issuperset(schema.names[i] for i in sample.features[j].columns)
    ]


def _other_columns(sample: Sample, wording: Wording) -> list[PageColumn]:
    """Return the columns that are only filtered by: segments, outputs and outcomes."""
    schema, task, outcomes = sample.table.schema, sample.task, sample.outcomes
    columns = [
        PageColumn(wording.column(column.name), column, table.column(j))
        for table in sample.segments
        for j, column in enumerate(table.schema.columns)
        if column.name not in schema.names or column.name in schema.optional
    ]

    def add(name: str, values: Floats, levels: tuple[str, ...] = ()) -> None:
        column = Column(name, "category" if levels else "float", levels)
        columns.append(PageColumn(f"({name})", column, values))

    for k in sample.shown:
        add(wording.output(k), sample.predicted[:, k])
        if outcomes is not None and not task.classes:
            add(wording.output(k, "actual value"), outcomes.actual[:, k])
    if outcomes is not None and task.classes:
        classes = tuple(map(wording.class_name, task.classes))
        add("actual class", outcomes.actual.argmax(axis=1).astype(float), classes)
    return columns


def _output(
    sample: Sample, wording: Wording, full: Attribution, index: int, kept: list[int]
) -> dict[str, Any]:
    """Return what the page knows of the output at `index` among those that are shown."""
    k, outcomes = sample.shown[index], sample.outcomes
    predicted, explained = sample.predicted[:, k], full.predictions[:, index]
    link, errors = _find_link(explained, predicted), full.standard_errors[:, kept, index]
    units = {"identity": wording.quantity, "log": "log of the prediction"}
    unit = units.get(link, link) if link else full.scale.replace("unknown", "raw output")
    content = {
        "label": wording.output(k),
        "quantity": wording.quantity,
        "unit": unit,
        "link": link,
        "predicted": pack_array(predicted),
        "decimals": pack_array(decimals_of(predicted).astype(np.float32)),
        "explained": pack_array(explained),
        "base": pack_array(full.base_values[:, index]),
        "contributions": pack_array(full.values[:, kept, index].T.astype(np.float32)),
        "errors": pack_array(errors.T.astype(np.float32)) if errors.any() else None,
    }
    if outcomes is None:
        return content
    terms = {name: pack_array(term[:, k]) for name, term in outcomes.terms.items()}
    actual = pack_array(outcomes.actual[:, k])
    return content | {"actual": actual, "terms": terms, "hasRatio": outcomes.has_ratio(k)}


def _find_link(explained: Floats, predicted: Floats) -> str | None:
    """Return the link that turns what SHAP values add up to into the outputs, if one does."""
    tolerance = 1e-4 * float(np.abs(predicted).mean())
    with np.errstate(over="ignore"):
        for name, inverse in _INVERSE_LINKS.items():
            if np.allclose(inverse(explained), predicted, rtol=1e-4, atol=tolerance):
                return name
    return None


def _describe_method(full: Attribution) -> str:
    if not full.standard_errors.any():
        return "Contributions are exact SHAP values."
    text = "Contributions are SHAP values, estimated by sampling; ± gives 95% intervals."
    if rough := int((~full.converged).sum()):
        text += f" Those of {format_count(rough, 'row')} have errors above 1%."
    return text
