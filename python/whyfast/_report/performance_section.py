"""The section on performance: the measures that fit the model, its calibration and its lift."""

from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._methods.calibration import Bins
from whyfast._methods.performance import Outcomes
from whyfast._report.context import ReportContext
from whyfast._report.display import lines_html, plot_html, with_margin
from whyfast._report.page import MIN_ROWS, Block, Finding, Section
from whyfast._report.scores import Scores
from whyfast.plot._axes import panels
from whyfast.plot._calibration import calibration, gains
from whyfast.plot._format import Z_95, format_number, format_percent

_BINS, _TOP_SHARE, _LISTED_OUTPUTS = 10, 0.1, 20
_SUSPICIOUS_FIT = 0.99
"""An AUC or an R² from which a leak is likelier than skill."""

_MEANINGS = {
    "AUC": "The chance that a row of the class ranks above one of another",
    "accuracy": "The share of rows whose class is right",
    "log loss": "How unlikely the model held the true classes to be; lower is better",
    "Brier score": "The mean squared error of the probability",
    "mean absolute error": "How far a prediction is from the outcome, on average",
    "RMSE": "The root of the mean squared error",
    "R²": "The share of the outcomes' variance that the model explains",
    "actual / predicted": "The total of the outcomes over that of the predictions",
    "deviance explained": "What the features save of the deviance; small for rare events",
}
_DEVIANCE_MEANING = "The loss that the model was fitted on; lower is better"


