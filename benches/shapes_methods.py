"""Effects, local rules and surrogates on unusual shapes.

The models are classifiers of synthetic tables of 5,000 rows, with 20 columns and two classes unless
a line says otherwise. Local methods explain 20 rows. The model's import is in whyfast's time.

Peers work through features or rows one by one, so they are stopped early and scaled; "over" marks
one that had not finished its first. They get sparse tables dense, and the local ones get codes for
strings and medians for missing values. scikit-learn's recursion is partial dependence only for
stumps, and only in the margin, so that is where it runs. anchor-exp sets aside a million rows for
each explanation, which leaves it out of the two wide cases.
"""

import contextlib
import io
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import inspection
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

import whyfast as wf
from benches.harness import Line, Timing, measure, ratio_line
from benches.shapes import Shape

ROWS, EXPLAINED, REPEATS = 5000, 20, 5
PEER_SECONDS = 0.4
TARGET = 2


@dataclass(frozen=True)
class Case:
    """A fitted classifier and its table, with the first `count` rows to explain."""

    model: Any
    X: Any
    y: Any
    count: int = EXPLAINED

    @cached_property
    def dense(self) -> Any:
        """The table for peers that take frames."""
        return self.X.toarray() if sparse.issparse(self.X) else self.X

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The same in pandas."""
        is_polars = hasattr(self.X, "to_pandas")
        return self.X.to_pandas() if is_polars else pd.DataFrame(self.dense).rename(columns=str)

    @cached_property
    def levels(self) -> dict[int, Any]:
        """The labels of each column that has some."""
        columns = enumerate(self.frame[name] for name in self.frame)
        return {at: pd.Categorical(c).categories for at, c in columns if c.dtype.kind == "O"}

    @cached_property
    def codes(self) -> Any:
        """The table for peers that take only numbers."""
        names = self.frame.columns
        coded = {names[at]: pd.Categorical(self.frame[names[at]]).codes for at in self.levels}
        numbers = self.frame.assign(**coded)
        return np.ascontiguousarray(numbers.fillna(numbers.median()), float)

    def decoded(self, codes: Any) -> Any:
        """Rows of `codes` as the model takes them."""
        if isinstance(self.dense, np.ndarray):
            return codes
        frame = pd.DataFrame(codes, columns=self.frame.columns)
        for at, levels in self.levels.items():
            frame.isetitem(at, pd.Categorical.from_codes(codes[:, at].astype(int), levels))
        return frame

    def scores(self, frame: pd.DataFrame) -> Any:
        """The last class's probability for rows like those of `frame`."""
        rows = frame.to_numpy() if isinstance(self.dense, np.ndarray) else frame
        return self.model.predict_proba(rows)[:, -1]


_USUAL = Shape("xgboost", classes=2)
_FORMS = ("3 columns", "1,000 columns", "half missing", "500 categories", "pandas", "polars")
_KINDS = ("histogram stumps", "xgboost of depth 12", "forest", "lightgbm of 2,000 trees", "linear")
_SHAPES = [
    _USUAL,
    *(replace(_USUAL, form=form) for form in _FORMS),
    *(replace(_USUAL, kind=kind) for kind in _KINDS),
    replace(_USUAL, classes=10),
    Shape("lightgbm", "sparse", 2),
]


def cases() -> Iterator[tuple[str, Case]]:
    for shape in _SHAPES:
        yield str(shape), Case(shape.model(), *shape.table())
    yield f"{_USUAL}, 1 row", Case(_USUAL.model(), *_USUAL.table(), count=1)
    yield f"{_USUAL}, 1,000,000 rows", Case(_USUAL.model(), *_USUAL.table(1_000_000, 1))


class OutOfTimeError(Exception):
    """Stops a peer from inside a function that it calls."""


def stopwatch() -> Callable[[], float]:
    started = time.perf_counter()
    return lambda: time.perf_counter() - started


def one_by_one(call: Callable[[Any], Any], items: Iterable[Any]) -> tuple[float, list[Any]]:
    """The mean time of a call, and the results of as many first items as there was time for."""
    elapsed, results = stopwatch(), []
    for item in items:
        results.append(call(item))
        if elapsed() > PEER_SECONDS:
            break
    return elapsed() / len(results), results


