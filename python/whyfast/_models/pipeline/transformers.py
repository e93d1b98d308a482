"""Trace a table through scikit-learn transformers in which each output depends on one input.

Only scikit-learn's own classes are traced, since a subclass may do anything.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn import config_context, get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, get_tags

from whyfast._models.overrides import overridden_method
from whyfast._models.pipeline.graph import (
    OBJECT,
    DerivedColumn,
    Form,
    Step,
    StepInput,
    TransformType,
    Values,
)
from whyfast._models.pipeline.input_types import (
    ANY,
    FLOATS,
    NUMBERS,
    OBJECTS,
    Conversion,
    as_frame,
    convert_input,
    for_arithmetic,
    for_encoder,
    require_one_marker,
)
from whyfast._models.pipeline.intervals import probing
from whyfast._models.pipeline.steps import (
    Columnwise,
    LookupStep,
    MonotonicStep,
    NumericStep,
    cast_to,
)
from whyfast._tables.column import FLOAT64, is_missing
from whyfast._tables.column_reader import canonical_marker
from whyfast.errors import UnreadableModelError

# Each monotonic ufunc, with an approximate inverse and the smallest value of its domain.
_MONOTONIC_UFUNCS: dict[Any, tuple[Any, float | None]] = {
    np.log1p: (np.expm1, -1.0),
    np.log: (np.exp, 0.0),
    np.log2: (np.exp2, 0.0),
    np.log10: (partial(np.power, 10.0), 0.0),
    np.sqrt: (np.square, 0.0),
    np.cbrt: (lambda block: block**3, None),
    np.exp: (np.log, None),
    np.expm1: (np.log1p, None),
    np.arcsinh: (np.sinh, None),
    np.arctan: (np.tan, None),
    np.tanh: (np.arctanh, None),
}


def trace_transformer(step: Any, X: StepInput) -> StepInput:
    """Return the table that a fitted transformer produces from `X`.

    Raises:
        UnreadableModelError: If some output may depend on more than one column.
    """
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return X
    kind = type(step)
    tracer = _trace_selector if isinstance(step, SelectorMixin) else _TRACERS.get(kind.__name__)
    if tracer is None or not kind.__module__.startswith("sklearn."):
        raise UnreadableModelError(f"{kind.__name__} is not known to treat each column by itself.")
    if method := overridden_method(step, "sklearn"):
        raise UnreadableModelError(f"{kind.__name__} has a {method} of its own.")
    if tracer not in (_trace_pipeline, _trace_column_transformer):
        X.require_width(getattr(step, "n_features_in_", len(X.columns)))
    with probing():
        return tracer(step, X)


def has_tracer(step: Any) -> bool:
    return isinstance(step, SelectorMixin) or type(step).__name__ in _TRACERS


def _trace_pipeline(pipeline: Any, X: StepInput) -> StepInput:
    for _, step in pipeline.steps:
        X = trace_transformer(step, X)
    return X


def _trace_column_transformer(step: Any, X: StepInput) -> StepInput:
    chosen, positions = step._transformer_to_input_indices, _input_positions(step, X)
    parts = [
        (inner, X.select([positions[i] for i in chosen[name]]))
        for name, inner, _ in step.transformers_
        if inner != "drop"
    ]
    return _concatenate(step, X, parts, sparse=step.sparse_output_)


def _input_positions(step: Any, X: StepInput) -> Sequence[int] | dict[int, int]:
    """Map a ColumnTransformer's inputs to positions. The frame may lack dropped columns."""
    schema = X.graph.schema
    if schema.optional and X.form == "frame" and X.columns is X.graph.roots:
        names = enumerate(step.feature_names_in_)
        return {i: schema.positions[name] for i, name in names if name in schema.positions}
    X.require_width(step.n_features_in_)
    return range(len(X.columns))


def _trace_feature_union(step: Any, X: StepInput) -> StepInput:
    return _concatenate(step, X, [(inner, X) for _, inner in step.transformer_list])


def _concatenate(
    step: Any, X: StepInput, parts: list[tuple[Any, StepInput]], sparse: bool | None = None
) -> StepInput:
    """Concatenate the outputs of transformers; by default sparse if any of them is."""
    if step.transformer_weights:
        raise UnreadableModelError(f"{type(step).__name__} has transformer_weights.")
    outputs = [
        trace_transformer(inner, part) for inner, part in parts if inner != "drop" and part.columns
    ]
    if outputs and _output_library(step) and all(part.form == "frame" for part in outputs):
        frames = [_wrap_output(step, part) for part in outputs]
        return replace(frames[0], columns=[derived for part in frames for derived in part.columns])
    if sparse is None:
        sparse = any(part.form == "sparse" for part in outputs)
    outputs = [convert_input(part, NUMBERS) if sparse else _densify(part) for part in outputs]
    dtype = np.result_type(*[part.array_type for part in outputs] or [FLOAT64])
    columns = [derived for part in outputs for derived in part.columns]
    return _wrap_output(step, StepInput(X.graph, columns, "sparse" if sparse else "array", dtype))


