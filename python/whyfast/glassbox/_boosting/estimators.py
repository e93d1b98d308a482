"""Explainable boosting machines: generalised additive models with pairs (GA²M).

Lou, Caruana, Gehrke and Hooker (2013), Accurate Intelligible Models with Pairwise Interactions.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats, Frame
from whyfast._base.validation import check_choice, check_float, check_int, check_seed, check_weights
from whyfast._models.named_options import drop_columns
from whyfast._models.offset_input import read_offset
from whyfast._results.attribution import Attribution
from whyfast._results.importance import Importance
from whyfast._tables import Schema, Table
from whyfast._tables.features import Feature, find_column
from whyfast._tables.named_columns import named_columns
from whyfast.errors import InputError, InputTypeError
from whyfast.glassbox._base import GlassBox, GlassBoxClassifier, GlassBoxRegressor
from whyfast.glassbox._boosting.shapes import FeatureBins, Shape, Shapes
from whyfast.glassbox._linear_base import additive_attribution, to_probabilities

Direction = Literal["up", "down"]
Loss = Literal["squared_error", "poisson", "gamma", "tweedie"]

_PAIRS_PER_FEATURE = 5
_MAX_CLASSES = 256
_POWERS = {"squared_error": 0.0, "poisson": 1.0, "gamma": 2.0}


class ExplainableBoostingBase(GlassBox):
    """What the classifier and the regressor share."""

    def __init__(
        self,
        *,
        interactions: int | Sequence[tuple[Any, Any]] | None = None,
        monotone: Mapping[Any, Direction] | None = None,
        max_bins: int = 255,
        max_rounds: int = 5000,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.interactions = interactions
        self.monotone = monotone
        self.max_bins = max_bins
        self.max_rounds = max_rounds
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def fit(self, X: Data, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the shapes to n rows and their (n,) targets.

        Args:
            X: The table, with any mix of numbers, text, categories, dates and missing values.
            y: The targets.
            sample_weight: A weight for each row. Only their ratios matter.
            offset: What each row's margin starts from, such as the log of its exposure: (n,)
                numbers, or the name of a column of X, which is then no feature.
        """
        features = drop_columns(X, named_columns(offset))
        table, targets, weights = self._read_training(features, y, sample_weight)
        offsets = None
        if offset is not None:
            if self._n_classes() > 2:
                raise InputError("An offset needs a single margin, so y can have only two classes.")
            given = check_weights("sample_weight", sample_weight, len(y))
            offsets = read_offset(X, offset, len(y), 1)[:, 0]
            offsets = np.ascontiguousarray(offsets if given is None else offsets[given > 0])
        power, matrix = self._checked_power(targets), table.matrix()
        monotone = _read_monotone(table.schema, self.monotone, self._n_classes())
        max_rounds = check_int("max_rounds", self.max_rounds)
        with open_job(type(self).__name__, 1, threads=self.threads, progress=self.progress) as job:
            codings, intercepts, terms, rounds = _core.boosting.fit(
                matrix,
                table.schema.columns,
                np.ascontiguousarray(targets, np.float64),
                weights,
                offsets,
                job,
                classes=self._n_classes(),
                power=power,
                pairs=_read_pairs(table.schema, self.interactions, monotone),
                monotone=monotone,
                max_bins=check_int("max_bins", self.max_bins, 2, 255),
                max_rounds=max_rounds,
                seed=check_seed(self.seed),
            )
        if max_rounds in rounds:
            message = f"Boosting was still improving after {max_rounds:,} rounds. Raise max_rounds."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        extremes = zip(
            np.fmin.reduce(matrix).tolist(), np.fmax.reduce(matrix).tolist(), strict=True
        )
        by_column = zip(table.schema.columns, codings, extremes, strict=True)
        bins = [
            FeatureBins(column, i, np.array(values, np.float64), ends)
            for i, (column, (_, values), ends) in enumerate(by_column)
        ]
        self.n_rounds_ = sum(rounds)
        self.summary_ = Shapes(
            intercepts=np.array(intercepts),
            terms=tuple(_to_shape(bins, axes, *arrays) for axes, arrays in terms),
            rows=len(table),
            container=table.origin,
            method="explainable boosting",
            seed=check_seed(self.seed),
            **self._output_labels(),
        )
        return self

    def margins(self, X: Data, offset: Any = None) -> Floats:
        """Return the intercept plus the terms' scores: (n,), or (n, k) for k > 2 classes.

        Pass the rows' `offset` if the model was fitted with one. Without it they have offset 0.
        """
        margins = self._scores(self._read(X), by_term=False) + self.summary_.intercepts
        if offset is not None:
            margins += read_offset(X, offset, *margins.shape)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def effects(self, X: Data) -> Attribution:
        """Return each row's score in each term. With the intercept they add up to its margin."""
        table, shapes = self._read(X), self.summary_
        scores = self._scores(table, by_term=True).reshape(len(table), len(shapes.terms), -1)
        terms = [Feature(x.name, tuple(bins.position for bins in x.bins)) for x in shapes.terms]
        intercepts = np.tile(shapes.intercepts, (len(table), 1))
        return additive_attribution(table, scores, intercepts, shapes.labels(), tuple(terms))

    def importance(self) -> Importance:
        """Return each term's mean absolute score over the training rows."""
        check_is_fitted(self)
        return self.summary_.importance()

    def to_frame(self) -> Frame:
        """Return every score with its conditions: a scorecard, or on a log link a rating table."""
        check_is_fitted(self)
        return self.summary_.to_frame()

    def _scores(self, table: Table, *, by_term: bool) -> Floats:
        shapes = self.summary_
        model = _core.boosting.AdditiveModel(
            [(bins.column.is_categorical, bins.values.tolist()) for bins in shapes.bins],
            shapes.intercepts.tolist(),
            [(_core_axes(term), term.scores.ravel()) for term in shapes.terms],
        )
        with open_job(type(self).__name__, 1, threads=self.threads, progress=False) as job:
            return model.scores(table.source(), job, by_term)

    def _n_classes(self) -> int:
        return len(getattr(self, "classes_", ()))

    def _checked_power(self, targets: NDArray[Any]) -> float:
        """Check that the loss takes these targets, and return its Tweedie power if it has one."""
        raise NotImplementedError

    def _output_labels(self) -> dict[str, Any]:
        raise NotImplementedError

    def _size(self) -> dict[str, float]:
        terms = self.summary_.terms
        pairs = len(terms) - self.n_features_in_
        return {"terms": len(terms), "pairs": pairs, "scores": sum(x.scores.size for x in terms)}

    def _text(self) -> str:
        return repr(self.summary_)

    def _plot_data(self) -> Shapes:
        return self.summary_


