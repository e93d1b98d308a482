"""Maskers of table rows, which hold a background. Explainers read that and do not call them."""

import logging
from typing import Any

import numpy as np

from whyfast._base.extras import require
from whyfast._base.validation import check_choice
from whyfast._tables.containers import unpack
from whyfast.compat.shap.maskers._masker import Masker
from whyfast.compat.shap.utils._clustering import hclust
from whyfast.compat.shap.utils._exceptions import DimensionError, InvalidClusteringError
from whyfast.compat.shap.utils._general import as_array, is_frame, is_sparse, sample


class Background(Masker):
    """A table, or a mapping with its "mean" and "cov".

    Attributes:
        table: The rows, with their names and dtypes.
        data: The same as an array.
    """

    def __init__(self, data: Any) -> None:
        data = unpack(data, "data")
        if isinstance(data, dict):
            self.mean, self.cov = data["mean"], data.get("cov")
            data = np.asarray(self.mean).reshape(1, -1)
        self.output_dataframe = is_frame(data)
        if self.output_dataframe:
            self.feature_names = data.columns
        self.table: Any = np.asarray(data) if isinstance(data, list | tuple) else data
        self.data = self.table if is_sparse(data) else as_array(data)
        if self.data.ndim != 2:
            raise DimensionError(f"A background has rows and columns, not shape {self.data.shape}.")
        self.shape = self.data.shape


class Tabular(Background):
    """Hidden features take their values from each background row in turn."""

    def __init__(self, data: Any, max_samples: int | None = None, clustering: Any = None) -> None:
        data = unpack(data, "data")
        if max_samples is not None and (count := np.shape(data)[:1]) > (max_samples,):
            message = "Keeping max_samples=%d of the background's %d rows."
            logging.getLogger("shap").warning(message, max_samples, *count)
            data = sample(data, max_samples)
        super().__init__(data)
        if clustering is not None and not isinstance(clustering, str | np.ndarray):
            raise InvalidClusteringError("clustering must be a metric's name or a linkage matrix.")
        is_metric = isinstance(clustering, str)
        self.clustering: Any = (
            hclust(self.table, metric=str(clustering)) if is_metric else clustering
        )
        self.max_samples, self.partition = max_samples, None

    def __call__(self, mask: Any, x: Any) -> Any:
        """The background with x's values where the mask is True.

        A mask of integers lists the features to flip, one after another; a negative entry flips
        feature `-entry - 1` together with the next. That gives the rows after each flip, and
        which of them changed.
        """
        mask, differs = np.asarray(self._standardize_mask(mask, x)), ~self.invariants(x)
        if mask.dtype == bool:
            rows = self._as_frame_if_needed(np.where(mask, x, self.data))
            return rows if self.output_dataframe else (rows,)
        flips = np.where(mask < 0, -mask - 1, mask)[:, None] == np.arange(self.shape[1])
        masks = np.logical_xor.accumulate(flips)[mask >= 0]
        changed = np.diff(masks, axis=0, prepend=False) @ differs.T
        changed[:1] = True
        rows = np.where(masks[:, None], x, self.data).reshape(-1, self.shape[1])
        return (self._as_frame_if_needed(rows),), changed

    def invariants(self, x: Any) -> Any:
        """Which cells of the background hold the value that x has in their column."""
        if np.shape(x) != self.shape[1:]:
            raise DimensionError(f"A row must have shape {self.shape[1:]}, not {np.shape(x)}.")
        return np.asarray(x) == self.data

    def _as_frame_if_needed(self, rows: Any) -> Any:
        if not self.output_dataframe:
            return rows
        return require("pandas", "pandas").DataFrame(rows, columns=self.feature_names)


class Independent(Tabular):
    """Each feature is hidden on its own. With `max_samples`, exactly so many rows are used.

    Without it all rows count, and an explainer samples them where that is much faster.
    """

    def __init__(self, data: Any, max_samples: int | None = None) -> None:
        super().__init__(data, max_samples)


class Partition(Tabular):
    """Features are hidden along a clustering: a linkage matrix, or one of SciPy's metrics."""

    def __init__(
        self, data: Any, max_samples: int | None = None, clustering: Any = "correlation"
    ) -> None:
        super().__init__(data, max_samples, clustering)


class Impute(Background):
    """Hidden features are conditioned on the others, as in a Gaussian. For `LinearExplainer`."""

    def __init__(self, data: Any, method: str = "linear") -> None:
        check_choice("method", method, ("linear",))
        super().__init__(data)
        self.method = method
