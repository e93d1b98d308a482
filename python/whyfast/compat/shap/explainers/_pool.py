"""SHAP values for a CatBoost `Pool` that hides its rows.

They are computed from the leaves that the rows reach, or else by CatBoost itself.
"""

from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Floats, Integers
from whyfast._models.adapter import full_head
from whyfast._models.registry import get_adapter
from whyfast._models.trees.booster import ParsedBooster
from whyfast._models.trees.catboost import features_of
from whyfast._tables.containers import stored_offset
from whyfast.compat.shap.explainers._rows import ShapArrays
from whyfast.compat.shap.utils._exceptions import ExplainerError
from whyfast.errors import UnreadableModelError

_CHUNK_LEAVES = 2**24
_VERIFIED_ROWS = 1024
"""Of values from leaves, this many rows are checked. CatBoost's own are checked in full."""


def explain_pool(model: Any, pool: Any, *, interactions: bool) -> ShapArrays:
    """Return path-dependent values, and raise unless they add up to the model's margins."""
    found = _values_from_leaves(model, pool, interactions=interactions)
    values, bases = found or _values_from_catboost(model, pool, interactions=interactions)
    if (baseline := stored_offset(pool)) is not None:
        bases = bases + baseline
    rows = slice(None) if found is None else _whole_groups(pool, _VERIFIED_ROWS)[0]
    totals = bases[rows] + values[rows].sum(axis=(1, 2) if interactions else 1)
    verified = pool if len(totals) == len(bases) else pool.slice(rows)
    predict = get_adapter(model)[0].predictor("raw")
    assert predict is not None
    margins = np.reshape(predict(verified), totals.shape)
    if not np.allclose(totals, margins, 1e-5, 1e-5 * np.abs(margins).max(initial=0)):
        raise ExplainerError(
            "The SHAP values for this Pool do not add up to CatBoost's predictions. Pass the "
            "table that the Pool was made from."
        )
    return ShapArrays(values, bases)


def _values_from_catboost(model: Any, pool: Any, *, interactions: bool) -> tuple[Floats, Floats]:
    kind = "ShapInteractionValues" if interactions else "ShapValues"
    values = model.get_feature_importance(pool, kind)
    values = np.moveaxis(values, 1, -1) if values.ndim > 2 + interactions else values[..., None]
    # The base value follows the last feature.
    if interactions:
        return values[:, :-1, :-1], values[:, -1, -1]
    return values[:, :-1], values[:, -1]


def _values_from_leaves(
    model: Any, pool: Any, *, interactions: bool
) -> tuple[Floats, Floats] | None:
    """Return the values and each row's base values, with the outputs on the last axis.

    The result is None if the leaves do not tell the outcome of every split, as in trees that are
    not symmetric, or if the model has text, embeddings or dropped features. CatBoost cannot find
    the leaves of a quantised `Pool`.
    """
    if pool.is_quantized():
        return None
    count = pool.num_row()
    with open_job("Shapley values", count, threads=None, progress=None) as job:
        try:
            dump = model._object._serialize_model()
            parsed = ParsedBooster.of(_core.importers.read_catboost(dump, job))
            margins = parsed.ensemble.n_margins
            head = full_head(margins, _core.link.Link.identity())
            explainer = _core.tree_shap.LeafExplainer(parsed.ensemble.model(head))
        except UnreadableModelError:
            return None
        width = pool.num_col()
        if [feature.column for feature in features_of(parsed.notes)] != list(range(width)):
            return None
        values = np.empty((count, *[width] * (1 + interactions), margins))
        bases = np.empty((count, margins))
        for rows in _whole_groups(pool, max(_CHUNK_LEAVES // model.tree_count_, 1)):
            chunk = pool if len(rows) == count else pool.slice(rows)
            leaves = _core.tables.Source.dense(model.calc_leaf_indexes(chunk))
            values[rows], bases[rows], _ = explainer.explain(leaves, job, interactions)
    return values, bases


def _whole_groups(pool: Any, size: int) -> list[Integers]:
    """Divide the rows into chunks of about a size. CatBoost cannot divide a ranker's groups."""
    rows, groups = np.arange(pool.num_row()), pool.get_group_id_hash()
    starts = rows if groups is None else np.flatnonzero(np.append(True, groups[1:] != groups[:-1]))
    return np.split(rows, starts[1:][np.diff(starts // size) > 0])
