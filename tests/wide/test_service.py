"""The manual's FastAPI service, called in process."""

import re
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

PAGE = Path(__file__).parents[2] / "docs" / "serving.md"


def test_the_manuals_service_gives_reasons_and_names_a_bad_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```py(?:thon)?\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M)
    exec("\n".join(blocks), page := {"__name__": "page"})
    client, request = TestClient(page["app"]), page["request"]

    answer = client.post("/reasons", json=request | {"id": "A-1"}).json()
    row = page["X"][:1].assign(annual_income=52_000, debt_to_income=float("nan"), term=60)
    row.loc[0, "state"] = "NY"
    assert answer["log_odds"] == pytest.approx(page["model"].predict(row, raw_score=True)[0])
    assert (answer["reasons"][0]["feature"], answer["reasons"][0]["value"]) == ("term", 60)

    refusal = client.post("/reasons", json=request | {"term": "long"})
    assert refusal.status_code == 422
    assert refusal.json() == {"detail": "'term' must be a number, not 'long'."}
