"""lime's explainers of tables, over `whyfast.lime`."""

import math
import warnings
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice, format_list
from whyfast._methods.lime import tabular as native
from whyfast._models.consistency import allowing_random_models
from whyfast.compat.lime._fits import (
    Explainer,
    Fit,
    check_distance,
    check_probabilities,
    draw_seed,
    split_fits,
)
from whyfast.compat.lime.discretize import (
    BaseDiscretizer,
    DecileDiscretizer,
    EntropyDiscretizer,
    QuartileDiscretizer,
    StatsDiscretizer,
)
from whyfast.compat.lime.explanation import DomainMapper, Explanation, Terms, check_mode
from whyfast.errors import InputError

_DISCRETIZERS = {
    "quartile": QuartileDiscretizer,
    "decile": DecileDiscretizer,
    "entropy": EntropyDiscretizer,
}
_STATISTICS = ("means", "mins", "maxs", "stds", "feature_values", "feature_frequencies")
_QUANTILES = _SIMULATED_ROWS = 10_000
_RANGE_ROWS = 5000


class TableDomainMapper(DomainMapper):
    """Maps a row's feature indices to names and conditions.

    Attributes:
        feature_names: The columns' names, with the row's level for a categorical one.
        feature_values: The row's values, as text.
        discretized_feature_names: The condition that the row meets in each column.
    """

    def __init__(self, names: list[Any], row: Floats, levels: Any, discretizer: Any) -> None:
        self._names, self._row, self._levels = names, row, levels
        self._discretizer = discretizer

    def _name(self, j: int) -> Any:
        if j not in self._levels:
            return self._names[j]
        if math.isnan(self._row[j]):
            return f"{self._names[j]} is missing"
        code, labels = int(self._row[j]), self._levels[j]
        return f"{self._names[j]}={code if labels is None else labels[code]}"

    @cached_property
    def feature_names(self) -> list[Any]:  # noqa: D102
        return [*map(self._name, range(len(self._row)))]

    @cached_property
    def feature_values(self) -> list[str]:  # noqa: D102
        return ["True" if j in self._levels else f"{v:.2f}" for j, v in enumerate(self._row)]

    @cached_property
    def discretized_feature_names(self) -> list[Any] | None:  # noqa: D102
        every = [(j, 0) for j in range(len(self._row))]
        return self._discretizer and [name for name, _ in self.map_exp_ids(every)]

    def map_exp_ids(self, exp: Terms) -> Terms:
        """Return the terms with the condition that the row meets in each feature."""
        cuts, row = self._discretizer.cuts if self._discretizer else (), self._row.tolist()
        return [
            (self._discretizer.describe(j, row[j]) if j in cuts else self._name(j), weight)
            for j, weight in [(int(index), weight) for index, weight in exp]
        ]

    def input_html(self, exp: Terms, show_table: bool = True, show_all: bool = False) -> str:
        """Return a table of the row's values in the terms' columns, or in all columns."""
        from whyfast.plot._html import table_html
        from whyfast.plot._text_table import TextTable

        shown = range(len(self._row)) if show_all else [j for j, _ in exp]
        values = ["True" if j in self._levels else f"{self._row[j]:.6g}" for j in shown]
        pairs = zip(map(self._name, shown), values, strict=True)
        lines = [{"feature": str(name), "value": value} for name, value in pairs]
        return table_html(TextTable("The row", lines)) if show_table else ""


