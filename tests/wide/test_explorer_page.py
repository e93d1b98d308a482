"""The explorer as a reader uses it, against the models' own predictions. It needs `chromium`."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline

import whyfast as wf
from tests.explorer.content import N, classifier, poisson
from tests.report.models import HOSTILE, pipeline

TABS = ("drivers", "performance", "rows")


class Reader:
    """Uses a page's controls, and waits for the drawing that follows."""

    def __init__(self, page):
        self.page = page

    def __call__(self, selector):
        self.page.wait_for_selector("body[aria-busy=false]")
        return self.page.locator(selector)

    def choose(self, selector, label):
        self(selector).select_option(label=label)

    def add_filter(self, name):
        self.choose("#filter-column", name)
        self("#add-filter").click()
        return self("fieldset").last

    def open_row(self, label):
        self("#rows-tab").click()
        self("#find").fill(label)
        self("#find").press("Enter")

    def table(self, selector):
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        return self(f"{selector} tbody tr").evaluate_all(cells)

    def lines(self, selector):
        return {name: cells for name, *cells in self.table(selector)}

    def click_mark(self, selector):
        """plotly takes clicks on a layer above the marks, for the mark that is hovered."""
        self(selector).scroll_into_view_if_needed()
        box = self(selector).bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.page.mouse.move(x, y)
        self.page.wait_for_selector(".hovertext")
        hovered = self(".hovertext").text_content()
        self.page.mouse.click(x, y)
        return hovered


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def read(browser, tmp_path):
    """Open a page. The test fails on any console message, error, dialog or further request."""
    page, file, events = browser.new_page(timezone_id="Asia/Tokyo"), tmp_path / "page.html", []
    page.set_default_timeout(15_000)
    for name in ("console", "pageerror", "dialog"):
        page.on(name, lambda event: events.append(str(event)))
    page.on("request", lambda request: events.append(request.url))

    def open_html(html):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return Reader(page)

    yield open_html
    page.close()
    assert events == [file.as_uri()]


def assert_shows(texts, values, rounding=0.0):
    """Each text is its value, rounded to the digits that it has."""
    for text, value in zip(np.ravel(texts), np.ravel(values), strict=True):
        digits = re.sub("[,%× ]", "", text).replace("−", "-")
        scale = 0.01 if "%" in text else 1
        unit = scale * min(10.0 ** -len(digits.partition(".")[2]), 1)
        # Trailing zeros are not shown, so a short text stands for a closer value.
        error = min(0.501 * unit, max(0.03 * abs(value), 1e-6)) + rounding
        assert float(digits) * scale == pytest.approx(value, abs=error), text


def test_a_weighted_segment_stands_beside_all_rows(read):
    model, X, y = classifier()
    weights = 1.0 + np.arange(N) % 3
    ui = read(wf.explore(model, X, y, sample_weight=weights).html)
    ui.add_filter("home").get_by_label("rent").check()
    ui.add_filter("age").get_by_label("From").fill("30")
    sets = [((X.home == "rent") & (X.age >= 30)).to_numpy(), np.ones(N, bool)]
    p, actual, shap = model.predict_proba(X)[:, 1], y == "good", wf.shapley(model, X).to_frame()

    def means(values, within=True):
        return [np.average(values[s & within], weights=weights[s & within]) for s in sets]

    assert "all 400 rows" in ui("#holds").inner_text()
    assert ui("#segment-size").inner_text() == f"{sets[0].sum()} of 400 rows"
    assert_shows(ui("#summary dt + dd").all_inner_texts()[1:3], [means(p)[0], means(actual)[0]])
    importance = ui.lines("#importance-table")
    assert_shows([importance[name] for name in X], [means(shap[name].abs()) for name in X])
    drawn = ui("#importance").evaluate("chart => chart.data.map(trace => trace.x)")
    assert_shows([*importance.values()], np.transpose(drawn))

    ui.choose("#feature", "has_car")
    shown = [*ui.lines("#dependence-table").values()]
    assert_shows(shown, [means(shap.has_car, X.has_car == value) for value in (False, True)])
    ui.choose("#feature", "income")
    curve = ui.lines("#partial-table")
    assert "missing" in curve
    for point, texts in curve.items():
        rows = X.assign(income=float(point.replace(",", "").replace("missing", "nan")))
        assert_shows(texts, means(model.predict_proba(rows)[:, 1]), rounding=1e-3)

    ui("#performance-tab").click()
    for name, score, given in [
        ("AUC", metrics.roc_auc_score, p),
        ("log loss", metrics.log_loss, p),
        ("Brier score", metrics.brier_score_loss, p),
        ("accuracy", metrics.accuracy_score, p > 0.5),
    ]:
        expected = [score(actual[s], given[s], sample_weight=weights[s]) for s in sets]
        assert_shows(ui.lines("#measures")[name], expected)
    groups = [cells for name, *cells in ui.table("#calibration-table") if name == "All rows"]
    ends = np.cumsum([int(count) for count, *_ in groups])
    assert (len(groups), ends[-1]) == (10, N)
    for (_, *texts), rows in zip(groups, np.split(np.argsort(p), ends[:-1]), strict=True):
        assert_shows(texts, [np.average(v[rows], weights=weights[rows]) for v in (p, actual)])
    ui.choose("#by-column", "has_car")
    expected = np.transpose([means(actual, X.has_car), means(p, X.has_car)])
    assert_shows(ui.lines("#by-table")["True"], expected)


