"""Following a table through scikit-learn's transformers, where each output has one input.

Only scikit-learn's own classes are followed, as a subclass may do anything.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn import config_context, get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, get_tags

from whyfast.errors import UnreadableModelError
from whyfast.models.circuit.pieces import probing
from whyfast.models.circuit.stages import Columnwise, Matching, Numeric, Rising, rounded
from whyfast.models.circuit.wires import OBJECT, Feed, Form, Stage, Values, Wire
from whyfast.tables.column import FLOAT64, is_missing

# Each rising function, with a guess at its inverse and the least value that it is defined on.
_RISING: dict[Any, tuple[Any, float | None]] = {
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


def transformed(step: Any, feed: Feed) -> Feed:
    """The table that a fitted transformer makes of another.

    Raises:
        UnreadableModelError: If some output may depend on more than one column.
    """
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return feed
    kind = type(step)
    follow = _selected if isinstance(step, SelectorMixin) else _FOLLOWERS.get(kind.__name__)
    if follow is None or not kind.__module__.startswith("sklearn."):
        raise UnreadableModelError(f"{kind.__name__} is not known to treat each column by itself.")
    feed.require_width(getattr(step, "n_features_in_", len(feed.wires)))
    with probing():
        return follow(step, feed)


def _chained(pipeline: Any, feed: Feed) -> Feed:
    for _, step in pipeline.steps:
        feed = transformed(step, feed)
    return feed


def _by_columns(step: Any, feed: Feed) -> Feed:
    chosen, feed = step._transformer_to_input_indices, feed.widened()
    parts = [(own, feed.select(chosen[name])) for name, own, _ in step.transformers_]
    side_by_side = _stacked(step, feed, parts)
    return replace(side_by_side, form=_form(step, sparse=step.sparse_output_))


def _united(step: Any, feed: Feed) -> Feed:
    return _stacked(step, feed, [(own, feed) for _, own in step.transformer_list])


def _stacked(step: Any, feed: Feed, parts: list[tuple[Any, Feed]]) -> Feed:
    if step.transformer_weights:
        raise UnreadableModelError(f"{type(step).__name__} has transformer_weights.")
    outputs = [transformed(own, part) for own, part in parts if own != "drop" and part.wires]
    form = _form(step, sparse=any(part.form == "sparse" for part in outputs))
    return Feed(feed.circuit, [wire for part in outputs for wire in part.wires], form)


def _form(step: Any, *, sparse: bool) -> Form:
    own = getattr(step, "_sklearn_output_config", {}).get("transform")
    if (own or get_config()["transform_output"]) != "default":
        return "frame"
    return "sparse" if sparse else "array"


def _selected(step: Any, feed: Feed) -> Feed:
    form = _form(step, sparse=feed.form == "sparse")
    if not form == feed.form == "frame":
        feed.require(np.finfo(np.float64).max, missing=get_tags(step).input_tags.allow_nan)
    return replace(feed, form=form).widened().select(step.get_support(indices=True))


def _mapped(step: Any, feed: Feed) -> Feed:
    """A FunctionTransformer, if its function is one of NumPy's that work cell by cell."""
    function, options = step.func, step.kw_args or {}
    if isinstance(function, partial) and not function.args:
        options = function.keywords | options
        function = function.func
    if step.validate:
        feed = replace(feed.numeric(), form="sparse" if feed.form == "sparse" else "array")
        feed.require(np.finfo(np.float64).max, missing=False)
    if _form(step, sparse=False) == "frame":
        feed = replace(feed, form="frame")
    if function is None:
        return feed
    # This is how scikit-learn's own trees convert their numeric columns.
    if function is check_array and options.keys() == {"dtype", "ensure_all_finite"}:
        return replace(rounded(feed, np.ravel(options["dtype"])[0]), form="array")
    if not isinstance(function, np.ufunc) or (function.nin, function.nout) != (1, 1) or options:
        name = getattr(function, "__name__", "a function")
        raise UnreadableModelError(f"{name} is not known to treat each column by itself.")
    feed, shared = feed.numeric(), feed.dtype
    wires = list(feed.wires)
    given = [w.dtype if feed.form == "frame" or shared == OBJECT else shared for w in wires]
    types = [np.result_type(function(np.ones(1, own)), np.float16) for own in given]
    for dtype in set(types):
        own = [at for at, each in enumerate(types) if each == dtype]
        call = Columnwise(function, dtype, [1.0] * len(own), range(len(own)))
        stage: Stage = Numeric(call, missing=True)
        if function in _RISING:
            stage = Rising(call, _RISING[function][0], least=_RISING[function][1], strict=False)
        for at, wire in zip(
            own, feed.circuit.join(stage, feed.select(own).wires, dtype), strict=True
        ):
            wires[at] = wire
    return replace(feed, wires=wires)


