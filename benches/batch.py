"""Batch jobs.

XGBoost with 300 trees of depth 6 on rows drawn from diamonds, from Parquet to Parquet, through the
command line. Times and memory are those of the whole process, start-up included.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost

import whyfast as wf
from benches import data
from benches.harness import Line, Timing, close, limit_line, measure, ratio_line

MILLION = 1_000_000
SCRIPT_ROWS = 20_000

COMPILING = os.environ | {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": os.path.join(tempfile.gettempdir(), "whyfast-bytecode"),
}
"""Processes keep their bytecode, as after `pip install`: compiling pandas is no part of a start."""


def command(*arguments: Any) -> Timing:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "whyfast", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        env=COMPILING,
    )
    peak, status = 0, Path(f"/proc/{process.pid}/status")
    while process.poll() is None:
        fields = status.read_text().partition("VmHWM:")[2].split()
        peak = int(fields[0]) if fields else peak
        time.sleep(0.01)
    assert process.returncode == 0
    return Timing(time.perf_counter() - started, None, peak * 1024 / 1e6)


def script(folder: Path) -> Any:
    """What people write by hand, on the file's first rows."""
    import shap

    explainer = shap.TreeExplainer(xgboost.Booster(model_file=folder / "model.ubj"))
    frame = next(pq.ParquetFile(folder / "10.parquet").iter_batches(SCRIPT_ROWS)).to_pandas()
    values = explainer.shap_values(frame.drop(columns="id"), check_additivity=False)
    pd.DataFrame(values).add_prefix("shap_").assign(id=frame["id"]).to_parquet(folder / "script")
    return values


def prepare(folder: Path) -> tuple[Any, Any]:
    """Write the model, and files of one and ten million rows. Give it and the first million."""
    numbers, y = data.array("diamonds")
    X = pd.DataFrame(numbers, columns=data.frame("diamonds")[0].columns)
    model = data.unfitted("xgboost", classifier=False).fit(X, y)
    model.save_model(folder / "model.ubj")
    first = data.resampled(X, MILLION).assign(id=range(MILLION))
    first.to_parquet(folder / "1.parquet")
    with pq.ParquetWriter(folder / "10.parquet", pa.table(first).schema) as writer:
        for seed in range(10):
            ids = range(seed * MILLION, (seed + 1) * MILLION)
            writer.write_table(pa.table(data.resampled(X, MILLION, seed).assign(id=ids)))
    return model, first.drop(columns="id")


def share_line(work: str, share: float, target: float) -> Line:
    return Line(work, f"{share:.0%}", target=f"{target:.0%}", met=share >= target)


def bench_job() -> Iterator[Line]:
    from distributed import LocalCluster

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, first = prepare(folder)

        def explain(millions: int, out: str, *more: str) -> Timing:
            source = folder / f"{millions}.parquet"
            return command(
                "explain",
                folder / "model.ubj",
                source,
                "--out",
                folder / out,
                "--keep",
                "id",
                *more,
            )

        memory = measure(partial(wf.shapley, model, first))
        explain(1, "first")
        small, large = explain(1, "small"), explain(10, "large")
        values = wf.load(folder / "small").values
        close(1e-12)(values, memory.result)
        peer = measure(partial(script, folder), partial(close(1e-4), values)).seconds
        share = SCRIPT_ROWS / (10 * MILLION)
        yield ratio_line(
            "10,000,000 rows",
            large,
            f"a shap script, scaled from {share:.1%} of the rows",
            peer / share,
            20,
        )
        yield share_line(
            "Its share of the rate in memory", 10 * memory.seconds / large.seconds, 0.8
        )
        yield limit_line("Its memory", large.megabytes, 1000, " MB")
        yield limit_line(
            "Its memory against that of 1,000,000 rows",
            100 * large.megabytes / small.megabytes,
            120,
            "%",
        )
        with LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster:
            spread = explain(10, "spread", "--scheduler", cluster.scheduler_address)
        last = sorted(os.listdir(folder / "large"))[-1]
        assert pq.read_table(folder / "spread" / last).equals(
            pq.read_table(folder / "large" / last)
        )
        yield share_line(
            "Two one-thread Dask workers' share of the local rate",
            large.seconds / spread.seconds,
            0.7,
        )


def bench_help() -> Iterator[Line]:
    yield limit_line(
        "`whyfast --help`", 1e3 * min(command("--help").seconds for _ in range(3)), 300, " ms"
    )