def _densify(X: StepInput) -> StepInput:
    if any(derived.stored_with for derived in X.columns):
        X = replace(X, columns=X.graph.add_step(Step(), X.columns, X.array_type))
    return convert_input(X, np.asarray)


def _output_library(step: Any) -> str | None:
    configured = getattr(step, "_sklearn_output_config", {}).get("transform")
    library: str = configured or get_config()["transform_output"]
    return None if library == "default" else library


def _wrap_output(step: Any, X: StepInput) -> StepInput:
    """Wrap a step's output in the frame that `set_output` requests, if any."""
    library = _output_library(step)
    # scikit-learn makes no frame for a FunctionTransformer that does not name its outputs.
    if library is None or not hasattr(step, "get_feature_names_out"):
        return X
    return as_frame(X, library)


def _trace_selector(step: Any, X: StepInput) -> StepInput:
    if not (_output_library(step) and X.form == "frame"):
        X = convert_input(X, ANY)
        X.require_range(np.finfo(np.float64).max, missing=get_tags(step).input_tags.allow_nan)
    return _wrap_output(step, X.select(step.get_support(indices=True)))


def _trace_function_transformer(step: Any, X: StepInput) -> StepInput:
    function, options = step.func, step.kw_args or {}
    if isinstance(function, partial) and not function.args:
        options = function.keywords | options
        function = function.func
    if step.validate:
        X = convert_input(X, NUMBERS).to_numeric()
        X.require_range(np.finfo(np.float64).max, missing=False)
    if function is None:
        return _wrap_output(step, X)
    # This is how scikit-learn's own trees convert their numeric columns.
    if function is check_array and options.keys() == {"dtype", "ensure_all_finite"}:
        return replace(cast_to(X, np.ravel(options["dtype"])[0]), form="array")
    if not isinstance(function, np.ufunc) or (function.nin, function.nout) != (1, 1) or options:
        name = getattr(function, "__name__", "a function")
        raise UnreadableModelError(f"{name} is not known to treat each column by itself.")
    if X.form == "frame" and not X.backend.converts_by_column:
        X = convert_input(X, np.asarray)
    X = X.to_numeric()
    columns = list(X.columns)
    given = [_ufunc_type(X, derived) for derived in columns]
    types = [np.result_type(function(np.ones(1, each)), np.float16) for each in given]
    for dtype in set(types):
        indices = [i for i, each in enumerate(types) if each == dtype]
        call = Columnwise(function, dtype, [1.0] * len(indices), range(len(indices)))
        traced: Step = NumericStep(call, missing=True)
        if function in _MONOTONIC_UFUNCS:
            inverse, minimum = _MONOTONIC_UFUNCS[function]
            traced = MonotonicStep(call, inverse, minimum=minimum, strict=False)
        traced.transformer, inputs = function, X.select(indices).columns
        is_frame = X.form == "frame"
        fields = {
            i: {"is_nullable": d.is_nullable and is_frame, "stored_with": d.stored_with}
            for i, d in enumerate(inputs)
        }
        outputs = X.graph.add_step(traced, inputs, dtype, fields=fields)
        for i, derived in zip(indices, outputs, strict=True):
            columns[i] = derived
    return _wrap_output(step, replace(X, columns=columns, known_type=types[0]))


def _ufunc_type(X: StepInput, derived: DerivedColumn) -> np.dtype[Any]:
    """Return the dtype that a ufunc receives. Arrow integers with nulls arrive as float64."""
    if X.form != "frame":
        return X.array_type
    column = X.graph.schema.columns[derived.source]
    has_nulls = hasattr(column.dtype, "pyarrow_dtype") and column.missing
    return FLOAT64 if derived.is_raw and has_nulls and derived.dtype.kind in "iu" else derived.dtype


