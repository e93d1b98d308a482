"""Import scikit-learn's AdaBoost: a classifier's weighted votes, or a regressor's weighted median.

A tree's vote is constant in each leaf, so the votes of trees are a sum of trees, and TreeSHAP
applies. A median is no sum, so it is only predicted natively.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._models.adapter import ModelAdapter, NativeModel, Output, OutputLinks
from whyfast._models.combination import concatenate, weighted_sum, with_step
from whyfast._models.meta.base import MetaAdapter
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.ensemble import fold_into_trees
from whyfast._models.trees.sklearn import SklearnTreesAdapter, node_arrays, read_trees
from whyfast.errors import UnreadableModelError


class _AdaBoost(ModelAdapter):
    def raw_scale(self) -> str | None:
        if not (classes := self.classes()):
            return None
        return "log-odds" if len(classes) == 2 else "margin"

    def _votes(self, output: Output) -> tuple[list[Floats], OutputLinks]:
        """Return what each member adds to the margins, with a row for each class it may predict."""
        model, links = self.model, _core.link.Link
        if getattr(model, "algorithm", "") == "SAMME.R" or (count := model.n_classes_) < 2:
            raise UnreadableModelError("Only SAMME votes among two or more classes are read.")
        votes = np.where(np.eye(count, dtype=bool), 1, -1 / (count - 1))
        output_links = OutputLinks.of(None, classifies=True)
        if count == 2:
            votes = votes[:, 1:] - votes[:, :1]
            output_links = OutputLinks.of(links.logistic(1.0), classifies=True)
        elif output == "probability":
            votes, output_links = votes / (count - 1), OutputLinks({output: links.softmax()})
        total = model.estimator_weights_.sum()
        return [weight / total * votes for weight in self._weights()], output_links

    def _median(self, predictions: NativeModel) -> NativeModel:
        median = with_step(predictions, _core.combination.Step.median(self._weights()), 1)
        return replace(median, output_links=OutputLinks.for_regressor())

    def _weights(self) -> list[float]:
        """Boosting may stop early, which leaves weights without a member."""
        return list(self.model.estimator_weights_[: len(self.model.estimators_)])


class AdaBoostTreesAdapter(_AdaBoost, SklearnTreesAdapter):
    """AdaBoost of plain trees, which is the default."""

    is_additive = True

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        X, members = self._validate_input(X), self.model.estimators_
        if getattr(members[0], "_preprocessor", None):
            raise UnreadableModelError("Each of the trees codes its categories in its own way.")
        if not self.is_classifier():
            trees = [node_arrays(member.tree_, i) for i, member in enumerate(members)]
            ensemble = read_trees(X, trees, np.zeros(len(trees)), 1.0)
            return self._median(fold_into_trees(X, ensemble, OutputLinks.only("raw")))
        votes, links = self._votes(output)
        trees = [
            node_arrays(member.tree_)._replace(values=vote[_leaf_classes(member)].ravel())
            for member, vote in zip(members, votes, strict=True)
        ]
        margins = votes[0].shape[1]
        ensemble = read_trees(X, trees, np.zeros(margins), 1.0, range(margins))
        return fold_into_trees(X, ensemble, links)


class AdaBoostAdapter(_AdaBoost, MetaAdapter):
    """AdaBoost of any members that can be imported."""

    forwards_table = False

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        X.require_width(self.model.n_features_in_)
        X, members = replace(X.to_numeric(), form="array"), self.members()
        if not self.is_classifier():
            each = [self._member_output(member, X, "prediction") for member in members]
            return self._median(concatenate(each))
        votes, links = self._votes(output)
        count = self.model.n_classes_
        step = _core.combination.Step.indicators(count)
        labels = [with_step(self._member_output(m, X, "label"), step, count) for m in members]
        return replace(weighted_sum(list(zip(labels, votes, strict=True))), output_links=links)


def _leaf_classes(member: Any) -> Any:
    return member.tree_.value[:, 0].argmax(axis=1)
