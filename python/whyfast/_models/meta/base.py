"""The base adapter for meta-estimators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, Self

from whyfast._models.adapter import ModelAdapter, NativeModel, Output, OutputLinks
from whyfast._models.column_spec import UNUSED, ColumnSpec, merge_specs
from whyfast._models.combination import with_output
from whyfast._models.pipeline import StepInput


class MetaAdapter(ModelAdapter, ABC):
    """An estimator made of fitted members. It can be imported if they all can."""

    def __init__(self, model: Any, adapter_of: Callable[[Any], ModelAdapter]) -> None:
        super().__init__(model)
        self.adapter_of = self._importer_of = adapter_of

    def behind(self, wrap: Callable[[Any, ModelAdapter], ModelAdapter]) -> Self:
        """Return a copy that imports each member through a wrapper of it and its adapter."""
        wrapped = copy(self)
        wrapped._importer_of = lambda member: wrap(member, self.adapter_of(member))
        return wrapped

    @property
    def forwards_table(self) -> bool:
        """Whether only the members use the table, and receive it unchanged."""
        return not getattr(self.model, "passthrough", False)

    def members(self) -> Sequence[Any]:
        return list(self.model.estimators_)

    def column_specs(self) -> list[ColumnSpec] | None:
        specs = [self.adapter_of(member).column_specs() for member in self.members()]
        if (start := super().column_specs()) is None:
            return specs[0]
        subsets = getattr(self.model, "estimators_features_", [range(len(start))] * len(specs))
        start = [UNUSED] * len(start) if self.forwards_table else start
        return merge_specs(start, zip(subsets, specs, strict=True))

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        with ExitStack() as limits:
            for member in {type(each): each for each in self.members()}.values():
                limits.enter_context(self.adapter_of(member).on_one_thread())
            yield

    @abstractmethod
    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        """Import the members and combine them."""

    def _raw_scale_of(self, member: Any) -> str | None:
        """Name the raw scale, if the decision function is that of `member`."""
        if hasattr(self.model, "decision_function"):
            return self.adapter_of(member).scale("raw")
        return super().raw_scale()

    def _import_member(self, member: Any, X: StepInput, output: Output) -> NativeModel:
        return self._importer_of(member).to_native(X.fork(), output)

    def _member_output(self, member: Any, X: StepInput, output: Output) -> NativeModel:
        """Import a member as a native model whose margins are `output`."""
        return with_output(self._import_member(member, X, output), output)

    def _as_output(self, native: NativeModel, output: Output) -> NativeModel:
        """Declare that the margins are `output`, and that they decide a classifier's label."""
        if not self.is_classifier():
            return replace(native, output_links=OutputLinks.for_regressor())
        return replace(
            native, output_links=OutputLinks.only(output, 0.0 if output == "raw" else 0.5)
        )


def score_output(member: Any) -> Output:
    return "raw" if hasattr(member, "decision_function") else "probability"