def test_a_row_has_its_waterfall_reasons_counterfactual_and_curve_for_each_class(read):
    model, X, y = classifier((-1, 1))
    ui, row = read(wf.explore(model, X, y).html), X.loc[["A-17"]]
    ui.open_row("a-17")
    assert ui("#row-heading").inner_text() == "Row A-17"
    for k, label in enumerate(model.classes_):
        ui.choose("#output", f"probability of “{label}”")
        assert_shows(ui("#row-summary b").inner_text(), model.predict_proba(row)[0, k])
        shap = wf.shapley(model, row, target=label).to_frame()[X.columns].iloc[0]
        shap = shap.sort_values(key=abs, ascending=False)
        assert_shows([ui.lines("#row-table")[name][1] for name in shap.index], shap)
        assert [text.split()[0] for text in ui("#reasons li").all_inner_texts()] == [*shap.index]
        base, steps = ui("#waterfall").evaluate("chart => [chart.data[0].base, chart.data[0].x]")
        assert steps == pytest.approx(shap.to_numpy(), abs=1e-6)
        assert base + sum(steps) == pytest.approx(model.predict(row, raw_score=True)[0, k])

    assert f"The actual class is {y[17]}." in ui("#row-summary").inner_text()
    edits = {name: new for name, _, new in ui.table("#changes")}
    edits = {name: new if name == "home" else float(new) for name, new in edits.items()}
    changed = row.assign(**edits).astype(X.dtypes)
    assert model.predict(changed) != model.predict(row)
    assert f"give “{model.predict(changed)[0]}”" in ui("#counterfactual").inner_text()

    ui.choose("#moved", "age")
    assert ui("#what-if b").first.inner_text() == str(row.age.item())
    ages = []
    for key in ("Home", "ArrowRight", "ArrowRight", "End", None):
        ui("#slider").press(key) if key else ui.click_mark("#curve .point >> nth=8")
        age, output = ui("#what-if b").all_inner_texts()
        assert_shows(output, model.predict_proba(row.assign(age=int(age)))[0, 2], rounding=1e-3)
        ages.append(int(age))
    assert ages[0] < ages[1] < ages[2] < ages[4] < ages[3]