def _call(
    step: Any,
    feed: Feed,
    *,
    counts: Any = 1,
    sources: Sequence[int] | None = None,
    fillers: Sequence[Any] | None = None,
) -> Columnwise:
    """A step's `transform` on plain arrays, of the type to which it would convert the feed."""
    dtype = feed.dtype if feed.dtype.kind in "fO" else FLOAT64
    width = len(feed.wires)
    if sources is None:
        sources = np.repeat(np.arange(width), counts).tolist()
    return Columnwise(_plain(step, "transform", feed), dtype, fillers or [1.0] * width, sources)


def _plain(step: Any, method: str, feed: Feed) -> Callable[[Values], Any]:
    """A step's method for arrays without names."""
    bare = copy.copy(step)
    for setting in ("feature_names_in_", "_sklearn_output_config"):
        vars(bare).pop(setting, None)

    def call(block: Values) -> Any:
        with config_context(transform_output="default"):
            return getattr(bare, method)(csr_matrix(block) if feed.form == "sparse" else block)

    return call


def _joined(step: Any, feed: Feed, stage: Numeric | Matching) -> Feed:
    example = stage.call.function(stage.call.block(1))
    if example.shape[1] != len(stage.call.sources):
        raise UnreadableModelError(f"The outputs of {type(step).__name__} cannot be told apart.")
    dtype = example.dtype if example.dtype.kind in "fiub" else OBJECT
    wires: list[Wire] = feed.circuit.join(stage, feed.wires, dtype, stage.call.sources)
    return Feed(feed.circuit, wires, _form(step, sparse=issparse(example)))


def _scaled(step: Any, feed: Feed) -> Feed:
    feed, name = feed.numeric(), type(step).__name__
    if name == "QuantileTransformer" and feed.form == "sparse":
        raise UnreadableModelError("QuantileTransformer does not keep the order of sparse values.")
    is_straight = name.endswith("Scaler") and not getattr(step, "clip", False)
    call = _call(step, feed)
    least = (
        np.finfo(call.dtype).smallest_subnormal if vars(step).get("method") == "box-cox" else None
    )
    inverse = _plain(step, "inverse_transform", feed)
    shape: Any = "affine" if is_straight else "ordered"
    return _joined(step, feed, Rising(call, inverse, shape, least=least and float(least)))


def _powered(step: Any, feed: Feed) -> Feed:
    """Two stages, since the scaler raises where the power overflows."""
    power = copy.copy(step)
    power.standardize = False
    feed = _scaled(power, feed)
    return replace(_scaled(step._scaler, feed), form=feed.form) if step.standardize else feed


def _binned(step: Any, feed: Feed) -> Feed:
    feed = feed.numeric()
    if step.dtype is not None:
        feed = rounded(feed, step.dtype)
    call = _call(step, feed, counts=1 if step.encode == "ordinal" else step.n_bins_)
    edges = [np.asarray(own[1:-1], np.float64) for own in step.bin_edges_]
    return _joined(step, feed, Numeric(call, missing=False, edges=edges))


def _binarised(step: Any, feed: Feed) -> Feed:
    feed = feed.numeric()
    call = _call(step, feed)
    edge = np.nextafter(np.array([step.threshold, call.dtype.type(step.threshold)], float), np.inf)
    return _joined(step, feed, Numeric(call, missing=False, edges=[edge] * len(feed.wires)))