def _columnwise(
    step: Any,
    X: StepInput,
    *,
    counts: Any = 1,
    sources: Sequence[int] | None = None,
    fillers: Sequence[Any] | None = None,
) -> Columnwise:
    """Wrap `transform` for plain arrays of the input's dtype, or of float64 for integers."""
    dtype = X.array_type if X.array_type.kind in "fO" else FLOAT64
    width = len(X.columns)
    if sources is None:
        sources = np.repeat(np.arange(width), counts).tolist()
    return Columnwise(_array_method(step, "transform", X), dtype, fillers or [1.0] * width, sources)


def _array_method(step: Any, method: str, X: StepInput) -> Callable[[Values], Any]:
    """Wrap a step's method for arrays without feature names."""
    bare = copy.copy(step)
    for setting in ("feature_names_in_", "_sklearn_output_config"):
        vars(bare).pop(setting, None)

    def call(block: Values) -> Any:
        with config_context(transform_output="default"):
            return getattr(bare, method)(csr_matrix(block) if X.form == "sparse" else block)

    return call


def _add_traced(
    step: Any,
    X: StepInput,
    traced: NumericStep | LookupStep,
    *,
    keeps_type: bool = False,
    stored_with: Sequence[DerivedColumn | None] = (),
) -> StepInput:
    """Add a traced step to the graph, and return its output. `keeps_type` keeps integers."""
    traced.transformer, example = step, traced.call.function(traced.call.block(1))
    if example.shape[1] != len(traced.call.sources):
        raise UnreadableModelError(f"The outputs of {type(step).__name__} cannot be told apart.")
    dtype = example.dtype if example.dtype.kind in "fiub" else OBJECT
    dtype = X.array_type if keeps_type and X.array_type.kind in "iub" else dtype
    fields = {i: {"stored_with": derived} for i, derived in enumerate(stored_with) if derived}
    columns = X.graph.add_step(traced, X.columns, dtype, traced.call.sources, fields)
    form: Form = "sparse" if issparse(example) else "array"
    return _wrap_output(step, StepInput(X.graph, columns, form, dtype))


def _numeric_input(X: StepInput, conversion: Conversion) -> StepInput:
    return for_arithmetic(convert_input(X, conversion).to_numeric())


def _trace_scaler(step: Any, X: StepInput) -> StepInput:
    X, name = _numeric_input(X, FLOATS), type(step).__name__
    if name == "QuantileTransformer" and X.form == "sparse":
        raise UnreadableModelError("QuantileTransformer does not keep the order of sparse values.")
    is_affine = name.endswith("Scaler") and not getattr(step, "clip", False)
    call = _columnwise(step, X)
    is_box_cox = vars(step).get("method") == "box-cox"
    minimum = float(np.finfo(call.dtype).smallest_subnormal) if is_box_cox else None
    inverse = _array_method(step, "inverse_transform", X)
    transform_type: TransformType = "affine" if is_affine else "ordered"
    traced = MonotonicStep(call, inverse, transform_type, minimum=minimum)
    return _add_traced(step, X, traced, stored_with=[derived.stored_with for derived in X.columns])


def _trace_power_transformer(step: Any, X: StepInput) -> StepInput:
    """Trace two steps, since the scaler raises where the power overflows."""
    power = copy.copy(step)
    power.standardize = False
    power._sklearn_output_config = {"transform": "default"}
    X = _trace_scaler(power, X)
    return _wrap_output(step, _trace_scaler(step._scaler, X) if step.standardize else X)


def _trace_discretizer(step: Any, X: StepInput) -> StepInput:
    X = _numeric_input(X, FLOATS)
    if step.dtype is not None:
        X = for_arithmetic(cast_to(X, step.dtype))
    call = _columnwise(step, X, counts=1 if step.encode == "ordinal" else step.n_bins_)
    edges = [np.asarray(bin_edges[1:-1], np.float64) for bin_edges in step.bin_edges_]
    return _add_traced(step, X, NumericStep(call, missing=False, edges=edges))


def _trace_binarizer(step: Any, X: StepInput) -> StepInput:
    X = _numeric_input(X, NUMBERS)
    call = _columnwise(step, X)
    edge = np.nextafter(np.array([step.threshold, call.dtype.type(step.threshold)], float), np.inf)
    traced = NumericStep(call, missing=False, edges=[edge] * len(X.columns))
    return _add_traced(step, X, traced, keeps_type=True)


