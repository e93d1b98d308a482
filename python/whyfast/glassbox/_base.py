"""Base classes of the glass-box models: input validation, printing and plotting.

Some error messages use the exact words that scikit-learn's estimator checks look for.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from whyfast._base.typing import Data, Floats
from whyfast._base.validation import check_weights, format_list
from whyfast._tables import Table, read_like, read_table
from whyfast._tables.column import is_missing
from whyfast._tables.records import as_records
from whyfast.errors import InputError, InputTypeError


class TrainingData(NamedTuple):
    """The training rows, their (n,) targets and their (n,) positive sample weights."""

    table: Table
    targets: NDArray[Any]
    weights: Floats


class GlassBox(BaseEstimator, ABC):  # type: ignore[misc]
    """An interpretable estimator. `print(model)` shows everything it has learned.

    Attributes:
        schema_: The training columns. Later tables are matched to them by name.
        n_features_in_: The number of training columns.
        feature_names_in_: Their names, if they had any.
    """

    @property
    def size_(self) -> dict[str, float]:
        """The model's complexity, such as `{"terms": 4}` or `{"rules": 3, ...}`."""
        check_is_fitted(self)
        return self._size()

    def __str__(self) -> str:
        """Describe the fitted model; before fitting, list its options."""
        return self._text() if self.__sklearn_is_fitted__() else repr(self)

    def plot(self, **options: Any) -> Any:
        """Draw the model with the matching function of `whyfast.plot`, and return the axes."""
        check_is_fitted(self)
        from whyfast.plot import draw

        return draw(self._plot_data(), **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file without pickle, which `whyfast.load` opens."""
        check_is_fitted(self)
        from whyfast._saved.glassbox import save_glassbox

        save_glassbox(path, self)

    @abstractmethod
    def _size(self) -> dict[str, float]: ...

    @abstractmethod
    def _text(self) -> str: ...

    @abstractmethod
    def _plot_data(self) -> Any:
        """Return the result that `plot` draws."""

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether `fit` got further than reading its input."""
        input_attributes = {"schema_", "n_features_in_", "feature_names_in_", "classes_"}
        return any(name.endswith("_") for name in vars(self).keys() - input_attributes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags

    def _read_training(self, X: Data, y: Any, sample_weight: Any = None) -> TrainingData:
        """Clear any earlier fit and validate the training data, dropping rows of zero weight."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        table = self._check_values(read_table(_as_table_input(X)))
        targets = y if _is_numeric_array(y, ndim=1) else column_or_1d(y, warn=True)
        if len(targets) != len(table):
            raise InputError(f"X has {len(table):,} rows, but y has {len(targets):,}.")
        if targets.dtype == object and any(map(is_missing, targets)):
            raise InputError("y has missing values (NaN or None). Drop those rows.")
        if targets.dtype.kind == "f" and not np.isfinite(targets).all():
            raise InputError("y has missing or infinite values (NaN or inf). Drop those rows.")
        self.schema_, self.n_features_in_ = table.schema, table.width
        if table.schema.named and all(isinstance(label, str) for label in table.schema.labels):
            self.feature_names_in_ = np.array(table.schema.names, dtype=object)
        weights = check_weights("sample_weight", sample_weight, len(table))
        if weights is None or weights.all():
            return TrainingData(table, targets, np.ones(len(table)) if weights is None else weights)
        kept = np.flatnonzero(weights)
        return TrainingData(table.take(kept), targets[kept], weights[kept])

    def _read(self, X: Data) -> Table:
        """Read rows to predict. An unseen level gets a code after the known ones."""
        check_is_fitted(self)
        if as_records(X):
            return self._check_values(read_like(self.schema_, X))
        data = _as_table_input(X)
        by_name = self.schema_.named and hasattr(data, "columns")
        if not by_name and data.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {data.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return self._check_values(read_like(self.schema_, data))

    def _check_values(self, table: Table) -> Table:
        if not len(table):
            raise InputError("X has no rows.")
        for _, rows in table.chunks():
            if (infinite := np.isinf(rows)).any():
                name = table.schema.names[infinite.any(axis=0).argmax()]
                raise InputError(f"Column {name!r} holds inf. Replace it with a finite number.")
        return table


class GlassBoxRegressor(RegressorMixin, GlassBox):  # type: ignore[misc]
    """A glass-box regressor with a single target."""

    def _read_training(self, X: Data, y: Any, sample_weight: Any = None) -> TrainingData:
        table, targets, weights = super()._read_training(X, y, sample_weight)
        try:
            # Objects may be numbers; text, dates and complex numbers are not.
            casting: Any = "unsafe" if targets.dtype == object else "same_kind"
            return TrainingData(table, targets.astype(np.float64, casting=casting), weights)
        except (TypeError, ValueError) as error:
            raise InputTypeError("y must hold numbers. For labels, use a classifier.") from error


class GlassBoxClassifier(ClassifierMixin, GlassBox):  # type: ignore[misc]
    """A glass-box classifier.

    Attributes:
        classes_: The labels, sorted.
    """

    @abstractmethod
    def predict_proba(self, X: Data) -> Floats:
        """Predict class probabilities, (n, classes)."""

    def predict(self, X: Data) -> NDArray[Any]:
        """Predict the most probable labels, (n,)."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _read_training(self, X: Data, y: Any, sample_weight: Any = None) -> TrainingData:
        """Read the training data, with each label encoded as its index in `classes_`."""
        table, targets, weights = super()._read_training(X, y, sample_weight)
        if targets.dtype.kind not in "biuU":  # Those are always labels, and the check is slow.
            check_classification_targets(targets)
        self.classes_ = np.unique(targets)
        class_names = format_list(self.classes_.tolist())
        if len(self.classes_) == 1:
            where = "" if sample_weight is None else " where sample_weight is above 0"
            raise InputError(
                f"y has only one class{where}, {class_names}, so there is nothing to tell apart."
            )
        return TrainingData(table, self.classes_.searchsorted(targets), weights)


def _is_numeric_array(data: Any, ndim: int) -> bool:
    """Return whether scikit-learn's checks, which take as long as a small fit, can be skipped."""
    is_array = type(data) is np.ndarray
    return is_array and data.ndim == ndim and data.size > 0 and data.dtype.kind in "fiub"


def _as_table_input(X: Data) -> Data:
    """Return a frame unchanged, and anything else as an array validated by scikit-learn."""
    if hasattr(X, "columns") or as_records(X) or _is_numeric_array(X, ndim=2):
        return X
    data = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    if isinstance(X, list | tuple) and data.dtype.kind in "SU":
        # NumPy has turned the numbers beside text into text.
        data = np.array(X, dtype=object)
    if data.dtype == object and not all(isinstance(cell, Hashable) for cell in data.flat):
        raise InputTypeError("The argument must be a table with a string or a number in each cell.")
    return X if isinstance(X, np.ma.MaskedArray) else data
