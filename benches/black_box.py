"""Shapley values of any model.

The model is passed as a lambda, so that only its predictions are used, with 100 background rows.
The peers are shap's explainers, lightshap (the faster of one job and all cores), shapiq's OddSHAP
and Regression MSR, and a plain Python loop over coalitions.

For sampled values, each peer spends about 200,000 model rows on each of four rows. Its error is
measured against values from enumeration or from 1,500,000 model rows, and whyfast's budget is
raised in steps of √2 until its error is no larger; the last step is interpolated. Ratios are
against the peer that leaves the smallest.
"""

import compileall
import math
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import lightshap
import numpy as np
import shap
import shapiq

import whyfast as wf
from benches import data
from benches.harness import Line, Scaled, close, compare, duration, limit_line, measure, times

BACKGROUND = 100
PEER_ROWS = 200_000
FIRST_CALL = """
import pickle, sys, time, whyfast as wf
model, X = pickle.load(sys.stdin.buffer)
def seconds():
    started = time.perf_counter()
    wf.shapley(model, X)
    return time.perf_counter() - started
print(seconds() - seconds())
"""


class Metered:
    """A function that adds up the rows it gets and the time it takes."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.rows, self.seconds = function, 0, 0.0

    def __call__(self, X: Any) -> Any:
        """The function's answer."""
        started = time.perf_counter()
        answer = self.function(X)
        self.rows += len(X)
        self.seconds += time.perf_counter() - started
        return answer


def cheap(X: Any) -> Any:
    return X @ np.arange(1.0, X.shape[1] + 1) + X[:, 0] * X[:, 1] + np.sin(X[:, 2]) * X[:, 3]


def plain_python(f: Any, X: Any, background: Any) -> Any:
    p = X.shape[1]
    members = np.arange(2**p)[:, None] >> np.arange(p) & 1 == 1
    values = np.zeros(X.shape)
    for row, x in zip(values, X, strict=True):
        coalition_values = [f(np.where(mask, x, background)).mean() for mask in members]
        for coalition, value in enumerate(coalition_values):
            for player in (i for i in range(p) if not coalition >> i & 1):
                gain = coalition_values[coalition | 1 << player] - value
                row[player] += gain / (p * math.comb(p - 1, coalition.bit_count()))
    return values


def light(f: Any, X: Any, background: Any, **options: Any) -> Any:
    return lightshap.explain_any(f, X, background, verbose=False, **options).shap_values


def shap_exact(f: Any, X: Any, background: Any) -> Any:
    return shap.ExactExplainer(f, background)(X, silent=True).values


def exact_peers(f: Any, X: Any, background: Any, most: int) -> dict[str, Scaled]:
    share = min(most, len(X)) / len(X)
    run = partial(light, f, X[:most], background, how="exact")
    return {
        "lightshap": Scaled(run, share),
        **(
            {"lightshap on all cores": Scaled(partial(run, n_jobs=-1), share)} if len(X) > 1 else {}
        ),
    }


def bench_exact_cheap() -> Iterator[Line]:
    table = np.random.default_rng(0).normal(size=(BACKGROUND + 10_000, 12))
    background = table[:BACKGROUND]
    for rows in (1, 100, 10_000):
        X = table[BACKGROUND:][:rows]
        ours = partial(wf.shapley, cheap, X, background=background, method="exact")
        peers = exact_peers(cheap, X, background, 100)
        peers["shap"] = Scaled(partial(shap_exact, cheap, X[:100], background), min(100 / rows, 1))
        yield compare(
            f"Exact, 12 features, a cheap function, {rows:,} rows", ours, peers, close(1e-9), 4
        )
        if rows == 1:
            peers = {"plain Python": partial(plain_python, cheap, X, background)}
            yield compare("The same row against a plain loop", ours, peers, close(1e-9))


def bench_exact_cheapest() -> Iterator[Line]:
    def bilinear(X: Any) -> Any:
        return X @ np.arange(1.0, X.shape[1] + 1) + X[:, 0] * X[:, 1]

    table = np.random.default_rng(0).normal(size=(BACKGROUND + 100, 12))
    background = table[:BACKGROUND]
    for rows in (1, 100):
        X = table[BACKGROUND:][:rows]
        ours = partial(wf.shapley, bilinear, X, background=background, method="exact")
        peers = {
            "shap": partial(shap_exact, bilinear, X, background),
            **exact_peers(bilinear, X, background, 100),
        }
        yield compare(
            f"Exact, 12 features, the same without its sine, {rows} rows",
            ours,
            peers,
            close(1e-9),
            4,
        )