def importance(case: Case) -> tuple[Timing, str, float]:
    ours = measure(partial(wf.permutation_importance, case.model, case.X, case.y, repeats=REPEATS))
    table, scores = case.frame if case.levels else case.dense, []
    elapsed = stopwatch()

    def accuracy(model: Any, X: Any, y: Any) -> float:
        scores.append(model.score(X, y))
        if len(scores) > 2 and elapsed() > PEER_SECONDS:
            raise OutOfTimeError
        return scores[-1]

    with contextlib.suppress(OutOfTimeError):
        inspection.permutation_importance(case.model, table, case.y, scoring=accuracy)
    seconds = elapsed() / len(scores) * (1 + REPEATS * table.shape[1])
    assert_allclose(ours.result.baseline, scores[0], atol=1e-3)
    assert_allclose(ours.result.values[0], scores[0] - scores[1], atol=0.03)
    return ours, "scikit-learn", seconds


def dependence(case: Case) -> tuple[Timing, str, float]:
    X = case.dense[:1] if case.count == 1 else case.X
    grid = {at: np.linspace(-2, 2, 50) for at in range(X.shape[1]) if at not in case.levels}
    is_stumps = isinstance(case.model, HistGradientBoostingClassifier)
    output, method = ("raw", "recursion") if is_stumps else ("probability", "brute")
    ours = measure(partial(wf.partial_dependence, case.model, X, grid=grid, output=output))
    table = case.frame if case.levels else case.dense[: X.shape[0]]
    points = 50 if is_stumps or case.count == 1 else 2 if len(table) > ROWS else 10

    def peer(at: int) -> Any:
        values = {at: grid[at][:points]}
        return inspection.partial_dependence(
            case.model, table, [at], custom_values=values, method=method
        )["average"][-1]

    seconds, theirs = one_by_one(peer, grid)
    mine = ours.result[0].values.reshape(50, -1)[:points, -1]
    # The recursion leaves out the intercept.
    assert_allclose(np.diff(mine), np.diff(theirs[0]), atol=1e-5)
    asked = sum(len(effect.grid) for effect in ours.result.effects)
    return ours, f"scikit-learn, {method}", seconds * asked / points


def ale(case: Case) -> tuple[Timing, str, float]:
    import PyALE

    ours = measure(partial(wf.ale, case.model, case.X))
    frame = case.frame.fillna(case.frame.median(numeric_only=True))
    model = SimpleNamespace(predict=case.scores)

    def peer(name: str) -> Any:
        return PyALE.ale(frame, model, [name], feature_type="continuous", plot=False)

    seconds, curves = one_by_one(peer, frame.select_dtypes("number"))
    if not case.frame.isna().any(axis=None):
        edges = {0: curves[0].index.to_numpy(float)}
        mine = wf.ale(case.model, case.X, features=0, grid=edges)[0].values
        assert_allclose(mine.reshape(len(mine), -1)[:, -1], curves[0]["eff"], atol=1e-4)
    return ours, "PyALE", seconds * frame.shape[1]


def lime(case: Case) -> tuple[Timing, str, float]:
    from lime.lime_tabular import LimeTabularExplainer

    ours = measure(partial(wf.lime, case.model, case.X[: case.count], background=case.X, target=1))
    codes, elapsed = case.codes, stopwatch()
    peer = LimeTabularExplainer(
        codes, categorical_features=[*case.levels], feature_selection="none", random_state=0
    )
    preparing = elapsed()
    seconds, theirs = one_by_one(
        lambda row: peer.explain_instance(row, lambda X: case.model.predict_proba(case.decoded(X))),
        codes[: case.count],
    )
    # Where values are missing or mostly zero, the two have different bins.
    if not (case.frame.isna().any(axis=None) or sparse.issparse(case.X)):
        weights = [weight for _, weight in sorted(theirs[0].local_exp[1])]
        assert np.corrcoef(ours.result.values[0, :3], weights[:3])[0, 1] > 0.8
    return ours, "lime", preparing + seconds * case.count


