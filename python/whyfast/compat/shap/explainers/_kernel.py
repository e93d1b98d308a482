"""`KernelExplainer` and `SamplingExplainer`: any function, against a weighted background."""

import math
import re
import time
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from whyfast._base.extras import require
from whyfast._base.validation import check_int, check_seed, format_list
from whyfast._tables.column import is_missing
from whyfast._tables.containers import unpack
from whyfast.compat._unsupported import check_unsupported
from whyfast.compat.shap import links
from whyfast.compat.shap._algorithms.feature_selection import keep_largest
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap.explainers._explainer import Explainer
from whyfast.compat.shap.explainers._messages import in_shap_terms
from whyfast.compat.shap.explainers._request import Request
from whyfast.compat.shap.explainers._rows import InputRows, ShapArrays
from whyfast.compat.shap.explainers._table_game import TableGame, fitted_names
from whyfast.compat.shap.models import Model
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.compat.shap.utils._general import is_frame, is_series, is_sparse
from whyfast.compat.shap.utils._legacy import DenseData
from whyfast.errors import InputError, InputTypeError

_CALL_OPTIONS: dict[str, Any] = {
    "nsamples": "auto",
    "l1_reg": False,
    "silent": False,
    # These change no value: the first two save memory and time in shap, which ignores the last.
    "gc_collect": False,
    "min_samples_per_feature": 100,
    "check_additivity": True,
}
_MIN_PROBABILITY = 1e-15


class KernelExplainer(Explainer):
    """KernelSHAP (Lundberg and Lee 2017). A tree or linear model's own method is exact.

    Args:
        model: The function. It gets arrays; or frames, with `keep_index=True` or if it is a method
            of an estimator that was fitted on one.
        data: The background: a table, one row, or what `kmeans` gives.
        feature_names: The names of an array's columns.
        link: "identity" or "logit", which applies to the mean output.
        kwargs: `keep_index`, `random_state`, and defaults for the options of `shap_values`.
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        feature_names: Any = None,
        link: Any = "identity",
        **kwargs: Any,
    ) -> None:
        if str(link) not in ("identity", "logit") or not callable(model):
            raise InputTypeError('model must be a function, and link "identity" or "logit".')
        check_unsupported(
            type(self).__name__, keep_index_ordered=kwargs.pop("keep_index_ordered", None)
        )
        self.keep_index = kwargs.pop("keep_index", False)
        self.seed = check_seed(kwargs.pop("random_state", None) or 0)
        self._defaults = _CALL_OPTIONS | self._check_options(kwargs)
        data = data.to_frame().T.infer_objects() if is_series(data) else unpack(data, "data")
        self._columns = list(data.columns) if is_frame(data) else None
        if self._columns and not data.columns.is_unique:
            raise InputError(
                "Background data must have unique column names; rename the repeated ones."
            )
        self.data = data if isinstance(data, DenseData) else _as_dense_data(data, self._columns)
        self.N, self.P = self.data.data.shape
        self.model, self.link = Model(model), getattr(links, str(link))
        self.feature_names = self.data_feature_names = (
            self._columns if feature_names is None else feature_names
        )
        model_names, table = fitted_names(model), data if is_frame(data) else self.data.data
        has_names = model_names and sorted(model_names) == sorted(map(str, self.data.group_names))
        if has_names and not is_frame(table):
            table = require("pandas", "pandas").DataFrame(table, columns=self.data.group_names)
        self._takes_frames = is_frame(table) and (self.keep_index or model_names is not None)
        self._game = TableGame(
            model,
            table if self._takes_frames else self.data.data,
            weights=self.data.weights,
            link=links.identity if self.link is links.identity else _finite_logit,
            rows_per_mask=self._rows_per_mask(),
        )
        self.vector_out, self.D = bool(self._game.output_shape), math.prod(self._game.output_shape)

    @cached_property
    def expected_value(self) -> Any:
        """The link of the background's mean output: a number, or one for each output."""
        base_values = self._game.base_values()
        return base_values if self.vector_out else float(base_values[0])

    @property
    def linkfv(self) -> Any:
        """The link, as a function of arrays."""
        return self.link

    @property
    def fnull(self) -> Any:
        """The background's mean output, (k,)."""
        link = links.logit if self.link is links.logit else links.identity
        return link.inverse(np.atleast_1d(self.expected_value))

    def __call__(
        self, X: Any, l1_reg: Any = None, silent: Any = None, **kwargs: Any
    ) -> Explanation:
        """Explain the rows, with the options of `shap_values`."""
        given = {"l1_reg": l1_reg, "silent": silent}
        kwargs |= {name: value for name, value in given.items() if value is not None}
        started = time.perf_counter()
        values, rows = self.shap_values(X, **kwargs), InputRows.from_data(X)
        is_grouped = self.data.groups_size != self.P
        return Explanation(
            values,
            np.tile(self.expected_value, (len(values), 1) if self.vector_out else len(values)),
            None if is_grouped else rows.data,
            feature_names=self.data.group_names if is_grouped else rows.names or self.feature_names,
            compute_time=time.perf_counter() - started,
        )

    @in_shap_terms(background="data", budget="nsamples")
    def shap_values(self, X: Any, **kwargs: Any) -> Any:
        """Return the SHAP values, (n, p) or (n, p, k); without the first axis for one row.

        Args:
            X: The rows.
            kwargs: `nsamples`, the masks for a row. `l1_reg`, to keep only "num_features(k)", those
                that pass "aic" or "bic", or those above a lasso's threshold; by default all stay.
                `silent`, to show no progress.
        """
        options, rows = self._defaults | self._check_options(kwargs), InputRows.from_data(X)
        order = self._background_positions(rows)
        if self._takes_frames:
            rows = InputRows.from_data(rows.given, self._game.names)
        elif rows.names is not None:
            rows = InputRows.from_data(np.asarray(rows.given)[..., np.argsort(order)])
        request = self._request(options["nsamples"], silent=options["silent"])
        values = _apply_l1_reg(self._game.explain(rows, request), options["l1_reg"], request.masks)
        if not self._takes_frames and request.groups is None and order != sorted(order):
            values = values[:, order]
        values = values if self.vector_out else values[..., 0]
        return values[0] if rows.is_single else values

    def explain(self, incoming_instance: Any, **kwargs: Any) -> Any:
        """Return the SHAP values of a table's one row, (p,) or (p, k)."""
        return self.shap_values(incoming_instance, **kwargs)[0]

    @staticmethod
    def not_equal(i: Any, j: Any) -> int:
        """1 if two cells differ for a model, and 0 if they are equal or both missing."""
        return int(not (is_missing(i) and is_missing(j)) and bool(np.any(i != j)))

    def _rows_per_mask(self) -> int:
        return int(self.N)

    def _default_masks(self) -> int:
        return int(2 * self.P + 2048)

    def _request(self, nsamples: Any, *, silent: bool) -> Request:
        is_chosen, groups = nsamples != "auto", None
        if self.data.groups_size != self.P:
            pairs = zip(self.data.group_names, self.data.groups, strict=False)
            groups = {f"{name} ": [int(i) for i in columns] for name, columns in pairs}
            if (firsts := [min(columns) for columns in groups.values()]) != sorted(firsts):
                raise InputError("List the groups in the order of their first columns.")
        masks = check_int("nsamples", nsamples) if is_chosen else self._default_masks()
        return Request(masks, chosen=is_chosen, groups=groups, seed=self.seed or 0, silent=silent)

    def _background_positions(self, rows: InputRows) -> list[int]:
        """Return the position of each of X's columns in the background."""
        names = rows.names or []
        if len(set(names)) < len(names):
            raise InputError("X must have unique column names; rename the repeated ones.")
        if self._columns is None or not names or (rows.is_single and names == [*range(self.P)]):
            return list(range(rows.given.shape[-1]))
        if set(names) != set(self._columns):
            raise InputError(
                f"X and the background need the same column names. X has {format_list(names)}, "
                f"and the background {format_list(self._columns)}."
            )
        positions = {name: i for i, name in enumerate(self._columns)}
        return [positions[name] for name in names]

    def _check_options(self, options: dict[str, Any]) -> dict[str, Any]:
        if unknown := set(options) - set(_CALL_OPTIONS):
            raise InputTypeError(
                f"{type(self).__name__} has no option {format_list(sorted(unknown))}."
            )
        return options