class ExplainableBoostingClassifier(ExplainableBoostingBase, GlassBoxClassifier):
    """An explainable boosting machine (EBM, GA²M): the log-odds are a sum of learned shapes.

    Each feature and each of some pairs has a table of scores, fitted by boosting in eight bags.
    Each bag holds out an eighth of the rows, and those rows decide when each term stops growing.

    Args:
        interactions: The maximum number of pairs, or a list of pairs of columns. By default up to
            five for each feature. Only pairs that help the held-out rows are kept.
        monotone: "up" or "down" for numeric columns in which the output may only rise, or fall.
            They are in no pair.
        max_bins: The maximum number of bins of a numeric feature; up to 255.
        max_rounds: The maximum number of rounds of each stage. Boosting normally stops far earlier.
        seed: Decides which bag holds out which row.
        threads: The threads to use; all cores by default. The model does not depend on them.
        progress: Whether to show a progress bar; by default only for long work in a terminal.

    Attributes:
        summary_: The intercept and the shapes.
        n_rounds_: The rounds that boosting took.
    """

    def decision_function(self, X: Data, offset: Any = None) -> Floats:
        """Return the (n,) log-odds of the second class, or (n, k) scores for k > 2 classes."""
        return self.margins(X, offset)

    def predict_proba(self, X: Data, offset: Any = None) -> Floats:
        """Predict class probabilities, (n, classes)."""
        return to_probabilities(self.margins(X, offset))

    def predict(self, X: Data, offset: Any = None) -> NDArray[Any]:
        """Predict the most probable labels, (n,)."""
        best = self.predict_proba(X, offset).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _checked_power(self, targets: NDArray[Any]) -> float:
        if self._n_classes() > _MAX_CLASSES:
            raise InputError(
                f"y has {self._n_classes():,} classes, and at most {_MAX_CLASSES} can be fitted. "
                "Merge the rare ones, or use the regressor if they are numbers."
            )
        return 0.0

    def _output_labels(self) -> dict[str, Any]:
        classes = tuple(self.classes_.tolist())
        if len(classes) == 2:
            return {"output": "raw", "scale": "log-odds", "output_names": classes[1:]}
        return {"output": "raw", "scale": "softmax margin", "output_names": classes}