class LimeTabularExplainer(Explainer):
    """LIME (Ribeiro et al. 2016) for rows like the (n, p) `training_data`. Options are lime's."""

    def __init__(
        self,
        training_data: Any,
        mode: str = "classification",
        training_labels: Any = None,
        feature_names: Any = None,
        categorical_features: Any = None,
        categorical_names: Any = None,
        kernel_width: float | None = None,
        kernel: Any = None,
        verbose: bool = False,
        class_names: Any = None,
        feature_selection: str = "auto",
        discretize_continuous: bool = True,
        discretizer: Any = "quartile",
        sample_around_instance: bool = False,
        random_state: Any = None,
        training_data_stats: Any = None,
    ) -> None:
        super().__init__(kernel, verbose, feature_selection, random_state)
        check_mode(mode)
        is_sparse = sparse.issparse(training_data)
        data = training_data.tocsc(copy=True) if is_sparse else as_float_array(training_data, 2)
        self._training, width = data, data.shape[1]
        self.mode, self.class_names = mode, class_names
        self.sample_around_instance = sample_around_instance
        self.training_data_stats = training_data_stats
        self.kernel_width = 0.75 * math.sqrt(width) if kernel_width is None else kernel_width
        self.feature_names = [*(map(str, range(width)) if feature_names is None else feature_names)]
        if len(self.feature_names) < width:
            raise InputError(f"{len(self.feature_names)} feature_names for {width} columns.")
        self.categorical_names = categorical_names or {}
        categorical = [] if categorical_features is None else [*map(int, categorical_features)]
        self._levels = {j: _level_names(self.categorical_names, j) for j in categorical}
        self.discretizer: BaseDiscretizer | None = None
        if discretize_continuous and not is_sparse:
            self.discretizer = self._discretizer(discretizer, training_labels)
        self.categorical_features = [*range(width)] if self.discretizer else categorical
        if training_data_stats:
            self._training = self._simulate_training(training_data_stats)

    def _discretizer(self, kind: Any, labels: Any) -> BaseDiscretizer:
        given = self._training, self._levels, self.feature_names, labels, self.random_state
        if self.training_data_stats:
            return StatsDiscretizer(*given, self.training_data_stats)
        if isinstance(kind, BaseDiscretizer):
            return kind
        check_choice("discretizer", kind, _DISCRETIZERS)
        return _DISCRETIZERS[kind](*given)

    def _simulate_training(self, stats: Any) -> Floats:
        """Draw rows that have the given statistics, in place of the training data."""
        if lacking := [key for key in _STATISTICS if key not in stats]:
            raise InputError(f"training_data_stats lacks {format_list(lacking)}.")
        if self.discretizer is None:
            raise InputError("training_data_stats needs dense data and discretize_continuous=True.")
        columns = []
        for j in self.categorical_features:
            counts = np.array(stats["feature_frequencies"][j], np.float64)
            values, frequencies = stats["feature_values"][j], counts / counts.sum()
            columns.append(self.random_state.choice(values, _SIMULATED_ROWS, p=frequencies))
        return self.discretizer.undiscretize(np.column_stack(columns))

    @cached_property
    def _counts(self) -> dict[int, Any]:
        data = self.discretizer.discretize(self._training) if self.discretizer else self._training
        return {j: np.unique(data[:, j], return_counts=True) for j in self.categorical_features}

    @property
    def feature_values(self) -> dict[int, list[Any]]:
        """The levels or bins that occur in each categorical or discretized column."""
        return {j: list(values) for j, (values, _) in self._counts.items()}

    @property
    def feature_frequencies(self) -> dict[int, Floats]:
        """The fraction of the training rows in each of those levels or bins."""
        return {j: counts / counts.sum() for j, (_, counts) in self._counts.items()}

    def explain_instance(
        self,
        data_row: Any,
        predict_fn: Any,
        labels: Any = (1,),
        top_labels: int | None = None,
        num_features: int = 10,
        num_samples: int = 5000,
        distance_metric: str = "euclidean",
        model_regressor: Any = None,
    ) -> Explanation:
        """Explain a row, (p,) or sparse (1, p), by a function from (n, p) to (n, k) or (n,)."""
        row = data_row if sparse.issparse(data_row) else as_float_array(data_row, 1)[None]
        options = labels, top_labels, num_features, num_samples, distance_metric, model_regressor
        return self.explain_rows(row, predict_fn, *options)[0]

    def explain_rows(
        self,
        rows: Any,
        predict_fn: Any,
        labels: Any = (1,),
        top_labels: int | None = None,
        num_features: int = 10,
        num_samples: int = 5000,
        distance_metric: str = "euclidean",
        model_regressor: Any = None,
    ) -> list[Explanation]:
        """Explain (n, p) rows at once. Dense rows share their neighbours."""
        check_distance(distance_metric, "euclidean")
        width = self._training.shape[1]
        options = self._options(num_features, width, num_samples, model_regressor)
        if self.discretizer:
            options["seed"] += draw_seed(self.discretizer.random_state) << 31
        is_sparse = sparse.issparse(rows)
        given: Any = sparse.csr_matrix(rows) if is_sparse else as_float_array(rows, 2)
        if given.shape[1] != width:
            raise InputError(f"The row has {given.shape[1]} values, but the data {width} columns.")
        dense = given.toarray() if is_sparse else given
        if is_sparse:
            fits = [self._sparse_fit(row, predict_fn, options) for row in dense]
        else:
            fits = self._fits(dense, predict_fn, self._background, range(width), options)
        if fits:
            self._check_outputs(fits[0], lambda: predict_fn(given[:1]))
        return [
            self._explanation(row, fit, predict_fn, labels, top_labels, num_features)
            for row, fit in zip(dense, fits, strict=True)
        ]

    @cached_property
    def _background(self) -> Any:
        """The rows that neighbours draw from. Each call sorts them, so long data become quantiles.

        Columns are drawn on their own, so it does not matter which values share a row.
        """
        count = self._training.shape[0]
        if count <= _QUANTILES or sparse.issparse(self._training):
            return self._training
        ranks = (2 * np.arange(_QUANTILES) + 1) * count // (2 * _QUANTILES)
        return np.column_stack([np.sort(column)[ranks] for column in self._training.T])

    @allowing_random_models()
    def _fits(
        self, rows: Floats, model: Any, background: Any, columns: Any, options: dict[str, Any]
    ) -> list[Fit]:
        """Fit the local models of rows that hold only the given columns."""
        categorical = [position for position, j in enumerate(columns) if j in self._levels]
        bins, sampling = None, "around" if self.sample_around_instance else "normal"
        if self.discretizer:
            cuts = self.discretizer.cuts
            bins = {
                i: cuts[j] for i, j in enumerate(columns) if j in cuts and j not in self._levels
            }
            sampling = "background" if self.training_data_stats else "normal"
        options = options | {"bins": bins, "categorical": categorical, "sampling": sampling}
        background = background.toarray() if sparse.issparse(background) else background
        options["kernel_width"] = self.kernel_width
        result = native.lime(model, rows, background=background, **options)
        return split_fits(result, model)

    def _sparse_fit(self, row: Floats, model: Any, options: dict[str, Any]) -> Fit:
        """Fit the local model of a sparse row, whose zeros stay zero in all neighbours."""
        columns = np.flatnonzero(row)
        background = self._training[:, columns] if len(columns) else np.zeros((1, 1))
        columns = columns if len(columns) else np.zeros(1, np.intp)
        expansion = sparse.eye(len(row), format="csr")[columns]

        def predict(values: Floats) -> Any:
            return model(sparse.csr_matrix(values) @ expansion)

        (fit,) = self._fits(row[None, columns], predict, background, columns, options)
        return fit._replace(weights=fit.weights @ expansion)

    def _check_outputs(self, fit: Fit, predict: Any) -> None:
        outputs = len(fit.predictions)
        if self.mode == "regression":
            if outputs > 1:
                raise InputError(f"A regression has one output, but the model gives {outputs}.")
            return
        check_probabilities(fit, predict)
        names = map(str, range(outputs)) if self.class_names is None else self.class_names
        self.class_names = list(names)
        if abs(fit.predictions.sum() - 1) > 1e-5:
            warnings.warn("The model's outputs do not sum to 1, as probabilities do.", stacklevel=4)

    def _explanation(
        self, row: Floats, fit: Fit, model: Any, labels: Any, top: int | None, num_features: int
    ) -> Explanation:
        mapper = TableDomainMapper(self.feature_names, row, self._levels, self.discretizer)
        explanation = Explanation(mapper, self.mode, self.class_names)
        if self.mode == "classification":
            explanation.predict_proba = fit.predictions.copy()
            self._fill(explanation, fit, labels, top, num_features)
            return explanation
        self._fill(explanation, fit, [0], None, num_features)
        explanation.intercept[1] = explanation.intercept[0]
        explanation.local_exp[1] = explanation.local_exp[0]
        explanation.local_exp[0] = [(j, -weight) for j, weight in explanation.local_exp[1]]
        explanation.predicted_value = fit.predictions[0]
        explanation.predict_training = partial(_predict_sample, model, self._training)
        return explanation


