"""Feature attributions, such as SHAP values, and SHAP interaction values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from whyfast._base.typing import Booleans, Floats, Frame
from whyfast._base.validation import check_weights, format_list
from whyfast._results.factors import BASE_RATE, EXPOSURE, FactorLink, log_exposure, wants_factors
from whyfast._results.importance import Importance
from whyfast._results.reasons import Reasons
from whyfast._results.result import format_count, format_table
from whyfast._results.sliceable import AXES, Sliceable, array_field
from whyfast.errors import InputError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Attribution(Sliceable):
    """Feature attributions, such as SHAP values: each feature's contribution to each row's output.

    `a[0]` is one row, `a[:, "age"]` one feature and `a[:, :, "setosa"]` one output.

    Attributes:
        values: The contributions, (n, p), with a last axis k for several outputs.
        standard_errors: Their sampling errors, of the same shape; 0 if exact, NaN if unknown.
        base_values: The output that the contributions start from, (n,) or (n, k).
        predictions: The model's output, of the same shape.
        converged: Whether each row's errors are within the tolerance, and rest on enough draws for
            each background row, (n,).
    """

    standard_errors: Floats = array_field(*AXES)
    base_values: Floats = array_field("row", "output")
    predictions: Floats = array_field("row", "output")
    converged: Booleans = array_field("row")

    def importance(self, *, sample_weight: Any = None) -> Importance:
        """Return global feature importance: the mean absolute value, with its standard error.

        Args:
            sample_weight: A weight for each row. Only their ratios matter, so the standard errors
                are still those of n rows.
        """
        values = self.full().values
        if not len(values):
            raise InputError("There are no rows to average over.")
        given = check_weights("sample_weight", sample_weight, len(values))
        weights = np.ones(len(values)) if given is None else given / given.max()
        sizes = (np.abs(values[:, j]) for j in range(values.shape[1]))
        means, errors = np.swapaxes([_mean_and_error(size, weights) for size in sizes], 0, 1)
        outputs = slice(None) if "output" in self.axes else 0
        return Importance(
            values=means[:, outputs],
            standard_errors=errors[:, outputs],
            feature_names=self.feature_names,
            measure=f"{'weighted ' * (given is not None)}mean absolute value",
            container=self.table.origin,
            **self.labels(),
        )

    def reasons(
        self,
        k: int = 4,
        *,
        direction: Literal["any", "up", "down"] = "any",
        names: Mapping[str, str] | None = None,
        codes: Mapping[str, Any] | None = None,
        exclude: Iterable[str] = (),
        link: FactorLink = "identity",
    ) -> Reasons:
        """Return reason codes: each row's `k` strongest features, with their values.

        Args:
            k: The maximum number of reasons for a row. Features that contribute 0 are left out.
            direction: "up" or "down" keeps only features that raise, or lower, the output.
            names: A display name for some features. Those that share one are a single reason,
                with the sum of their contributions.
            codes: A reason code for some features, which `to_list` and `to_frame` add.
            exclude: Features that are never given as reasons. The next ones take their places.
            link: "log" also gives each contribution on the log scale as a factor.
        """
        values, errors = self.values, self.standard_errors
        if self.axes != AXES[:2]:
            full = self.single_output()
            values, errors = full.values[..., 0], full.standard_errors[..., 0]
        return Reasons.of(
            values,
            errors,
            self,
            count=k,
            direction=direction,
            names=names,
            codes=codes,
            exclude=exclude,
            has_factors=wants_factors(self, link),
        )

    def single_output(self) -> "Attribution":
        """Return the result with every axis. It must explain a single output."""
        if len(self.output_names) > 1:
            raise InputError(
                f"This needs one output, but there are {format_list(self.output_names)}. Choose "
                "one with result[..., output], or pass target= when explaining."
            )
        return self.full()

    def to_frame(self, *, link: FactorLink = "identity") -> Frame:
        """Return the values as a table, with columns like `age [setosa]` for several outputs.

        Args:
            link: "log" gives values on the log scale as factors, after the columns "(base rate)"
                and, with an offset, "(exposure)". The product of a row is its prediction.
        """
        full, has_several_outputs = self.full(), len(self.output_names) > 1
        values, names = full.values, self.feature_names
        if wants_factors(self, link):
            leading = {BASE_RATE: full.base_values}
            if (offset := log_exposure(self)) is not None:
                leading = {BASE_RATE: full.base_values - offset[:, None], EXPOSURE: offset[:, None]}
            stacked = np.stack(np.broadcast_arrays(*leading.values()), axis=1)
            values, names = np.exp(np.hstack([stacked, values])), [*leading, *names]
        columns: dict[str, Any] = {
            f"{feature} [{output}]" if has_several_outputs else feature: values[:, j, k]
            for k, output in enumerate(self.output_names)
            for j, feature in enumerate(names)
        }
        return self.table.frame(columns, self.table.index)

    def __repr__(self) -> str:
        full = self.full()
        rows, _, outputs = full.values.shape
        title = _title(self, type(self).__name__)
        if unconverged := int((~full.converged).sum()):
            title += f", {format_count(unconverged, 'row')} not converged"
        if not full.values.size:
            return title
        if rows == outputs == 1:
            sums = f"from {full.base_values.item():.4g} to {full.predictions.item():.4g}"
            return f"{title}\n{sums}\n{self.reasons(10).describe(0)}".rstrip()
        if rows == 1:
            highest = int(full.predictions[0].argmax())
            shown = repr(full[..., [highest]]).splitlines()[1:]
            return "\n".join([title, f"the highest, {self.output_names[highest]!r}:", *shown])
        sizes = np.abs(full.values[:10_000]).mean(axis=(0, 2))
        lines = [(self.features[j].name, f"{sizes[j]:.4g}") for j in np.argsort(-sizes)[:10]]
        heading = "mean |value|" + (" of the first 10,000 rows" if rows > 10_000 else "")
        return f"{title}\n{format_table([('feature', heading), *lines], '<>')}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Interactions(Sliceable):
    """SHAP interaction values. Indexing features selects them on both feature axes.

    Attributes:
        values: (n, p, p), with a last axis k for several outputs. A pair's interaction is split
            between its two entries, and the diagonal holds the rest, so that summing over one
            feature axis gives the SHAP values.
        base_values: The output that the values start from, (n,) or (n, k).
        predictions: The model's output, of the same shape.
    """

    values: Floats = array_field("row", "feature", "feature", "output")
    base_values: Floats = array_field("row", "output")
    predictions: Floats = array_field("row", "output")

    @property
    def standard_errors(self) -> Floats:
        """Zeros: interaction values are always exact."""
        return np.broadcast_to(0.0, self.values.shape)

    def attribution(self) -> Attribution:
        """Return the SHAP values that these add up to."""
        full = self.full()
        values = full.values.sum(axis=2)
        return Attribution(
            values=values,
            standard_errors=np.broadcast_to(0.0, values.shape),
            base_values=full.base_values,
            predictions=full.predictions,
            converged=np.ones(len(values), bool),
            table=self.table,
            features=self.features,
            **self.labels(),
        ).keeping(self.axes)

    def to_frame(self) -> Frame:
        """Return a table with a column for each feature, and for each pair's total: `a × b`."""
        values, names = self.full().values, self.feature_names
        columns = {}
        for k, output in enumerate(self.output_names):
            suffix = f" [{output}]" if len(self.output_names) > 1 else ""
            for first, second in zip(*np.triu_indices(len(names)), strict=True):
                name = names[first] if first == second else f"{names[first]} × {names[second]}"
                columns[name + suffix] = values[:, first, second, k] * (1 + (first != second))
        return self.table.frame(columns, self.table.index)

    def __repr__(self) -> str:
        values, names = self.full().values, self.feature_names
        title = _title(self, "Interactions")
        if not values.size or len(names) < 2:
            return title
        first, second = np.triu_indices(len(names), 1)
        sizes = 2 * np.abs(values[:1000]).mean(axis=(0, 3))[first, second]
        lines = [
            (f"{names[first[j]]} × {names[second[j]]}", f"{sizes[j]:.4g}")
            for j in np.argsort(-sizes)[:10]
        ]
        heading = "mean |value|" + (" of the first 1,000 rows" if len(values) > 1000 else "")
        return f"{title}\n{format_table([('pair', heading), *lines], '<>')}"


def _mean_and_error(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted means of (n, k) values, and their standard errors; NaN for one row."""
    total, squared = weights.sum(), (weights**2)[:, None]
    means = (weights[:, None] * values).sum(axis=0) / total
    cross_terms = total**2 - squared.sum()
    variances = (squared * (values - means) ** 2).sum(axis=0) / (cross_terms or np.nan)
    return means, np.sqrt(variances)


def _title(result: Sliceable, name: str) -> str:
    rows = format_count(len(result.table), "row")
    features = format_count(len(result.features), "feature")
    return f"{name}: {rows} × {features}, {result.output_label}, method {result.method!r}"