def test_counts_have_their_deviance_rates_factors_and_largest_errors(read):
    model, X, y, offset = poisson()
    ui = read(wf.explore(model, X, y, offset=offset).html)
    predicted, exposure = model.predict(X, base_margin=offset).astype(float), np.exp(offset)
    ui("#performance-tab").click()
    measures = ui.lines("#measures")
    assert_shows(measures["Poisson deviance"], metrics.mean_poisson_deviance(y, predicted))
    assert_shows(measures["actual / predicted"], y.sum() / predicted.sum())
    ui.choose("#by-column", "home")
    for level, texts in ui.lines("#by-table").items():
        rows = (X.home == level).to_numpy()
        assert_shows(texts, np.array([y[rows].sum(), predicted[rows].sum()]) / exposure[rows].sum())

    ui("#rows-tab").click()
    keys = {"lowest": predicted, "highest": -predicted, "error": -np.abs(y - predicted)}
    for order, key in keys.items():
        ui("#order").select_option(order)
        ui("#row-list button").nth(2).click()
        assert ui("#row-heading").inner_text() == f"Row A-{np.argsort(key)[2]}"
    row = np.argsort(keys["error"])[2]
    assert_shows(ui("#row-summary b").inner_text(), predicted[row])
    base, texts = ui("#waterfall").evaluate("chart => [chart.data[0].base, chart.data[1].text]")
    assert_shows(texts[0], exposure[row])
    factors = [float(text.removeprefix("× ")) for text in texts]
    assert np.exp(base) * np.prod(factors) == pytest.approx(predicted[row], rel=3e-3)


def test_a_bar_opens_its_feature_and_a_dot_its_row(read):
    model, X, y = classifier()
    ui = read(wf.explore(model, X, y, max_rows=50).html)
    assert "a random 50 of 400 rows" in ui("#holds").inner_text()
    name = ui.click_mark("#importance .point >> nth=1").partition(":")[0]
    assert ui("#feature option:checked").inner_text() == name == [*ui.lines("#importance-table")][1]
    ui.page.mouse.move(0, 0)
    ui.page.wait_for_selector(".hovertext", state="detached")
    ui.click_mark("#dependence .point >> nth=5")
    hovered = ui("#dependence .hovertext tspan").first.text_content()
    assert ui("#row-heading").is_visible()
    assert ui("#row-heading").inner_text() == hovered


def test_each_kind_of_filter_keeps_its_rows(read):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"rate": (rng.integers(1, 9, 200) / 10).astype(np.float32)})
    other = pd.DataFrame(
        {
            "day": pd.date_range("2024-03-01", periods=200, freq="7h", tz="America/New_York"),
            "note": [f"{rng.choice(['Late', 'paid'])} {i}" for i in range(200)],
            "built": np.where(np.arange(200) % 4, rng.integers(1980, 1990, 200), np.nan),
        }
    )
    y = X.rate + rng.normal(size=200)
    model = LinearRegression().fit(X, y)
    ui, day = read(wf.explore(model, X, y, segments=other).html), other.day.dt.strftime("%F")
    ui("#performance-tab").click()
    for name, entries, kept in [
        ("rate", {"From": "0.3", "To": "0.6"}, (X.rate > 0.25) & (X.rate < 0.65)),
        (
            "day",
            {"From": "2024-03-05", "To": "2024-03-20"},
            day.between("2024-03-05", "2024-03-20"),
        ),
        ("note", {"Contains": "late"}, other.note.str.contains("Late")),
        ("built", {"Value is missing": None}, other.built.isna()),
        ("built", {"To": "1984", "Value is missing": None}, ~(other.built > 1984)),
        ("(prediction)", {"From": "0.4"}, model.predict(X) >= 0.4),
    ]:
        box = ui.add_filter(name)
        for label, text in entries.items():
            control = box.get_by_label(label, exact=True)
            control.fill(text) if text else control.check()
        assert ui("#segment-size").inner_text() == f"{kept.sum()} of 200 rows"
        truth, predicted, shown = y[kept], model.predict(X)[kept], ui.lines("#measures")
        assert_shows(shown["RMSE"][0], metrics.root_mean_squared_error(truth, predicted))
        assert_shows(shown["R²"][0], metrics.r2_score(truth, predicted))
        box.get_by_role("button").click()
        assert ui("#segment-size").inner_text() == "All 200 rows"
    ui.choose("#by-column", "built")
    assert [*ui.lines("#by-table")] == [*map(str, range(1980, 1990)), "missing"]


