"""The model-agnostic explainers, which use a masker. With a clustering, they give Owen values."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from whyfast._base.validation import format_list
from whyfast.compat._unsupported import check_unsupported
from whyfast.compat.shap import links
from whyfast.compat.shap.explainers._explainer import as_masker
from whyfast.compat.shap.explainers._masking import MaskingExplainer
from whyfast.compat.shap.explainers._request import Request
from whyfast.compat.shap.maskers import Image, Independent, Partition
from whyfast.errors import InputError

_MASKS, _EXACT_MASKS = 500, 100_000  # The defaults of `max_evals`.

_FREE_ROWS = 2**15
"""Exact values against a large background may take this many model rows for a row."""


class ExactExplainer(MaskingExplainer):
    """Exact SHAP values, refused beyond `max_evals` masks. A call also takes `interactions`.

    A background of over 100 rows is sampled, with `error_std`, unless it has `max_samples`.
    """

    _options = ("max_evals", "interactions")

    def __init__(
        self,
        model: Any,
        masker: Any,
        link: Callable[[Any], Any] = links.identity,
        linearize_link: bool = True,
        feature_names: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, masker, link, feature_names, linearize_link, **kwargs)

    def _request(self, masks: int | None, **options: Any) -> Request:
        order = options.get("interactions", 1)
        pairs = order is True or order == 2
        is_clustered = getattr(self.masker, "clustering", None) is not None
        check_unsupported("ExactExplainer", interactions=order > 2 or (pairs and is_clustered))
        if pairs or not self._is_large:
            is_exact = self._is_chosen or pairs or masks is not None or not is_clustered
            return Request(masks or _EXACT_MASKS, exact=is_exact, interactions=pairs)
        count, width = self.masker.shape
        if count << width <= _FREE_ROWS:
            return Request(masks or _EXACT_MASKS, exact=True)
        default = 2 * _MASKS if is_clustered else _EXACT_MASKS
        return Request(min(masks or default, 2**width), sampled=True)


class PermutationExplainer(MaskingExplainer):
    """Sampled SHAP values, from `max_evals` masks for each row."""

    def shap_values(
        self,
        X: Any,
        npermutations: int = 10,
        main_effects: bool = False,
        error_bounds: bool = False,
        batch_evals: bool = True,
        silent: bool = False,
    ) -> Any:
        """Return the values, at the cost of so many permutations and their reverses.

        As in shap, only a call returns main effects and error bounds.
        """
        masks, size = npermutations * (2 * np.shape(X)[-1] + 1), "auto" if batch_evals else 1
        return self(X, max_evals=masks, batch_size=size, silent=silent).values

    def _request(self, masks: int | None, **options: Any) -> Request:
        return Request(masks or _MASKS, chosen=masks is not None)


class PartitionExplainer(MaskingExplainer):
    """Owen values over the masker's clustering. A call also takes `fixed_context`.

    For a table, `partition_tree` replaces the clustering: a linkage matrix, or nested mappings and
    lists of features' names or positions.
    """

    _options = ("max_evals", "fixed_context")
    partition_tree: Any = None

    def __init__(
        self, model: Any, masker: Any, *, partition_tree: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(model, masker, **kwargs)
        self.partition_tree = partition_tree
        if partition_tree is not None and type(self.masker) not in (Independent, Partition):
            raise InputError("partition_tree needs a background table as masker.")
        has_clustering = isinstance(self.masker, Image) or partition_tree is not None
        if not has_clustering and getattr(self.masker, "clustering", None) is None:
            raise InputError("The masker has no clustering. Use shap.maskers.Partition(data).")

    def _request(self, masks: int | None, **options: Any) -> Request:
        context = options.get("fixed_context")
        if context not in (None, "auto", 0, 1):
            raise InputError(f"fixed_context must be 0, 1 or None, not {context!r}.")
        return Request(
            masks or _MASKS,
            hierarchy=None if self.partition_tree is None else self._hierarchy(),
            fixed_context=None if context == "auto" else context,
        )

    def _hierarchy(self) -> Any:
        """Return `partition_tree` as the native code takes it."""
        game = self._games[True]
        if isinstance(self.partition_tree, np.ndarray):
            return game.in_model_order(self.partition_tree)
        columns = [str(name) for name in getattr(game.background, "columns", ())]
        labels = list(getattr(self.masker, "feature_names", self.feature_names or ()))

        def to_indices(item: Any) -> Any:
            if isinstance(item, Mapping | list | tuple):
                children = item.values() if isinstance(item, Mapping) else item
                return [to_indices(child) for child in children]
            if item not in labels and item not in range(self.masker.shape[1]):
                raise InputError(f"partition_tree names {item!r}, none of {format_list(labels)}.")
            position = labels.index(item) if item in labels else int(item)
            return columns[position] if columns else position

        return to_indices(self.partition_tree)


class CoalitionExplainer(PartitionExplainer):
    """Exact Owen values over `partition_tree`: nested mappings and lists of features' names."""

    def __init__(
        self, model: Any, masker: Any, *, partition_tree: Any = None, **kwargs: Any
    ) -> None:
        if not isinstance(partition_tree, Mapping):
            raise InputError("Pass a background table, and partition_tree: a mapping of groups.")
        masker = as_masker(masker)
        super().__init__(model, masker, partition_tree=partition_tree, **kwargs)

    def _request(self, masks: int | None, **options: Any) -> Request:
        request = super()._request(masks, **options)
        if self._is_large or request.fixed_context is not None:
            return request
        return replace(request, masks=max(masks or 0, _EXACT_MASKS), exact=True)


class AdditiveExplainer(MaskingExplainer):
    """SHAP values of an additive model. They are sampled if its terms do not add up."""

    def _request(self, masks: int | None, **options: Any) -> Request:
        return Request(masks or 4 * self.masker.shape[1], chosen=True, additive=True)
