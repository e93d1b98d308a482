"""SAGE values and weak slices.

sage-importance runs a fixed number of samples, and its time is scaled to the error at which it
stops by default: a largest standard error of 2.5% of the values' range. whyfast is asked for the
same norm of errors. The slice finders get the losses for free, and numbers in five bins; whyfast's
time includes predicting and confirming. sliceline stops at two conditions: a third takes minutes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import whyfast as wf
from benches import data
from benches.harness import Line, compare, measure, ratio_line

_BACKGROUND = 128
_PEER_THRESHOLD = 0.025
_PEER_SAMPLES = 512
_EXPLAINED_ROWS = 2000


def _against_sage(work: str, model: Any, name: str, target: float) -> Line:
    """Time both to the peer's default error."""
    import sage

    X, y = data.array(name)
    X, y, background = X[-_EXPLAINED_ROWS:], y[-_EXPLAINED_ROWS:], X[:_BACKGROUND]
    loss = "cross entropy" if data.is_classification(name) else "mse"
    estimator = sage.PermutationEstimator(sage.MarginalImputer(model, background), loss, 1, 0)
    samples = _PEER_SAMPLES // (1 + X.shape[1] // 30)
    theirs = measure(lambda: estimator(X, y, samples, False, n_permutations=samples, bar=False))
    values, errors = theirs.result.values, theirs.result.std
    close = wf.sage(model, X, y, background=background, tolerance=0.05).values
    shrinkage = _PEER_THRESHOLD * np.ptp(close) / errors.max()
    tolerance = shrinkage * np.linalg.norm(errors) / np.linalg.norm(close)

    def agree(ours: Any) -> None:
        noise = np.square(errors).sum() + np.square(ours.standard_errors).sum()
        assert ours.converged
        assert np.square(ours.values - values).sum() <= 5 * noise

    options = {"background": background, "tolerance": tolerance, "budget": 10**9}
    ours = measure(lambda: wf.sage(model, X, y, **options), agree)
    seconds = theirs.seconds * np.square(errors).sum() / (tolerance**2 * np.square(close).sum())
    if data.is_classification(name):
        # It checks the labels by one further batch of predictions, however many samples follow.
        seconds *= (X.shape[1] + 1) / (X.shape[1] + 2)
    work = f"{work} on {name} ({X.shape[1]} columns)"
    return ratio_line(
        work, ours, f"sage-importance, scaled from {samples} samples", seconds, target
    )


def bench_sage_trees() -> Iterator[Line]:
    for title, kind, name in [
        ("XGBoost", "xgboost", "diamonds"),
        ("XGBoost", "xgboost", "credit_data"),
        ("LightGBM", "lightgbm", "credit_data"),
        ("A random forest", "forest", "credit_data"),
        ("XGBoost", "xgboost", "ames"),
    ]:
        yield _against_sage(title, data.model(kind, name), name, 20)


def bench_sage_called() -> Iterator[Line]:
    for name in ("diamonds", "credit_data"):
        yield _against_sage("A called MLP", data.scoring(data.model("mlp", name)), name, 2)


def bench_sage_background() -> Iterator[Line]:
    model, (X, y) = data.model("xgboost", "diamonds"), data.array("diamonds")
    rows = X[-_EXPLAINED_ROWS:], y[-_EXPLAINED_ROWS:]
    few, many = (
        measure(lambda n=n: wf.sage(model, *rows, background=X[:n], tolerance=0.01))
        for n in (100, 50_000)
    )
    yield ratio_line("50,000 background rows", many, "100 background rows", few.seconds, None)


def bench_weak_slices() -> Iterator[Line]:
    import pysubgroup as ps
    from sliceline.slicefinder import Slicefinder

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((100_000, 30))).add_prefix("x")
    weak = ((X.x3 > 0.8) & (X.x17 < 0.2)).to_numpy()
    y = X.x0.to_numpy() + rng.normal(size=len(X)) * np.where(weak, 3, 1)
    losses, bins = (X.x0.to_numpy() - y) ** 2, (5 * X).astype(int).to_numpy()
    with_losses = X.assign(loss=losses)

    def subgroup() -> Any:
        space = ps.create_selectors(with_losses, nbins=5, ignore=["loss"])
        quality = ps.StandardQFNumeric(0.5)
        task = ps.SubgroupDiscoveryTask(with_losses, ps.NumericTarget("loss"), space, quality)
        return ps.BeamSearch().execute(task).results[0][1].covers(X)

    def sliceline() -> Any:
        finder = Slicefinder(alpha=0.95, k=10, max_l=2, min_sup=0.01, verbose=False)
        best = finder.fit(bins, losses).top_slices_[0]
        return np.all([bins[:, i] == level for i, level in enumerate(best) if level is not None], 0)

    def agree(ours: Any, theirs: Any) -> None:
        for found in (ours[0].covers(X), theirs):
            assert (found & weak).sum() >= 0.7 * (found | weak).sum()

    yield compare(
        "Rules of up to three conditions, 100,000 rows of 30 columns",
        lambda: wf.weak_slices(lambda rows: rows["x0"], X, y),
        {"pysubgroup's beam search": subgroup, "sliceline, to two conditions": sliceline},
        agree,
        10,
    )