def test_the_keyboard_reaches_filters_tabs_tables_and_rows(read):
    model, X, y = classifier()
    ui = read(wf.explore(model, X, y).html)

    def press(*keys):
        for key in keys:
            ui("body").page.keyboard.press(key)

    press("Tab", "h", "o", "Tab", "Enter", "Space")
    assert ui("#segment-size").inner_text() == f"{(X.home == 'other').sum()} of 400 rows"
    press(*["Tab"] * 7, "Enter")
    assert ui("#importance-table").is_visible()
    press("Shift+Tab", "ArrowRight")
    assert ui("#measures").is_visible()
    press("ArrowRight", "Tab", *"A-399", "Enter")
    assert ui("#row-heading:focus").inner_text() == "Row A-399"


def test_markup_stays_text_on_a_narrow_screen(read):
    model, X, y = pipeline()
    ids = [f'<img src="x.png" onerror="alert({i})">' for i in range(len(X))]
    ui = read(wf.explore(model, X, y, ids=ids, title=HOSTILE, names={"$a^$": "&lt;<b>"}).html)
    assert ui("h1").inner_text() == HOSTILE
    assert {HOSTILE, "&lt;<b>"} <= {*ui("#importance text").all_text_contents()}
    ui.choose("#feature", "home")
    assert "Row <img" in ui.click_mark("#dependence .point >> nth=0")
    assert ui("#row-heading").inner_text().removeprefix("Row ") in ids
    ui.add_filter("home").get_by_label('<img src="x.png">').check()
    ui.page.set_viewport_size({"width": 340, "height": 640})
    for tab in TABS:
        ui(f"#{tab}-tab").click()
        for summary in ui(f"#{tab} summary").all():
            summary.click()
        assert ui("body").evaluate("body => body.parentElement.scrollWidth") == 340
        assert all(svg.bounding_box()["width"] < 340 for svg in ui(f"#{tab} .main-svg").all())
    assert ui("img, a, svg b").count() == 0


def test_a_notebooks_frame_runs_the_page_without_outcomes(read):
    model, X, _ = classifier()
    head = '<meta charset="utf-8"><link rel="icon" href="data:,">'
    frame = read(head + wf.explore(model, X)._repr_html_()).page.frames[1]
    ui = Reader(frame)
    assert ui("[role=tab]").all_inner_texts() == ["What drives it", "Single rows"]
    ui.open_row("A-3")
    assert_shows(ui("#row-summary b").inner_text(), model.predict_proba(X)[3, 1])


def unusual_inputs():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=120), "b": rng.normal(size=120)})
    texts = X.assign(b=[f"{rng.choice(['late', 'paid'])} note{i}" for i in range(120)])
    encode = make_column_transformer((TfidfVectorizer(), "b"), remainder="passthrough")
    scores = make_pipeline(encode, RidgeClassifier()).fit(texts, X.a > 0)
    dates = X.assign(a=X.a.where(X.a < 1, np.inf), b=pd.date_range("2020", periods=120), c=np.nan)
    return {
        "scores of texts": (scores, texts, X.a > 0),
        "a constant, on one row": (DummyRegressor().fit(X, X.a), X[:1], X.a[:1]),
        "dates and infinities": (lambda X: np.tanh(X.a) + X.b.dt.month, dates, X.a),
    }


@pytest.mark.parametrize("case", unusual_inputs())
def test_every_choice_draws_for_unusual_models_and_an_empty_segment(read, case):
    ui = read(wf.explore(*unusual_inputs()[case]).html)
    for is_empty in (False, True):
        for tab, select in zip(TABS, ("#feature", "#by-column", "#moved"), strict=True):
            ui(f"#{tab}-tab").click()
            for index in range(ui(f"{select} option").count()):
                ui(select).select_option(index=index)
                assert not re.search("NaN|undefined|null", ui(f"#{tab}").text_content())
        if not is_empty:
            ui.add_filter("a").get_by_label("To", exact=True).fill("-99")
            assert ui("#segment-size").inner_text().startswith("0 of")
