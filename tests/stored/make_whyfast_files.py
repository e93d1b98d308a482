"""Store `.whyfast` files of the current format, with the answers of the originals.

Run `python -m tests.stored.make_whyfast_files` when a format or a kind of object is added. It never
replaces what is there.
"""

import json
from pathlib import Path

import numpy as np  # noqa: F401 (the formula names it)
import pyarrow as pa
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union

import whyfast as wf
from tests.serving.loans import CURVES, GLASS_BOXES, IS_BAD, TEXT, Y, fitted, records_of
from whyfast._saved.container import FORMAT

FOLDER = Path(__file__).parent / f"whyfast-format-{FORMAT}"
RECORDS = records_of(TEXT[10:14])
NUMBERS = TEXT[["income", "loan term"]][:60]


def describe(saved, rows):
    """What a loaded file must reproduce."""
    if isinstance(saved, wf.ShapleyExplainer):
        if not isinstance(rows[0], dict):
            rows = scipy.sparse.csr_matrix(rows)
        result = saved(rows)
        return {"answers": result.values.tolist(), "text": f"{result.output}, {result.scale}"}
    answers = getattr(saved, "predict_proba", saved.predict)(rows)
    return {"answers": answers.tolist(), "size": saved.size_}


def fit_glass_box(kind):
    model, X = kind(), TEXT[["state", "debt", "owns"]][:40]
    y = Y[:40] if is_classifier(model) else X.debt + IS_BAD[:40]
    small = {"trees": 3, "max_depth": 2}
    model.set_params(**{name: small[name] for name in small.keys() & model.get_params().keys()})
    return model.fit(pa.Table.from_pandas(X) if kind is wf.glassbox.NaiveBayes else X, y)


def fit_formula():
    from statsmodels.formula.api import ols

    terms = "bs(np.log(income), df=3) + I(-income ** 2 / 100) + np.maximum(income, 20)"
    return ols(f"bad ~ {terms}", TEXT.assign(bad=IS_BAD).dropna()).fit()


def originals():
    for name in ("lightgbm", "catboost", "perceptron", "calibrated", "poisson", "kernel"):
        model, frame = fitted(name)
        yield name, wf.ShapleyExplainer(model, frame[:4], seed=1), RECORDS
    union = make_union(*(make_pipeline(*steps()) for steps in CURVES.values()))
    income = NUMBERS[["income"]]
    model = make_pipeline(union, Ridge()).fit(income, IS_BAD[:60])
    yield "curves", wf.ShapleyExplainer(model, income[:4]), RECORDS
    yield "formula", wf.ShapleyExplainer(fit_formula(), income[:4]), records_of(income[:2])
    matrix = scipy.sparse.csr_matrix(NUMBERS.fillna(0))
    model = IsolationForest(n_estimators=2, random_state=0).fit(matrix)
    explainer = wf.ShapleyExplainer(model, matrix[:4], output="raw")
    yield "sparse", explainer, matrix[10:14].toarray().tolist()
    for kind in GLASS_BOXES:
        yield kind.__name__, fit_glass_box(kind), RECORDS


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, original, rows in originals():
        if not (path := FOLDER / f"{name}.whyfast").exists():
            original.save(path)
            stored = {"rows": rows, **describe(original, rows)}
            path.with_suffix(".json").write_text(json.dumps(stored) + "\n")
