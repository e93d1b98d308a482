"""Import `CalibratedClassifierCV`: the mean over folds of a monotonic function of the scores."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._models.adapter import OUTPUT_OF_METHOD, NativeModel, Output
from whyfast._models.combination import weighted_sum, with_link, with_output, with_step
from whyfast._models.meta.base import MetaAdapter
from whyfast._models.pipeline import StepInput
from whyfast.errors import UnreadableModelError

_VOTE_ROUNDING = 1e-12
"""The rounding error in the sum of a forest's unanimous votes."""


class CalibratedAdapter(MetaAdapter):
    """Sigmoid or isotonic calibration of each class, or one temperature for all."""

    def members(self) -> Sequence[Any]:
        return [fold.estimator for fold in self.model.calibrated_classifiers_]

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        folds = [self._fold(fold, X) for fold in self.model.calibrated_classifiers_]
        weights = np.eye(folds[0].margins) / len(folds)
        return self._as_output(weighted_sum([(fold, weights) for fold in folds]), "probability")

    def _fold(self, fold: Any, X: StepInput) -> NativeModel:
        links, steps, calibrators = _core.link.Link, _core.combination.Step, fold.calibrators
        # For a temperature, scikit-learn may fit the folds on the classes' indices.
        if len(fold.estimator.classes_) != len(fold.classes):
            raise UnreadableModelError("Some of the folds have not seen every class.")
        scores = self._scores(fold, X)
        count = scores.margins
        if count != (len(fold.classes) if len(fold.classes) > 2 else 1):
            raise UnreadableModelError("The calibrated scores are not those of the classes.")
        if fold.method == "temperature":
            # A single margin m stands for the pair (−m, m).
            pairs = count == 1 and _calibrated_score(fold.estimator) == "raw"
            scores = weighted_sum(
                [(scores, np.eye(count) * float(calibrators[0].beta_) * (1 + pairs))]
            )
            return with_link(scores, links.logistic(1.0) if count == 1 else links.softmax())
        if fold.method == "isotonic":
            points = [(c.X_thresholds_.tolist(), c.y_thresholds_.tolist()) for c in calibrators]
            probabilities = with_step(scores, steps.interpolation(points))
        else:
            slopes, offsets = -np.array([(c.a_, c.b_) for c in calibrators], np.float64).T
            probabilities = with_link(
                weighted_sum([(scores, np.diag(slopes))], offsets), links.logistic(1.0)
            )
        return probabilities if count == 1 else with_step(probabilities, steps.normalize(1 / count))

    def _scores(self, fold: Any, X: StepInput) -> NativeModel:
        """Import the calibrators' input: margins, probabilities, or their logs or log-odds."""
        output = _calibrated_score(fold.estimator)
        member = self._import_member(fold.estimator, X, output)
        scores, method = with_output(member, output), fold.method
        # From 1.10 on, scikit-learn clips probabilities, and takes their log-odds for a sigmoid.
        clips = hasattr(sys.modules["sklearn.calibration"], "_ensure_logits")
        if output == "raw" or method == "isotonic" or (method == "sigmoid" and not clips):
            return scores
        is_narrow, is_vote = member.epsilon > _VOTE_ROUNDING, scores is member
        if clips and is_narrow and (is_vote or member.kind != "tree"):
            raise UnreadableModelError(
                "It is unclear at which precision probabilities are clipped."
            )
        floor = float(np.finfo(np.float32 if is_narrow else np.float64).eps)
        is_logistic = member.output_links.links.get(output) == _core.link.Link.logistic(1.0)
        if clips and is_logistic and scores.margins == 1:
            # The log-odds of the clipped probability are the clipped margin.
            ends = [float(np.log(floor)), -float(np.log(floor))]
            return with_step(member, _core.combination.Step.interpolation([(ends, ends)]))
        logarithm = _core.combination.Step.logarithm(
            _VOTE_ROUNDING * is_vote, floor if clips else 0.0, 0.0 if clips else 1e-12
        )
        if method == "temperature" and scores.margins > 1:
            return with_step(scores, logarithm)
        ones = np.eye(scores.margins)
        signs = np.hstack([ones, -ones])
        both = weighted_sum([(scores, signs)], np.repeat([0.0, 1.0], len(ones)))
        return weighted_sum([(with_step(both, logarithm), signs.T)])


def _calibrated_score(member: Any) -> Output:
    """Return the output that is calibrated. From 1.10 on, scikit-learn prefers probabilities."""
    module, earlier = sys.modules["sklearn.calibration"], ("decision_function", "predict_proba")
    methods = getattr(module, "_CLASSIFIER_RESPONSE_METHODS", earlier)
    return next(OUTPUT_OF_METHOD[name] for name in methods if hasattr(member, name))