class ExplainableBoostingRegressor(ExplainableBoostingBase, GlassBoxRegressor):
    """An explainable boosting machine (EBM, GA²M): the target is a sum, or a product, of shapes.

    Its other options and its attributes are those of `ExplainableBoostingClassifier`.

    Args:
        loss: "squared_error", or with a log link "poisson" (counts), "gamma" (positive amounts) or
            "tweedie" (amounts that are often zero).
        power: The Tweedie power, from 1 to 2.
    """

    def __init__(
        self,
        *,
        loss: Loss = "squared_error",
        power: float = 1.5,
        interactions: int | Sequence[tuple[Any, Any]] | None = None,
        monotone: Mapping[Any, Direction] | None = None,
        max_bins: int = 255,
        max_rounds: int = 5000,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            interactions=interactions,
            monotone=monotone,
            max_bins=max_bins,
            max_rounds=max_rounds,
            seed=seed,
            threads=threads,
            progress=progress,
        )
        self.loss = loss
        self.power = power

    def predict(self, X: Data, offset: Any = None) -> Floats:
        """Predict the target's mean, (n,)."""
        margins = self.margins(X, offset)
        return np.exp(margins) if self.summary_.scale == "log" else margins

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss != "squared_error"
        return tags

    def _checked_power(self, targets: NDArray[Any]) -> float:
        check_choice("loss", self.loss, [*_POWERS, "tweedie"])
        is_tweedie = self.loss == "tweedie"
        power = check_float("power", self.power, 1, 2) if is_tweedie else _POWERS[self.loss]
        lowest = targets.min()
        if power == 2 and lowest <= 0:
            raise InputError(
                f'The gamma loss needs y above 0, but y has {lowest:g}. Zeros need loss="tweedie".'
            )
        if power and (lowest < 0 or not targets.any()):
            raise InputError(f"The {self.loss} loss needs y of at least 0, and not all zero.")
        return power

    def _output_labels(self) -> dict[str, Any]:
        if self.loss == "squared_error":
            return {"output": "prediction", "scale": "identity"}
        return {"output": "raw", "scale": "log"}


def _read_monotone(schema: Schema, monotone: Any, n_classes: int) -> list[int]:
    """Return 1, −1 or 0 for each column."""
    if not isinstance(monotone, Mapping | None):
        raise InputTypeError('monotone must map columns to "up" or "down".')
    if monotone and n_classes > 2:
        raise InputError("monotone needs a single margin, so y can have only two classes.")
    signs = [0] * len(schema.columns)
    for key, direction in (monotone or {}).items():
        column = schema.columns[position := find_column(schema, key, "monotone")]
        check_choice(f"monotone[{key!r}]", direction, ["up", "down"])
        if column.is_categorical:
            raise InputError(f"monotone names {column.name!r}, which is not numeric. Encode it.")
        signs[position] = 1 if direction == "up" else -1
    return signs


def _read_pairs(schema: Schema, interactions: Any, monotone: list[int]) -> int | list[list[int]]:
    """Return the maximum number of pairs, or the positions of those that are named."""
    if interactions is None:
        return _PAIRS_PER_FEATURE * len(schema.columns)
    if isinstance(interactions, Real | str) or not isinstance(interactions, Iterable):
        return check_int("interactions", interactions, 0)
    pairs: list[list[int]] = []
    for names in interactions:
        keys = [] if isinstance(names, str) or not isinstance(names, Iterable) else names
        pair = [find_column(schema, key, "interactions") for key in keys]
        if len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f"interactions must hold pairs of different columns, not {names!r}.")
        if any(monotone[i] for i in pair):
            raise InputError(f"The pair {names!r} could reverse a monotone feature. Leave it out.")
        if pair not in pairs and pair[::-1] not in pairs:
            pairs.append(pair)
    return pairs


def _to_shape(
    bins: list[FeatureBins],
    axes: Sequence[tuple[int, bytes]],
    scores: Floats,
    standard_errors: Floats,
    shares: Floats,
) -> Shape:
    indices = tuple(np.frombuffer(of_bin, np.uint8) for _, of_bin in axes)
    shape = [int(each.max()) + 1 for each in indices]
    return Shape(
        bins=tuple(bins[feature] for feature, _ in axes),
        indices=indices,
        scores=scores.reshape(*shape, -1),
        standard_errors=standard_errors.reshape(*shape, -1),
        shares=shares.reshape(shape),
    )


def _core_axes(term: Shape) -> list[tuple[int, bytes]]:
    return [(bins.position, x.tobytes()) for bins, x in zip(term.bins, term.indices, strict=True)]