class RecurrentTabularExplainer(LimeTabularExplainer):
    """LIME for series: `training_data` is (n, steps, p), and each cell is a feature."""

    def __init__(
        self,
        training_data: Any,
        mode: str = "classification",
        training_labels: Any = None,
        feature_names: Any = None,
        *arguments: Any,
        **options: Any,
    ) -> None:
        series = as_float_array(training_data, 3)
        _, self.n_timesteps, self.n_features = series.shape
        names = range(self.n_features) if feature_names is None else feature_names
        cells = [f"{name}_t-{lag}" for name in names for lag in reversed(range(self.n_timesteps))]
        flat = series.swapaxes(1, 2).reshape(len(series), -1)
        super().__init__(flat, mode, training_labels, cells, *arguments, **options)

    def explain_instance(  # type: ignore[override]
        self, data_row: Any, classifier_fn: Any, *arguments: Any, **options: Any
    ) -> Explanation:
        """Explain a series, (steps, p), by a function of (n, steps, p) arrays."""

        def predict(flat: Floats) -> Any:
            return classifier_fn(flat.reshape(-1, self.n_features, self.n_timesteps).swapaxes(1, 2))

        row = np.asarray(data_row).reshape(self.n_timesteps, self.n_features).T.ravel()
        return super().explain_instance(row, predict, *arguments, **options)


def as_float_array(data: Any, axes: int) -> Floats:
    """Copy the data as a float64 array, which must have so many axes."""
    try:
        array = np.array(data, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            "The data must be numbers, with categories as codes. whyfast's own functions take "
            "frames of any types."
        ) from error
    if array.ndim != axes:
        raise InputError(f"Expected an array with {axes} axes, but its shape is {array.shape}.")
    return array


def _level_names(categorical_names: Any, column: int) -> Any:
    """Return a column's level names. As in lime, a list names no column, and codes are shown."""
    return categorical_names.get(column) if isinstance(categorical_names, Mapping) else None


def _predict_sample(model: Any, training: Any) -> Any:
    return model(training[:: -(-training.shape[0] // _RANGE_ROWS)].copy())