class SamplingExplainer(KernelExplainer):
    """Sampled SHAP values, where `nsamples` counts model rows however large the background is."""

    def __call__(self, X: Any, y: Any = None, nsamples: Any = 2000) -> Explanation:  # type: ignore[override]
        """Explain the rows. As in shap, y is not used."""
        return super().__call__(X, nsamples=nsamples)

    def _rows_per_mask(self) -> int:
        return 1

    def _default_masks(self) -> int:
        return int(1000 * self.P)


def _as_dense_data(data: Any, columns: list[Any] | None) -> DenseData:
    array = data if is_sparse(data) else np.atleast_2d(np.asarray(data))
    if array.ndim > 2:
        raise DimensionError(
            f"data must have rows and columns, but its shape is {array.shape}. Flatten it and X "
            "with reshape(len(data), -1), and restore the shape inside the function."
        )
    return DenseData(array, columns or [str(i) for i in range(array.shape[1])])


def _finite_logit(probabilities: Any) -> Any:
    """Forests give probabilities of exactly 0 and 1."""
    return links.logit(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


def _apply_l1_reg(arrays: ShapArrays, l1_reg: Any, masks: int) -> Any:
    values, width = arrays.values, arrays.values.shape[1]
    if not l1_reg:
        return values
    if l1_reg in ("auto", "aic", "bic") and arrays.errors is not None:
        # An unknown error is no reason to drop a value.
        errors = np.nan_to_num(arrays.errors)
        threshold = errors * math.sqrt(math.log(masks) if l1_reg == "bic" else 2)
        return keep_largest(values, above=threshold)
    if count := re.fullmatch(r"(?:num_features|rank)\(([1-9]\d*)\)", str(l1_reg)):
        return keep_largest(values, max_features=int(count[1]))
    if not isinstance(l1_reg, Real) or l1_reg < 0:
        raise InputError(f'l1_reg is {l1_reg!r}; use "num_features(k)", "aic", "bic" or a number.')
    # The lasso's threshold, when the masks' kernel weights sum to 1 and each mask counts twice.
    weights = sum(1 / (size * (width - size)) for size in range(1, width))
    return keep_largest(values, above=2 * min(masks, 2**width - 2) * weights * float(l1_reg))