def _splined(step: Any, feed: Feed) -> Feed:
    feed = feed.numeric()
    if step.extrapolation == "error":
        raise UnreadableModelError("SplineTransformer refuses values beyond its knots.")
    call = _call(step, feed, counts=step.n_features_out_ // len(feed.wires))
    return _joined(step, feed, Numeric(call, missing=get_tags(step).input_tags.allow_nan))


def _imputed(step: Any, feed: Feed) -> Feed:
    if step.strategy in ("mean", "median") or step._fit_dtype.kind != "O":
        feed = feed.numeric()
    _refuse_dates(step, feed)
    fills = step.statistics_.tolist()
    kept = [at for at, fill in enumerate(fills) if not is_missing(fill) or step.keep_empty_features]
    fillers = [1.0 if is_missing(fill) else fill for fill in fills]
    if step._fit_dtype.kind == "O" and step.strategy not in ("mean", "median"):
        call = replace(_call(step, feed, fillers=fillers), dtype=OBJECT)
    else:
        call = _call(step, feed, fillers=fillers)
    flagged = step.indicator_.features_.tolist() if step.add_indicator else []
    is_nan = is_missing(step.missing_values)
    stage = Matching(
        replace(call, sources=kept + flagged),
        [[step.missing_values]] * len(fills),
        "affine" if is_nan else "ordered",
        missing=[is_nan] * len(fills),
    )
    return _joined(step, feed, stage)


def _flagged(step: Any, feed: Feed) -> Feed:
    _refuse_dates(step, feed)
    flagged, width = step.features_.tolist(), len(feed.wires)
    if step.error_on_new and not is_missing(step.missing_values):
        raise UnreadableModelError("MissingIndicator refuses a marker of its own in some columns.")
    is_nan = is_missing(step.missing_values)
    missing = [is_nan and (at in flagged or not step.error_on_new) for at in range(width)]
    call = _call(step, feed, sources=flagged)
    return _joined(
        step, feed, Matching(call, [[step.missing_values]] * width, "steps", missing=missing)
    )


def _encoded(step: Any, feed: Feed) -> Feed:
    _refuse_dates(step, feed)
    known = [own.tolist() for own in step.categories_]
    counts = getattr(step, "_n_features_outs", 1)
    if getattr(step, "target_type_", None) == "multiclass":
        counts = len(step.classes_)
    call = _call(step, feed, counts=counts, fillers=[own[0] for own in known])
    is_numeric = all(own.dtype.kind in "fiub" for own in step.categories_) and feed.dtype != OBJECT
    closed = getattr(step, "handle_unknown", None) == "error"
    stage = Matching(
        replace(call, dtype=FLOAT64 if is_numeric else OBJECT), known, "steps", closed=closed
    )
    return _joined(step, feed, stage)


def _refuse_dates(step: Any, feed: Feed) -> None:
    if any(wire.dtype.kind in "Mm" for wire in feed.wires):
        raise UnreadableModelError(f"{type(step).__name__} reads dates.")


_FOLLOWERS: dict[str, Callable[[Any, Feed], Feed]] = {
    "Pipeline": _chained,
    "ColumnTransformer": _by_columns,
    "FeatureUnion": _united,
    "FrozenEstimator": lambda step, feed: transformed(step.estimator, feed),
    "FunctionTransformer": _mapped,
    "StandardScaler": _scaled,
    "MinMaxScaler": _scaled,
    "MaxAbsScaler": _scaled,
    "RobustScaler": _scaled,
    "QuantileTransformer": _scaled,
    "PowerTransformer": _powered,
    "KBinsDiscretizer": _binned,
    "Binarizer": _binarised,
    "SplineTransformer": _splined,
    "SimpleImputer": _imputed,
    "MissingIndicator": _flagged,
    "OneHotEncoder": _encoded,
    "OrdinalEncoder": _encoded,
    "TargetEncoder": _encoded,
}