def _trace_spline(step: Any, X: StepInput) -> StepInput:
    X = _numeric_input(X, NUMBERS)
    if step.extrapolation == "error":
        raise UnreadableModelError("SplineTransformer refuses values beyond its knots.")
    call = _columnwise(step, X, counts=step.n_features_out_ // len(X.columns))
    return _add_traced(step, X, NumericStep(call, missing=get_tags(step).input_tags.allow_nan))


def _trace_imputer(step: Any, X: StepInput) -> StepInput:
    _refuse_dates(step, X)
    if step.strategy in ("mean", "median"):
        X = _numeric_input(X, FLOATS)
    else:
        X = for_arithmetic(convert_input(X, OBJECTS if step._fit_dtype == OBJECT else ANY))
    if X.array_type == OBJECT:
        require_one_marker(X, [[step.missing_values]] * len(X.columns))
    fills = step.statistics_.tolist()
    is_empty = [canonical_marker(x) is math.nan and not step.keep_empty_features for x in fills]
    kept = [i for i in range(len(fills)) if not is_empty[i]]
    fillers = [1.0 if is_missing(fill) else fill for fill in fills]
    call = _columnwise(step, X, fillers=fillers)
    flagged = step.indicator_.features_.tolist() if step.add_indicator else []
    is_nan = is_missing(step.missing_values)
    traced = LookupStep(
        replace(call, sources=kept + flagged),
        [[step.missing_values]] * len(fills),
        "affine" if is_nan else "ordered",
        missing=[is_nan] * len(fills),
    )
    # Filling an entry of a sparse matrix with zero leaves it an entry.
    stored = [
        X.columns[i].stored_with or (X.columns[i] if fills[i] == 0 else None)
        for i in (kept if X.form == "sparse" else ())
    ]
    return _add_traced(step, X, traced, keeps_type=True, stored_with=stored)


def _trace_missing_indicator(step: Any, X: StepInput) -> StepInput:
    _refuse_dates(step, X)
    X = for_arithmetic(convert_input(X, ANY))
    if X.array_type == OBJECT:
        require_one_marker(X, [[step.missing_values]] * len(X.columns))
    flagged, width = step.features_.tolist(), len(X.columns)
    if step.error_on_new and not is_missing(step.missing_values):
        raise UnreadableModelError("MissingIndicator refuses a marker of its own in some columns.")
    is_nan = is_missing(step.missing_values)
    missing = [is_nan and (i in flagged or not step.error_on_new) for i in range(width)]
    call = _columnwise(step, X, sources=flagged)
    return _add_traced(
        step, X, LookupStep(call, [[step.missing_values]] * width, "steps", missing=missing)
    )


def _trace_encoder(step: Any, X: StepInput) -> StepInput:
    _refuse_dates(step, X)
    X, known = for_encoder(X), [levels.tolist() for levels in step.categories_]
    require_one_marker(X, known)
    counts = getattr(step, "_n_features_outs", 1)
    if getattr(step, "target_type_", None) == "multiclass":
        counts = len(step.classes_)
    call = _columnwise(step, X, counts=counts, fillers=[levels[0] for levels in known])
    is_numeric = all(x.dtype.kind in "fiub" for x in step.categories_) and X.array_type != OBJECT
    rejects_unknown = getattr(step, "handle_unknown", None) == "error"
    call = replace(call, dtype=FLOAT64 if is_numeric else OBJECT)
    traced = LookupStep(call, known, "steps", rejects_unknown=rejects_unknown)
    return _add_traced(step, X, traced)


def _refuse_dates(step: Any, X: StepInput) -> None:
    if any(derived.dtype.kind in "Mm" for derived in X.columns):
        raise UnreadableModelError(f"{type(step).__name__} reads dates.")


_TRACERS: dict[str, Callable[[Any, StepInput], StepInput]] = {
    "Pipeline": _trace_pipeline,
    "ColumnTransformer": _trace_column_transformer,
    "FeatureUnion": _trace_feature_union,
    "FrozenEstimator": lambda step, X: trace_transformer(step.estimator, X),
    "FunctionTransformer": _trace_function_transformer,
    "StandardScaler": _trace_scaler,
    "MinMaxScaler": _trace_scaler,
    "MaxAbsScaler": _trace_scaler,
    "RobustScaler": _trace_scaler,
    "QuantileTransformer": _trace_scaler,
    "PowerTransformer": _trace_power_transformer,
    "KBinsDiscretizer": _trace_discretizer,
    "Binarizer": _trace_binarizer,
    "SplineTransformer": _trace_spline,
    "SimpleImputer": _trace_imputer,
    "MissingIndicator": _trace_missing_indicator,
    "OneHotEncoder": _trace_encoder,
    "OrdinalEncoder": _trace_encoder,
    "TargetEncoder": _trace_encoder,
}
