"""A job on Dask and on Spark, both on loopback, gives the local result."""

import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from xgboost import XGBRegressor

import whyfast as wf


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A model, its data and the local result."""
    folder, rng = tmp_path_factory.mktemp("job"), np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30_000, 3)), columns=["a", "b", "c"])
    X["city"] = pd.Categorical(rng.choice(["Oslo", "Lima", "Pune"], len(X)))
    model = XGBRegressor(n_estimators=20, enable_categorical=True)
    model.fit(X, X["a"] * X["b"] + X["city"].cat.codes)
    X.assign(id=[f"{n:06d}" for n in range(len(X))]).to_parquet(folder / "data.parquet")
    wf.explain_files(model, folder / "data.parquet", folder / "local", keep="id", part_rows=200)
    return model, folder / "data.parquet", pq.read_table(folder / "local")


def test_a_dask_job_survives_a_killed_worker(job, tmp_path):
    model, data, local = job
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        victim = min(client.run(os.getpid).values())
        address = cluster.scheduler_address
        running = pool.submit(
            wf.explain_files, model, data, tmp_path, keep="id", part_rows=200, scheduler=address
        )
        while len(list(tmp_path.glob("part-*"))) < 5 and not running.done():
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        assert not (tmp_path / "_SUCCESS").exists()
        running.result(timeout=300)
    assert pq.read_table(tmp_path).equals(local)


def test_the_manuals_spark_recipe_gives_the_local_result(job, tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    model, data, local = job
    page = (Path(__file__).parents[2] / "docs" / "batch.md").read_text(encoding="utf-8")
    recipe = re.findall(r"```py\n(.*?)```", page, re.DOTALL)[0]
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loans.parquet").symlink_to(data)
    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with builder.config("spark.driver.host", "127.0.0.1").getOrCreate() as spark:
        exec(recipe, {"spark": spark, "model": model, "wf": wf})
    found, expected = pd.read_parquet("explained").sort_values("id"), local.to_pandas()
    assert list(found) == list(expected)
    assert found["id"].tolist() == expected["id"].tolist()
    assert_allclose(found.iloc[:, 1:], expected.iloc[:, 1:], atol=1e-12)
