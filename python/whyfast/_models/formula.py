"""Import the formula of a statsmodels model, as a function of the frame's own columns.

If each term reads one column, a column's terms become a slope, a lookup table or a curve.
Otherwise the formula is a Pipeline's step, whose dependencies are found by trial.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import NativeModel, Output, OutputLinks
from whyfast._models.linear import LinearMap, NativeLinear
from whyfast._models.pipeline import StepInput
from whyfast._models.pipeline.adapter import PipelineAdapter
from whyfast._models.pipeline.graph import OBJECT, Step, Values
from whyfast._models.pipeline.steps import Columnwise, LookupStep, NumericStep
from whyfast._tables import Column
from whyfast._tables.column import FLOAT64

_PROBE_SIZE = 1e300
"""Only the import's probes are this large, and a spline raises outside its knots."""


def import_formula(
    results: Any, X: StepInput, weights: Floats, links: OutputLinks, output: Output
) -> NativeModel:
    """Import a model with a row of `weights` for each column of its design matrix."""
    from sklearn.preprocessing import FunctionTransformer

    from whyfast._models.pipeline.transformers import trace_transformer

    data = results.model.data
    design = _design_of(results)
    if (by_column := _terms_by_column(design, X)) is None or data.frame is None:
        steps = [FormulaStep(results)]
        return PipelineAdapter(results, LinearMap(weights, 0.0, links), steps).to_native(X, output)
    constants = [weights[part] for term, part in design.term_slices.items() if not term.factors]
    columns, slopes, margins = [], [], weights.shape[1]
    for i, terms in by_column.items():
        column, subset = X.graph.schema.columns[i], design.subset(terms)
        term_weights = np.vstack([weights[design.term_slices[term]] for term in terms])
        if subset.column_names == [column.name]:
            columns.append(X.columns[i])
            slopes.append(term_weights)
        elif (ufunc := _ufunc_of(subset.column_names, column)) is not None:
            columns += trace_transformer(FunctionTransformer(ufunc), X.select([i])).columns
            slopes.append(term_weights)
        else:
            step = _column_step(subset, term_weights, column, data.frame[column.name])
            columns += X.graph.add_step(step, [X.columns[i]], sources=[0] * margins)
            slopes.append(np.eye(margins))
    intercepts = constants[0][0] if constants else 0.0
    return NativeLinear.from_input(
        replace(X, columns=columns), np.vstack(slopes), intercepts, links
    )


def formula_levels(results: Any, name: str) -> tuple[Any, ...]:
    """Return the levels that a column had in fitting, if the formula takes it as a category."""
    return _levels_of(_design_of(results), name)


def formula_columns(results: Any) -> list[str] | None:
    """Return the columns of the training frame that patsy's terms read, if these are known."""
    frame = getattr(results.model.data, "frame", None)
    if frame is None or not hasattr(design := _design_of(results), "factor_infos"):
        return None
    read = _variables_of(design.factor_infos)
    return [name for name in frame if name in read] or None


def _variables_of(factors: Iterable[Any]) -> set[str]:
    """Return the names in factors' code. One that is no identifier is quoted: Q("net pay")."""
    nodes = [node for factor in factors for node in ast.walk(ast.parse(factor.code))]
    calls = (node for node in nodes if isinstance(node, ast.Call))
    quoted = (call.args[0] for call in calls if ast.unparse(call.func) == "Q")
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names | {str(node.value) for node in quoted if isinstance(node, ast.Constant)}


def _design_of(results: Any) -> Any:
    data = results.model.data
    return getattr(data, "model_spec", None) or data.design_info


def _levels_of(design: Any, name: str) -> tuple[Any, ...]:
    name = re.escape(name)
    for factor, info in getattr(design, "factor_infos", {}).items():
        if info.type == "categorical" and re.fullmatch(rf"{name}|C\({name}(,.*)?\)", factor.code):
            return tuple(info.categories)
    return ()


def _ufunc_of(terms: list[str], column: Column) -> np.ufunc | None:
    """Return the function of a column whose only term is one like `np.log(density)`."""
    call = re.fullmatch(rf"np\.(\w+)\({re.escape(column.name)}\)", " + ".join(terms))
    function = getattr(np, call[1], None) if call else None
    return function if isinstance(function, np.ufunc) and not column.is_categorical else None


def _terms_by_column(design: Any, X: StepInput) -> dict[int, list[Any]] | None:
    """Group patsy's terms by the column that they read. None if one reads several, or a date."""
    schema, by_column = X.graph.schema, defaultdict(list)
    if not hasattr(design, "factor_infos") or X.form != "frame" or X.columns is not X.graph.roots:
        return None
    for term in (term for term in design.terms if term.factors):
        variables = _variables_of(term.factors)
        read = [i for i, name in enumerate(schema.names) if name in variables]
        if len(read) != 1 or schema.columns[read[0]].kind == "date":
            return None
        by_column[read[0]].append(term)
    return by_column or None


def _column_step(design: Any, weights: Floats, column: Column, training: Any) -> Step:
    """Return the step from a column to what its terms add to the margins."""
    import pandas as pd
    import patsy

    filler = training.dropna().iloc[0]

    def margins(block: Values) -> Floats:
        values = block[:, 0]
        if values.dtype != OBJECT:
            values = np.where(np.abs(values) < _PROBE_SIZE, values, filler)
        frame = {column.name: pd.Series(values).infer_objects()}
        keep_missing = patsy.NAAction(NA_types=[])
        return np.asarray(patsy.build_design_matrices([design], frame, keep_missing)[0]) @ weights

    levels = _levels_of(design, column.name) or column.levels
    dtype = OBJECT if levels else FLOAT64
    call = Columnwise(margins, dtype, [filler], [0] * weights.shape[1])
    if levels:
        return LookupStep(call, [levels], "steps", rejects_unknown=True)
    step = NumericStep(call, missing=False)
    step.transformer = ColumnTerms(column.name, design, weights)
    return step


@dataclass(frozen=True, eq=False)
class ColumnTerms:
    """One column's terms as patsy's design, with a row of `weights` for each design column."""

    name: str
    design: Any
    weights: Floats


@dataclass(frozen=True, eq=False)
class FormulaStep:
    """A formula as a Pipeline's step, from a frame to the columns of its terms."""

    results: Any

    @property
    def gives_products(self) -> bool:
        """Whether each factor reads at most one column. A term is the product of its factors."""
        if (columns := formula_columns(self.results)) is None:
            return False
        factors = _design_of(self.results).factor_infos
        return all(len(_variables_of([factor]).intersection(columns)) <= 1 for factor in factors)

    def transform(self, data: Data) -> Floats:
        return np.asarray(self.results._transform_predict_exog(data)[0], np.float64)
