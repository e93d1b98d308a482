"""The adapter for Pipelines and fitted searches such as `GridSearchCV`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import BlackBoxAdapter, ModelAdapter, NativeModel, Output, Predictor
from whyfast._models.column_spec import ColumnSpec, infer_input_specs
from whyfast._models.meta.base import MetaAdapter
from whyfast._models.offset_predictors import OffsetPredictor
from whyfast._models.pipeline import StepInput
from whyfast.errors import UnreadableModelError


class PipelineAdapter(ModelAdapter):
    """Transformers, if any, and a final estimator, which determines the outputs and scales."""

    def __init__(self, model: Any, final: ModelAdapter, steps: Sequence[Any] = ()) -> None:
        super().__init__(model)
        self.final = final
        self.is_additive, self.additive_output = final.is_additive, final.additive_output
        if type(model).__module__.startswith("imblearn."):
            # Its samplers act only in training.
            self.package, steps = "imblearn", [s for s in steps if not hasattr(s, "fit_resample")]
        self.steps = [step for step in steps if step is not None and not isinstance(step, str)]

    @property
    def has_link(self) -> bool:
        return self.final.has_link

    def scale(self, output: Output) -> str:
        return self.final.scale(output)

    def names(self) -> list[str] | None:
        return ModelAdapter(self.steps[0]).names() if self.steps else self.final.names()

    def dropped(self) -> frozenset[str]:
        """Return the names of the columns that the transformers do not use."""
        pairs = zip(self.names() or (), self._input_specs(None) or (), strict=False)
        return frozenset(name for name, spec in pairs if not spec.is_used)

    def column_specs(self) -> list[ColumnSpec] | None:
        return self._input_specs(self.final.column_specs())

    def _input_specs(self, specs: list[ColumnSpec] | None) -> list[ColumnSpec] | None:
        for step in reversed(self.steps):
            specs = infer_input_specs(step, specs)
        return specs

    def classes(self) -> list[Any] | None:
        return self.final.classes()

    def output_of(self, method: str) -> Output | None:
        return self.final.output_of(method)

    def predictor(self, output: Output) -> Predictor | None:
        """Return the Pipeline's method, or else chain the transformers and the final function."""
        final = self.final.predictor(output)
        if final is None or not self.steps:
            return final
        if final == ModelAdapter(self.final.model).predictor(output):
            return super().predictor(output)
        return lambda data: final(self._transform(data))

    def n_offsets(self) -> int | None:
        return self.final.n_offsets()

    def offset_predictor(self, output: Output) -> OffsetPredictor:
        final = self.final.offset_predictor(output)
        return lambda data, offset: final(self._transform(data), offset)

    def replaced_intercepts(self) -> Floats | float:
        return self.final.replaced_intercepts()

    def _transform(self, data: Data) -> Data:
        for step in self.steps:
            data = step.transform(data)
        return data

    def on_one_thread(self) -> AbstractContextManager[Any]:
        return self.final.on_one_thread()

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        """Import the final estimator, with the transformers folded in or else called."""
        from whyfast._models.pipeline import calling  # Only Pipelines pay for loading it.

        steps, final = list(self.steps), self.final
        while isinstance(final, PipelineAdapter):
            steps, final = steps + final.steps, final.final
        try:
            if not steps or type(final) in (ModelAdapter, BlackBoxAdapter):
                return final.to_native(X, output)
            return calling.import_steps(steps, final, X, output)
        except UnreadableModelError as error:
            is_too_wide = isinstance(error, calling.TooManyFeaturesError)
            if is_too_wide and isinstance(final, MetaAdapter) and final.forwards_table:
                # Each member reads only the columns that it uses, or their weighted sums.
                return final.behind(partial(PipelineAdapter, steps=steps)).to_native(X, output)
            calling.refuse_batch_dependence(steps, X)
            raise
