"""The summary tables of the manual and the README: the range of each job's ratios in the results."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benches" / "results.md"
_TABLE = re.compile(r"(?m)^\| Work \| Against \| Times as fast \|\n(\|.*\n)+")


class Headline(NamedTuple):
    """A job, its peers, and a pattern for its lines in the results, as "section: work"."""

    work: str
    peers: str
    lines: str
    in_readme: bool = False


_SHAP, _METHODS = "SHAP values on unusual shapes", "Effects, local rules.*"
_BOOSTERS = "the booster's own, shap, woodelf"

HEADLINES = [
    Headline("TreeSHAP of boosters, 100,000 rows", _BOOSTERS, r"TreeSHAP: \w+ on \w+, 100,000 rows", True),
    Headline("The same against 10,000 background rows", "shap, woodelf", r"TreeSHAP: .* against 10,000"),
    Headline("TreeSHAP of boosters, 1,000 rows", _BOOSTERS, r"TreeSHAP: (xgboost|lightgbm) on \w+, 1,000 rows"),
    Headline("TreeSHAP of one row, with a prepared explainer", "the booster's own, shap", r"TreeSHAP: .*one row, prepared"),
    Headline("TreeSHAP of one row, in one call", "the booster's own, shap", rf"{_SHAP}: \w+, NumPy, 1 row", True),
    Headline("TreeSHAP of unpruned forests, 1,000 rows", "shap", r"TreeSHAP: forest on \w+, 1,000 rows( against 100)?", True),
    Headline("TreeSHAP of boosters of tuned size, 100,000 rows", "the booster's own", r"TreeSHAP on boosters.*, 100,000 rows"),
    Headline("The same against 1,000 background rows", "shap", r"TreeSHAP on boosters.* against 1,000"),
    Headline("SHAP values behind custom Pipeline steps", "shap on rows transformed by hand", r"Pipelines.*\((stated|found)\), 15,000 rows", True),
    Headline("SHAP values of CatBoost with categories", "CatBoost's own", r"CatBoost with.*: \w+, [\d,]+ rows( in a Pool, drop-in)?", True),
    Headline("Exact SHAP values of a probability or loss", "whyfast's KernelSHAP", r"Probabilities and.*: (XGBoost on|Five|Log loss).*"),
    Headline("From a dict to JSON reasons", "the booster's own, shap", r"A service.*: (LightGBM|XGBoost)[^:]*", True),
    Headline("SHAP interaction values of boosters, 10,000 rows", _BOOSTERS, r"TreeSHAP: .*interactions.*"),
    Headline("SHAP values of linear models, 1 to 1,000,000 rows", "shap", rf"{_SHAP}: linear, (?!.*:).*"),
    Headline("Exact SHAP values of MLPs and mixed ensembles", "lightshap", r"Models that.*: Exact.*: peer"),
    Headline("Exact SHAP values of a function", "shap, lightshap", r"Shapley values of any model: Exact.*"),
    Headline("KernelSHAP of a function, at equal error", "shap, lightshap, shapiq", r"Shapley values of any model: Kernel.*: time", True),
    Headline("Permutation importance of trees, real tables", "scikit-learn", r"Global effects: Importance, (xgboost|lightgbm|forest), \w+"),
    Headline("Partial dependence of trees, real tables", "scikit-learn, woodelf", r"Global effects: Partial dependence( of the margin)?, (xgboost|lightgbm|forest), \w+", True),
    Headline("ALE of trees, real tables", "PyALE", r"Global effects: ALE, (xgboost|lightgbm|forest), \w+"),
    Headline("Importance, partial dependence and ALE of a function", "scikit-learn, PyALE", r"Global effects: [\w ]+, mlp, \w+"),
    Headline("The same three on unusual shapes", "scikit-learn, PyALE", rf"{_METHODS}: (Importance|Partial dependence|ALE), .*"),
    Headline("SAGE values, at equal error", "sage-importance", r"SAGE values.* columns\)"),
    Headline("Weak slices", "pysubgroup, sliceline", r"SAGE values.*: Rules of.*"),
    Headline("LIME and anchors of trees, 100 rows of real tables", "lime, anchor-exp", r"LIME and anchors: .*, 100 rows", True),
    Headline("The same two on unusual shapes", "lime, anchor-exp", rf"{_METHODS}: (LIME|Anchors), .*"),
    Headline("Counterfactuals, 100 rows of real tables", "treecf, DiCE", r"Counterfactuals: .*, (array|Pipeline)"),
    Headline("Surrogate trees", "one tree of LightGBM", rf"Surrogate trees.*against one tree|{_METHODS}: Surrogate.*"),
    Headline("RuleFit and rule lists", "imodels", r"Rule models.*: fit"),
    Headline("Fitting an explainable boosting machine", "interpret", r"Explainable boosting.*: Fit, \w+, .*", True),
    Headline("Ten million rows from Parquet to Parquet", "a shap script", r"Batch jobs: 10,000,000 rows", True),
    Headline("Integrated gradients, at the same steps", "captum", r"Gradient attr.*: Integrated gradients, 50 steps.*", True),
    Headline("LRP, DeepLIFT and DeepSHAP", "captum", r"LRP, DeepLIFT.*: (LRP|DeepLIFT|DeepSHAP).*"),
    Headline("Ablation of a language model's prompt", "captum", r"Generated text: .*"),
    Headline("TCAV", "captum", r"TCAV: (?!.*memory).*"),
    Headline("Gradient attributions on a GPU", "captum", r"On a GPU: .*"),
]  # fmt: skip


def pages() -> dict[Path, str]:
    """The text of each page that has a summary table, with that table up to date."""
    ratios = _ratios()
    texts = {}
    for path in (ROOT / "docs" / "performance.md", ROOT / "README.md"):
        shown = [x for x in HEADLINES if x.in_readme or path.name != "README.md"]
        rows = [f"| {x.work} | {x.peers} | {_range(x, ratios)} |\n" for x in shown]
        table = "".join(["| Work | Against | Times as fast |\n|---|---|---|\n", *rows])
        texts[path] = _TABLE.sub(table, path.read_text(encoding="utf-8"))
    return texts


def write() -> None:
    """Bring the pages up to date."""
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")


def _ratios() -> dict[str, str]:
    """The ratio of each line of the results that has one, by "section: work"."""
    ratios = {}
    for section in RESULTS.read_text(encoding="utf-8").split("\n## ")[1:]:
        title = section.partition("\n")[0]
        for work, ratio in re.findall(r"(?m)^\| ([^|]+) \|[^|]*\|[^|]*\| ([\d,.]+)× \|", section):
            ratios[f"{title}: {work}"] = ratio
    return ratios


def _range(headline: Headline, ratios: dict[str, str]) -> str:
    found = [ratio for line, ratio in ratios.items() if re.fullmatch(headline.lines, line)]
    found.sort(key=lambda ratio: float(ratio.replace(",", "")))
    return " to ".join(dict.fromkeys([found[0], found[-1]])) if found else "not measured"
