"""Rule models and prototypes.

Models are fitted on three quarters of a table, as numbers, and scored on the rest: by the area
under the ROC curve for classes, and by R² for diamonds' log price. A rule list of diamonds tells
those above the mean from the others. whyfast may keep as many terms or rules as imodels did.
imodels' RuleFit runs without its cross-validation, which is its faster setting.

imodels 3.0 needs scikit-learn below 1.10. The criticisms of mmd-critic are not kept apart, so
they are compared with `diverse=False`, and on distinct rows, since its witness counts every copy
of a prototype as one more.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import roc_auc_score

import whyfast as wf
from benches import data
from benches.harness import Line, compare, limit_line, measure, ratio_line

TABLES = ("credit_data", "diamonds")
PROTOTYPES, CRITICISMS = 20, 10


def _race(work: str, theirs: Any, rival_of: Any, X: Any, y: Any) -> Iterator[Line]:
    """`rival_of(theirs)` gives whyfast's model of the same size, and that size."""
    cut = len(X) * 3 // 4
    with warnings.catch_warnings(action="ignore"):
        seconds = measure(lambda: theirs.fit(X[:cut], y[:cut])).seconds
    ours, size = rival_of(theirs)
    timing = measure(lambda: ours.fit(X[:cut], y[:cut]))
    mine, peer = (
        roc_auc_score(y[cut:], model.predict_proba(X[cut:])[:, 1])
        if is_classifier(ours)
        else model.score(X[cut:], y[cut:])
        for model in (ours, theirs)
    )
    scores = f"{mine:.3f}", f"{peer:.3f} (imodels)"
    yield Line(f"{work}: held-out score with {size}", *scores, "", "no lower", mine >= peer)
    yield ratio_line(f"{work}: fit", timing, "imodels", seconds, 5)


def bench_rulefit() -> Iterator[Line]:
    import imodels

    def rival_of(theirs: Any) -> tuple[Any, str]:
        terms = int(np.count_nonzero(theirs.coef))
        return getattr(wf.glassbox, type(theirs).__name__)(max_terms=terms), f"{terms} terms"

    for name in TABLES:
        kind = (
            imodels.RuleFitClassifier if data.is_classification(name) else imodels.RuleFitRegressor
        )
        theirs = kind(cv=False, random_state=0)
        yield from _race(f"RuleFit, {name}", theirs, rival_of, *data.array(name))


def bench_rule_list() -> Iterator[Line]:
    import imodels

    def rival_of(theirs: Any) -> tuple[Any, str]:
        rules = len(theirs.rules_) - 1
        return wf.glassbox.RuleListClassifier(max_rules=rules), f"{rules} rules"

    for name in TABLES:
        (X, y), theirs = data.array(name), imodels.GreedyRuleListClassifier()
        yield from _race(f"Rule list, {name}", theirs, rival_of, X, (y > 0).astype(int))


def _prototypes_line(name: str, X: Any) -> Line:
    from mmd_critic import MMDCritic
    from mmd_critic.kernels import RBFKernel

    bandwidth = X.shape[1] ** 0.5 / 2
    options: dict[str, Any] = {"bandwidth": bandwidth, "standardize": False, "diverse": False}

    def peer() -> Any:
        critic = MMDCritic(X, RBFKernel(bandwidth))
        chosen = critic.select_prototypes(PROTOTYPES)[0]
        return np.vstack([chosen, critic.select_criticisms(CRITICISMS, chosen)[0]])

    return compare(
        f"Prototypes, {name}, {len(X):,} × {X.shape[1]}, the same picks",
        lambda: wf.prototypes(X, count=PROTOTYPES, criticisms=CRITICISMS, **options),
        {"mmd-critic": peer},
        lambda ours, theirs: np.testing.assert_array_equal(ours.rows, theirs),
        10,
    )


def bench_prototypes() -> Iterator[Line]:
    X = pd.DataFrame(data.array("diamonds")[0]).drop_duplicates().to_numpy()[:10_000]
    yield _prototypes_line("diamonds", (X - X.mean(axis=0)) / X.std(axis=0))
    rng = np.random.default_rng(0)
    for width in 64, 384:
        centres = rng.normal(size=(30, width))[rng.integers(30, size=10_000)]
        yield _prototypes_line("embeddings", 0.8 * centres + 0.6 * rng.normal(size=centres.shape))


def bench_prototypes_memory() -> Iterator[Line]:
    X = data.resampled(data.frame("credit_data")[0], 100_000)
    timing = measure(lambda: wf.prototypes(X, count=PROTOTYPES, criticisms=CRITICISMS))
    yield limit_line("Prototypes, a mixed table of 100,000 rows", timing.megabytes, 500, " MB")