def performance_section(context: ReportContext, scores: Scores, outcomes: Outcomes) -> Section:
    predictions, column = scores.predictions, context.task_column
    weights = predictions.weights / predictions.weights.sum()
    plain = outcomes.without_features(weights, predictions.exposure)
    measures, baselines = (each.measures(column, weights) for each in (outcomes, plain))
    loss = _main_loss(outcomes)
    if outcomes.loss is not None and outcomes.loss.power:
        measures["deviance explained"] = 1 - measures[loss] / (baselines[loss] or np.nan)
    errors = _errors(scores, outcomes, measures, column, weights)
    lines = [
        {
            "measure": name,
            "model": with_margin(value, errors.get(name, 0)),
            "without features": format_number(baselines.get(name, 0), 1),
            "meaning": _MEANINGS.get(name, _DEVIANCE_MEANING),
        }
        for name, value in measures.items()
        if not np.isnan(value)
    ]
    sample = context.describe(len(scores.positions))
    text = (
        f"The {context.wording.output(column)} is set against the outcomes of {sample}, beside a "
        f"model that gives all rows the same {'rate' if scores.has_exposure else 'answer'}. Rows "
        "that the model was fitted on flatter it."
    )
    blocks = [Block(text, lines_html(lines, "± gives 95% intervals"))]
    if len(context.output_names) > 1:
        blocks.append(_each_output_block(context, outcomes, weights))
    bins = predictions.by_prediction(int(np.clip(len(weights) // MIN_ROWS, 2, _BINS)))
    has_gains = bool(predictions.actual.min() >= 0 and predictions.actual.any())
    if scores.is_comparable or has_gains:
        blocks.append(_calibration_block(context, scores, bins, has_gains))

    findings = [Finding("performance", _summary(context, scores, measures, errors, has_gains))]
    saved = (plain.terms[loss] - outcomes.terms[loss])[:, column]
    gain = measures["AUC"] - 0.5 if outcomes.is_classifier else weights @ saved
    if gain <= Z_95 * (errors.get("AUC", 0) if outcomes.is_classifier else _error(saved, weights)):
        text = "On these rows, the model cannot be shown to do better than one without features."
        findings.append(Finding("concern", text))
    for name in ("AUC", "R²", "deviance explained"):
        if measures.get(name, 0) > _SUSPICIOUS_FIT:
            text = (
                f"The model is nearly perfect ({name} {measures[name]:.3f}). Check that it was not "
                "fitted on these rows, and that no feature gives the outcome away."
            )
            findings.append(Finding("concern", text))
    if scores.is_comparable:
        findings.append(_calibration_finding(context, scores, bins))
    return Section("performance", "Performance: how well the model does", blocks, findings)


def _main_loss(outcomes: Outcomes) -> str:
    return "accuracy" if outcomes.loss is None else outcomes.loss.name


def _error(terms: Floats, weights: Floats) -> float:
    """Return the standard error of a mean whose weights sum to 1."""
    return float(np.linalg.norm(weights * (terms - weights @ terms)))


def _errors(
    scores: Scores, outcomes: Outcomes, measures: dict[str, float], column: int, weights: Floats
) -> dict[str, float]:
    errors = {name: _error(terms[:, column], weights) for name, terms in outcomes.terms.items()}
    if measures.get("RMSE"):
        errors["RMSE"] = errors["squared error"] / (2 * measures["RMSE"])
    if measures.get("AUC", np.nan) >= 0:
        errors["AUC"] = scores.predictions.auc_error()
    if measures.get("actual / predicted", np.nan) >= 0:
        overall = scores.predictions.overall()
        errors["actual / predicted"] = overall.bias_errors[0] / overall.predicted[0]
    return errors


def _summary(
    context: ReportContext,
    scores: Scores,
    measures: dict[str, float],
    errors: dict[str, float],
    has_gains: bool,
) -> str:
    def measure(name: str) -> str:
        return with_margin(measures[name], errors.get(name, 0))

    if "AUC" in measures:
        text = (
            f"The model chooses the right class in {format_percent(measures['accuracy'])} of rows"
        )
        text += f", and its AUC is {measure('AUC')}." if measures["AUC"] >= 0 else "."
    elif "R²" in measures:
        text = f"The mean absolute error is {measure('mean absolute error')}"
        text += "." if np.isnan(measures["R²"]) else f", and R² is {measure('R²')}."
    else:
        name, explained = next(iter(measures)), measures["deviance explained"]
        text = f"The {name} is {measure(name)}"
        text += (
            f", {format_percent(explained)} less than without features." if explained > 0 else "."
        )
    if has_gains:
        share = float(np.interp(_TOP_SHARE, *scores.predictions.gains()))
        text += (
            f" The tenth of the {_unit(scores)} that it ranks highest holds "
            f"{format_percent(share)} of {_total(context)}, a lift of {share / _TOP_SHARE:.1f}."
        )
    return text


def _calibration_finding(context: ReportContext, scores: Scores, bins: Bins) -> Finding:
    overall = scores.predictions.overall()
    output = context.wording.output(context.task_column) + per_exposure(scores)

    def means(of: Bins, i: Any) -> str:
        span = 10 * max(abs(of.actual[i] - of.predicted[i]), of.bias_errors[i])
        predicted, actual = (context.format_output(x[i], span) for x in (of.predicted, of.actual))
        return f"the mean {output} is {predicted}, against an actual {actual}"

    if scores.is_biased(overall)[0]:
        side = "low" if overall.actual[0] > overall.predicted[0] else "high"
        return Finding("concern", f"The model is too {side} on the whole: {means(overall, 0)}.")
    if (is_biased := scores.is_biased(bins)).any():
        worst = (np.abs(bins.actual - bins.predicted) * is_biased).argmax()
        return Finding(
            "concern",
            f"The predictions are off in {is_biased.sum()} of {len(is_biased)} bins from the "
            f"lowest to the highest. In bin {worst + 1}, {means(bins, worst)}.",
        )
    return Finding(
        "performance", f"No bin of predictions is clearly off. In all, {means(overall, 0)}."
    )


def _calibration_block(
    context: ReportContext, scores: Scores, bins: Bins, has_gains: bool
) -> Block:
    output = context.wording.output(context.task_column) + per_exposure(scores)
    actual = "actual share" if context.classes else f"actual mean{per_exposure(scores)}"

    def draw() -> Any:
        axes = panels(None, scores.is_comparable + has_gains, 2, 4.7, 4.2)
        if scores.is_comparable:
            calibration(bins, (f"mean {output}", actual), axes[0])
        if has_gains:
            labels = f"share of the {_unit(scores)}, highest first", f"share of {_total(context)}"
            gains(*scores.predictions.gains(), labels, axes[-1])
        return axes

    overall = scores.predictions.overall().actual[0]
    lines = [
        {
            "bin": str(i + 1),
            "rows": f"{bins.rows[i]:,}",
            f"mean {output}": format_number(bins.predicted[i]),
            actual: with_margin(bins.actual[i], bins.bias_errors[i] * scores.is_comparable),
            "lift": f"{bins.actual[i] / overall:.2f}" if has_gains else "",
        }
        for i in range(len(bins.rows))
    ]
    sentences = {
        "Calibration" if context.classes else "Actual against expected": (
            "The rows are sorted into bins by their prediction. A dot above the dashed line is a "
            "bin that the model predicts too low."
        )
        * scores.is_comparable,
        "lift": (
            f"The curve shows how much of {_total(context)} is found by taking the highest "
            "predictions first."
        )
        * has_gains,
    }
    joint = " and " if context.classes else ", and "
    heading = joint.join(name for name, text in sentences.items() if text).capitalize()
    return Block(" ".join(sentences.values()).strip(), plot_html(draw), heading, lines_html(lines))


def _each_output_block(context: ReportContext, outcomes: Outcomes, weights: Floats) -> Block:
    names, lines = context.task.output_names, []
    for i, name in enumerate(names[:_LISTED_OUTPUTS]):
        measures = outcomes.measures(i, weights)
        measures.setdefault("actual / predicted", np.nan)
        lines.append(
            {"class" if context.classes else "target": context.wording.class_name(name)}
            | {
                key: "" if np.isnan(value) else format_number(value)
                for key, value in measures.items()
                if key not in ("accuracy", "log loss")
            }
        )
    text = "Each class is set against all others." if context.classes else "Each target alone."
    note = f"the first {len(lines)} of {len(names):,}" * (len(lines) < len(names))
    return Block(text, lines_html(lines, note))


def per_exposure(scores: Scores) -> str:
    return " per unit of exposure" * scores.has_exposure


def _unit(scores: Scores) -> str:
    return "exposure" if scores.has_exposure else "rows"


def _total(context: ReportContext) -> str:
    if not context.classes:
        return "the outcomes' total"
    return f"all cases of {context.wording.quoted_class(context.classes[context.task_column])}"