def anchors(case: Case) -> tuple[Timing, str, float]:
    from anchor.anchor_tabular import AnchorTabularExplainer

    ours = measure(partial(wf.anchors, case.model, case.X[: case.count], background=case.X, beam=1))
    names = {at: list(levels) for at, levels in case.levels.items()}
    codes, elapsed = case.codes, stopwatch()
    peer = AnchorTabularExplainer(np.unique(case.y), list(case.frame), codes, names)
    preparing, elapsed = elapsed(), stopwatch()
    patience = max(3 * PEER_SECONDS, 20 * ours.seconds / case.count)

    def predict(rows: Any) -> Any:
        if elapsed() > patience:
            raise OutOfTimeError
        return case.model.predict(case.decoded(rows))

    try:
        seconds, _ = one_by_one(
            lambda row: peer.explain_instance(row, predict), codes[: case.count]
        )
    except OutOfTimeError:
        # The rows that it finished took less than half of that time.
        return ours, "anchor-exp, over", preparing + patience / 2 * case.count
    return ours, "anchor-exp", preparing + seconds * case.count


def counterfactuals(case: Case) -> tuple[Timing, str, float]:
    places = np.flatnonzero(case.model.predict(case.X[:1000]) == 0)[: case.count]
    X = case.X.iloc[places] if hasattr(case.X, "iloc") else case.X[places]
    ours = measure(partial(wf.counterfactuals, case.model, X, background=case.X, desired=1))
    assert (case.model.predict(ours.result.rows) == 1).all()
    if case.levels or case.y.max() > 1 or hasattr(case.model, "coef_"):
        return ours, "DiCE", dice_seconds(case, places)
    import treecf

    # A forest's raw score is its probability.
    is_forest = isinstance(case.model, RandomForestClassifier)
    goal = (treecf.Target.raw if is_forest else treecf.Target.probability)(range=(0.500001, 1.0))
    rows, elapsed = case.dense[places], stopwatch()
    peer = treecf.Explainer(case.model, normalizers=ours.result.scales)
    preparing = elapsed()
    # Pairs of rows keep both of its threads busy.
    pairs = np.array_split(rows, -(-len(rows) // 2))
    seconds, _ = one_by_one(lambda pair: peer.explain_batch(pair, goal), pairs)
    return ours, "treecf", preparing + seconds * len(pairs)


def dice_seconds(case: Case, places: Any) -> float:
    """The time of DiCE, for the models that treecf does not read."""
    import dice_ml

    numeric = list(case.frame.select_dtypes("number"))
    table = case.frame.astype({name: object for name in case.frame if name not in numeric})

    def on_typed_rows(method: Any) -> Any:
        is_array = isinstance(case.dense, np.ndarray)
        return lambda X: method(X.to_numpy(float) if is_array else X.astype(case.frame.dtypes))

    model = SimpleNamespace(predict_proba=on_typed_rows(case.model.predict_proba))
    peer = dice_ml.Dice(
        dice_ml.Data(
            dataframe=table.assign(y=case.y), continuous_features=numeric, outcome_name="y"
        ),
        dice_ml.Model(model=model, backend="sklearn"),
        method="random",
    )

    def explain(at: int) -> Any:
        return peer.generate_counterfactuals(table[at : at + 1], 1, desired_class=1, random_seed=0)

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return one_by_one(explain, places)[0] * len(places)


def surrogate(case: Case) -> tuple[Timing, str, float]:
    import lightgbm

    ours = measure(partial(wf.surrogate_tree, case.model, case.X))
    options = {"max_depth": 4, "num_leaves": 16, "learning_rate": 1, "verbose": -1}
    table = case.codes if case.levels else case.X

    def peer(_: int) -> Any:
        return lightgbm.train(options, lightgbm.Dataset(table, case.model.predict(case.X)), 1)

    return ours, "one tree of LightGBM", one_by_one(peer, range(5))[0]


def lines(title: str, comparison: Callable[[Case], Any], *left_out: str) -> Iterator[Line]:
    for name, case in cases():
        if not name.endswith(left_out):
            yield ratio_line(f"{title}, {name}", *comparison(case), TARGET)


def bench_importance() -> Iterator[Line]:
    yield from lines("Importance", importance, "1 row")


def bench_dependence() -> Iterator[Line]:
    yield from lines("Partial dependence", dependence)


def bench_ale() -> Iterator[Line]:
    yield from lines("ALE", ale, "1 row")


def bench_lime() -> Iterator[Line]:
    yield from lines("LIME", lime)


def bench_anchors() -> Iterator[Line]:
    yield from lines("Anchors", anchors, "1,000 columns", "sparse")


def bench_counterfactuals() -> Iterator[Line]:
    yield from lines("Counterfactuals", counterfactuals)


def bench_surrogate() -> Iterator[Line]:
    yield from lines("Surrogate tree", surrogate, "1 row")