def bench_exact_pipeline() -> Iterator[Line]:
    frame = data.frame("credit_data")[0]
    f, background = data.scoring(data.pipeline("mlp", "credit_data")), frame[:BACKGROUND]

    for rows in (1, 100):
        X = frame[BACKGROUND:][:rows]
        ours = partial(wf.shapley, f, X, background=background, method="exact")
        peers = exact_peers(f, X, background, 6)
        yield compare(f"Exact, credit_data, MLP Pipeline, {rows} rows", ours, peers, close(1e-9), 4)
    filled = frame.astype(object).fillna("").to_numpy()
    bound = (2 ** (filled[BACKGROUND:][:20, None] != filled[:BACKGROUND]).sum(axis=2)).sum()
    used = wf.shapley(f, X[:20], background=background, method="exact").model_rows
    work = "Its model rows for 20 rows, against the sum of 2^differing"
    yield Line(work, f"{used:,}", target=f"at most {bound:,}", met=used <= bound)


class Run(NamedTuple):
    """What one estimate of the four rows cost, and its squared relative error."""

    rows: int
    seconds: float
    error: float


def at_error(runs: list[Run], error: float) -> Run:
    """The cost of an error, between the first run that reaches it and the one before."""
    reached = next(number for number, run in enumerate(runs) if run.error <= error)
    if not reached:
        return runs[0]
    before, after = np.log(runs[reached - 1 : reached + 1])
    way = (math.log(error) - before[2]) / (after[2] - before[2])
    rows, seconds, _ = np.exp(before + way * (after - before))
    return Run(int(rows), float(seconds), error)


