"""The explorer.

The page is timed from the fitted model to its HTML, with outcomes, and then in headless Chromium
until every chart is painted. An interaction's time is the median of five, each with other values.
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

import whyfast as wf
from benches import data
from benches.harness import Line, limit_line, measure

_PAINTED = """async () => {
  do await new Promise(requestAnimationFrame); while (document.body.ariaBusy !== "false");
  await new Promise((resolve) => setTimeout(resolve));
  return performance.now();
}"""

_TIME_EVENT = f"""async (control, [type, value]) => {{
  if (value !== null) control.value = value;
  const started = performance.now();
  control.dispatchEvent(new Event(type, {{ bubbles: true }}));
  return await ({_PAINTED})() - started;
}}"""


def bench_page() -> Iterator[Line]:
    X, y = data.loans()
    X = X.iloc[:, :40]
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    for kind, options in (("xgboost", {"enable_categorical": True}), ("lightgbm", {})):
        model = data.unfitted(kind, classifier=True).set_params(**options).fit(X, y)
        timing = measure(lambda model=model: wf.explore(model, X, y))
        work = f"{type(model).__name__}, {len(timing.result.rows):,} loans × 40 columns"
        yield limit_line(f"{work}: time", 1000 * timing.seconds, 5000, " ms")
        yield limit_line(f"{work}: size", len(timing.result.html.encode()) / 1000, 15_000, " kB")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(timing.result.save(Path(folder) / "page.html").as_uri())
        yield limit_line("Opening that page", page.evaluate(_PAINTED), 2000, " ms")
        for work, times in interactions(page).items():
            yield limit_line(work, median(times), 200, " ms")


def interactions(page: Page) -> dict[str, list[float]]:
    """Use each control five times, with a segment beside all rows. Times are in milliseconds."""
    times: dict[str, list[float]] = {}

    def use(work: str, selector: str, event: str, value: int | None = None) -> None:
        elapsed = page.locator(selector).first.evaluate(_TIME_EVENT, [event, value])
        times.setdefault(work, []).append(elapsed)

    page.select_option("#filter-column", label="annual_income")
    page.click("#add-filter")
    for i in range(1, 6):
        use("Filtering the drivers", "fieldset input", "input", 10_000 * i)
        use("Choosing a feature", "#feature", "change", i)
        use("Opening the performance", "#performance-tab", "click")
        use("Filtering the performance", "fieldset input", "input", 9000 * i)
        use("Choosing a column for the performance", "#by-column", "change", i)
        use("Opening the rows", "#rows-tab", "click")
        use("Finding a row", "#find", "input", i)
        use("Opening a row", "#row-list button", "click")
        use("Choosing a feature to move", "#moved", "change", i)
        use("Moving it", "#slider", "input", 0)
        use("Opening the drivers", "#drivers-tab", "click")
    return times
