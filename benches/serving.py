"""A service: from a dict with nulls to JSON reasons, on one thread, from a saved explainer.

Each figure is the median over different rows. The peers get a ready one-row frame, and stop at the
contributions.
"""

import json
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import whyfast as wf
from benches import data
from benches.harness import Line, Timing, close, compare, measure, ratio_line

REQUESTS, PEER_REQUESTS, MEMORY_REQUESTS = 5000, 200, 1_000_000
BACKGROUND_ROWS = 100
MODELS = {"lightgbm": "LightGBM 300 × 31", "xgboost": "XGBoost 300 × 6"}


@cache
def _table(has_categories: bool) -> pd.DataFrame:
    """The loans, with a tenth of their numbers missing. shap's background takes only numbers."""
    X, _ = data.loans()
    numbers = X.select_dtypes("number").astype(float)
    numbers = numbers.mask(np.random.default_rng(0).random(numbers.shape) < 0.1)
    text = X[["state", "homeownership", "verified_income", "loan_purpose"]]
    return numbers.join(text.astype("category")) if has_categories else numbers


@cache
def _model(kind: str, has_categories: bool) -> Any:
    options = {"enable_categorical": has_categories} if kind == "xgboost" else {}
    model = data.unfitted(kind, True).set_params(**options)
    return model.fit(_table(has_categories), data.loans()[1]).set_params(n_jobs=1)


def _records(X: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {name: None if pd.isna(value) else value for name, value in row.items()}
        for row in X[:REQUESTS].to_dict("records")
    ]


def _saved(explainer: wf.ShapleyExplainer) -> wf.ShapleyExplainer:
    with tempfile.TemporaryDirectory() as folder:
        explainer.save(path := Path(folder, "model.whyfast"))
        return wf.load(path)


def _service(explainer: wf.ShapleyExplainer) -> Callable[[Any], str]:
    return lambda record: json.dumps(explainer(record).reasons(4).to_list())


def _latencies(call: Callable[[Any], Any], requests: Sequence[Any]) -> Any:
    call(requests[0])
    seconds = []
    for request in requests:
        started = time.perf_counter()
        call(request)
        seconds.append(time.perf_counter() - started)
    return np.array(seconds)


def _lines(
    work: str,
    explainer: wf.ShapleyExplainer,
    X: pd.DataFrame,
    peer: tuple[str, Callable[[pd.DataFrame], Any]],
    target: float,
) -> Iterator[Line]:
    records, frames = _records(X), [X[i : i + 1] for i in range(PEER_REQUESTS)]
    for record, frame in zip(records, frames[:20], strict=False):
        close(1e-4)(explainer(record).values, peer[1](frame))
    ours, theirs = _latencies(_service(explainer), records), _latencies(peer[1], frames)
    yield ratio_line(work, Timing(np.median(ours), None, 0), peer[0], np.median(theirs), target)
    tail = np.percentile(ours, 99) / np.median(ours)
    yield Line(
        f"{work}: 99th percentile over median", f"{tail:.1f}×", target="under 3×", met=tail < 3
    )


def _contributions(kind: str, model: Any) -> Callable[[pd.DataFrame], Any]:
    if kind == "lightgbm":
        return lambda X: model.booster_.predict(X, pred_contrib=True, num_threads=1)[:, :-1]
    import xgboost

    booster = model.get_booster()
    return lambda X: booster.predict(
        xgboost.DMatrix(X, enable_categorical=True, nthread=1), pred_contribs=True
    )[:, :-1]


def bench_requests() -> Iterator[Line]:
    for kind, title in MODELS.items():
        for has_categories, columns in ((True, "numbers and categories"), (False, "numbers")):
            model, X = _model(kind, has_categories), _table(has_categories)
            explainer = _saved(wf.ShapleyExplainer(model, threads=1))
            peer = f"{kind}'s contributions", _contributions(kind, model)
            yield from _lines(f"{title}, {columns}", explainer, X, peer, 10)


def bench_requests_with_a_background() -> Iterator[Line]:
    import shap

    X = _table(False)
    for kind, title in MODELS.items():
        model, background = _model(kind, False), X[-BACKGROUND_ROWS:]
        explainer = _saved(wf.ShapleyExplainer(model, background, threads=1))
        theirs = shap.TreeExplainer(model, background)
        peer = "shap", lambda X, theirs=theirs: theirs.shap_values(X, check_additivity=False)
        yield from _lines(f"{title}, {BACKGROUND_ROWS} background rows", explainer, X, peer, 5)


def bench_loading() -> Iterator[Line]:
    import shap

    X = _table(False)
    with tempfile.TemporaryDirectory() as folder:
        saved, pickled = Path(folder, "model.whyfast"), Path(folder, "model.pkl")
        for kind, title in MODELS.items():
            for background in (None, X[-BACKGROUND_ROWS:]):
                wf.ShapleyExplainer(_model(kind, False), background, threads=1).save(saved)
                pickled.write_bytes(pickle.dumps((_model(kind, False), background)))
                yield compare(
                    f"Loading {title}" + ("" if background is None else " and a background"),
                    lambda: wf.load(saved),
                    {
                        "pickle and shap": lambda: shap.TreeExplainer(
                            *pickle.loads(pickled.read_bytes())
                        )
                    },
                    lambda ours, theirs: close(1e-4)(
                        ours(X[:2]).values, theirs.shap_values(X[:2], check_additivity=False)
                    ),
                    target=2,
                )


def bench_threads() -> Iterator[Line]:
    records = _records(_table(True))
    service = _service(_saved(wf.ShapleyExplainer(_model("xgboost", True), threads=1)))

    def serve(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda i: [*map(service, records[i::threads])], range(threads)))

    one, two = measure(lambda: serve(1)), measure(lambda: serve(2))
    yield ratio_line(f"{REQUESTS:,} requests from two threads", two, "one thread", one.seconds, 1.3)


def bench_memory() -> Iterator[Line]:
    """A small model, since what could leak is each request's objects, not the trees."""
    X = _table(True)
    model = data.unfitted("lightgbm", True).set_params(n_estimators=5).fit(X, data.loans()[1])
    records, service = _records(X), _service(_saved(wf.ShapleyExplainer(model, threads=1)))

    def serve(count: int) -> None:
        for i in range(count):
            service(records[i % len(records)])

    serve(2 * len(records))
    growth = measure(lambda: serve(MEMORY_REQUESTS)).megabytes
    work = f"Growth of memory over {MEMORY_REQUESTS:,} requests"
    yield Line(work, f"{growth:.1f} MB", target="under 5 MB", met=growth < 5)