def by_shapiq(estimator: Callable[..., Any], X: Any, background: Any, f: Any) -> Any:
    """Each coalition's value is the mean over the whole background, as with the other peers."""
    width = X.shape[1]

    def game(x: Any, coalitions: Any) -> Any:
        rows = np.where(coalitions[:, None], x, background).reshape(-1, width)
        return f(rows).reshape(len(coalitions), -1).mean(axis=1)

    estimates = (
        estimator(width, random_state=seed).approximate(PEER_ROWS // BACKGROUND, partial(game, x))
        for seed, x in enumerate(X)
    )
    return [[estimate[(player,)] for player in range(width)] for estimate in estimates]


def sampling_peers(X: Any, background: Any) -> dict[str, Callable[[Any], Any]]:
    coalitions, regression_msr = PEER_ROWS // BACKGROUND, partial(shapiq.RegressionMSR, index="SV")
    return {
        "shap Kernel": lambda f: shap.KernelExplainer(f, background).shap_values(
            X, l1_reg=False, silent=True
        ),
        "shap Permutation": lambda f: (
            shap.PermutationExplainer(f, background, seed=0)(
                X, max_evals=coalitions, silent=True
            ).values
        ),
        "shap Sampling": lambda f: shap.SamplingExplainer(f, background).shap_values(
            X, nsamples=PEER_ROWS // 2, silent=True
        ),
        "lightshap": lambda f: light(
            f, X, background, random_state=0, tol=1e-9, max_iter=coalitions // (2 * X.shape[1])
        ),
        "shapiq OddSHAP": partial(by_shapiq, shapiq.OddSHAP, X, background),
        "shapiq Regression MSR": partial(by_shapiq, regression_msr, X, background),
    }


def equal_error(name: str, kind: str) -> Iterator[Line]:
    table, f = data.array(name)[0], data.scoring(data.model(kind, name))
    background, X = table[:BACKGROUND], table[BACKGROUND:][:4]
    truth = wf.shapley(f, X, background=background, budget=1_500_000, seed=1).values

    def run(explain: Callable[[Any], Any]) -> Run:
        model, started = Metered(f), time.perf_counter()
        values = np.asarray(explain(model))
        seconds = time.perf_counter() - started
        return Run(model.rows, seconds, float(((values - truth) ** 2).sum() / (truth**2).sum()))

    np.random.seed(0)  # noqa: NPY002 - shap draws from the global state
    peers = {peer: run(explain) for peer, explain in sampling_peers(X, background).items()}
    if peers["shapiq Regression MSR"].error > 0.1:
        print("    Regression MSR is left out: it is far off with this XGBoost.", file=sys.stderr)
        del peers["shapiq Regression MSR"]
    assert all(peer.error < 0.1 for peer in peers.values()), peers
    ours: list[Run] = []
    while not ours or ours[-1].error > min(peer.error for peer in peers.values()):
        budget = int(1000 * 2 ** (len(ours) / 2))
        ours.append(
            run(partial(wf.shapley, X=X, background=background, method="kernel", budget=budget))
        )
    matched = {peer: at_error(ours, theirs.error) for peer, theirs in peers.items()}
    for peer in peers:
        print(f"    {peer}: {peers[peer]}, whyfast: {matched[peer]}", file=sys.stderr)

    def line(what: str, field: str, among: list[str], target: int) -> Line:
        ratios = {p: getattr(peers[p], field) / getattr(matched[p], field) for p in among}
        peer = min(ratios, key=ratios.__getitem__)
        show = duration if field == "seconds" else "{:,} rows".format
        mine, theirs = (show(getattr(runs[peer], field)) for runs in (matched, peers))
        work = f"Kernel, {name}, {kind}: {what}"
        ratio = ratios[peer]
        return Line(work, mine, f"{theirs} ({peer})", times(ratio), f"{target}×", ratio >= target)

    yield line("model rows against shap's Kernel", "rows", ["shap Kernel"], 8)
    of_shapiq = [peer for peer in peers if peer.startswith("shapiq")]
    others = [peer for peer in peers if peer not in of_shapiq]
    yield line("model rows against the best of shap and lightshap", "rows", others, 4)
    yield line("model rows against shapiq's best", "rows", of_shapiq, 8)
    yield line("time", "seconds", list(peers), 4)


def bench_kernel() -> Iterator[Line]:
    for name in ("credit_data", "cells", "ames"):
        for kind in ("xgboost", "mlp"):
            yield from equal_error(name, kind)


def bench_overhead() -> Iterator[Line]:
    for name in ("credit_data", "cells", "ames"):
        for form, table, fitted in (
            ("array", data.array(name)[0], data.model("mlp", name)),
            ("frame", data.frame(name)[0], data.pipeline("mlp", name)),
        ):
            wf.shapley(data.scoring(fitted), table[:1], background=table[:1])  # Imports.
            model, started = Metered(data.scoring(fitted)), time.perf_counter()
            wf.shapley(model, table[BACKGROUND:][:20], background=table[:BACKGROUND])
            outside = 1 - model.seconds / (time.perf_counter() - started)
            yield limit_line(
                f"Time outside the model, MLP, {name} as {form}", 100 * outside, 15, "%"
            )


def bench_scaling() -> Iterator[Line]:
    table, f = data.array("credit_data")[0], data.scoring(data.model("mlp", "credit_data"))
    X = data.resampled(table, 10_000)
    explain = partial(wf.shapley, f, background=table[:BACKGROUND], budget=5000)
    small, large = (measure(partial(explain, X[:rows])).seconds / rows for rows in (100, 10_000))
    yield limit_line(
        "Kernel, time for a row among 10,000, against among 100", 100 * large / small, 110, "%"
    )


def bench_memory() -> Iterator[Line]:
    table = np.random.default_rng(0).normal(size=(100_010, 20))
    for work, rows, background, method in (
        ("exact, 20 features", table[:1], table[10:110], "exact"),
        ("100,000 background rows", table[:10], table[10:], "auto"),
    ):
        timing = measure(partial(wf.shapley, cheap, rows, background=background, method=method))
        yield limit_line(f"Memory, {work}", timing.megabytes, 256, " MB")


def bench_import() -> Iterator[Line]:
    compileall.compile_dir(wf.__path__[0], quiet=1)  # As pip does when it installs a package.
    code = "import numpy; from time import time; t = time(); import whyfast; print(time() - t)"
    best = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))
    yield limit_line("`import whyfast`, beyond NumPy", 1e3 * best, 50, " ms")
    for kind in ("xgboost", "lightgbm"):
        stored = pickle.dumps((data.model(kind, "ames"), data.array("ames")[0][:1000]))
        run = partial(subprocess.check_output, [sys.executable, "-c", FIRST_CALL], input=stored)
        best = min(float(run()) for _ in range(3))
        yield limit_line(
            f"A process's first call, beyond its second, {kind}", 1e3 * best, 80, " ms"
        )
