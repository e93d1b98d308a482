"""The concordance index (Harrell et al. 1982), by which survival models are scored.

Two rows are comparable if one had its event while the other was still observed. The index is the
share of those pairs in which that row has the higher risk, and a tie counts half.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Booleans, Floats, Integers
from whyfast._methods.permutation_importance.scorers import Metric
from whyfast._methods.permutation_importance.targets import Targets
from whyfast._models.objective import is_cox_booster
from whyfast._models.survival import risk_sign
from whyfast.errors import InputError


def has_survival_times(model: Any, y: NDArray[Any]) -> bool:
    """Whether y holds times to an event: as a structured array, or as a Cox booster takes them."""
    return bool(y.dtype.names) or is_cox_booster(model)


def concordance_metric(name: str, targets: Targets) -> Metric:
    """Return the metric for a survival model, whose y has the form that it was fitted on."""
    sign, fields = risk_sign(targets.adapter), targets.values.dtype.names or ()
    if is_cox := is_cox_booster(targets.model):
        sign = 1
    if sign is None or not (len(fields) == 2 or (is_cox and not fields)):
        raise InputError(
            'The metric "concordance" needs a booster with the Cox loss, or a model of '
            "scikit-survival and its structured array of events and times as y. Otherwise pass a "
            "function (model, X, y) as metric."
        )
    if fields:
        events, times = (targets.values[field] for field in fields)
    else:
        events, times = targets.y_numeric[:, 0] > 0, np.abs(targets.y_numeric[:, 0])

    def score(outputs: Floats, rows: Any, weights: Floats | None) -> float:
        weights = np.ones(len(outputs)) if weights is None else weights
        return _concordance(events[rows].astype(bool), times[rows], sign * outputs[:, 0], weights)

    return Metric(name, "prediction", score)


def _concordance(events: Booleans, times: Floats, risks: Floats, weights: Floats) -> float:
    # In this order, the rows that outlast an event are those before the events of its time.
    keys = events - 2 * np.unique(times, return_inverse=True)[1]
    order = np.argsort(keys)
    keys, events, weights = keys[order], events[order], weights[order]
    ranks, ends = np.unique(risks, return_inverse=True)[1][order], keys.searchsorted(keys[events])
    if not (total := weights[events] @ _prefix_sums(weights)[ends]) > 0:
        raise InputError("No event in y comes before another row's time, so none can be ranked.")
    return float(weights[events] @ _weight_below(ranks, weights, ranks[events], ends) / total)


def _weight_below(ranks: Integers, weights: Floats, limits: Integers, ends: Integers) -> Floats:
    """For each limit, weigh the first `end` ranks that are below it, and half of the equal ones.

    As in a wavelet matrix (Claude and Navarro 2012), the ranks are partitioned by one bit after
    another, and each limit follows the range of those that match it so far.
    """
    below, starts = np.zeros(len(limits)), np.zeros_like(ends)
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_low, goes_high = ranks >> bit & 1 == 0, limits >> bit & 1 == 1
        lows, sums = _prefix_sums(is_low), _prefix_sums(weights * is_low)
        below += goes_high * (sums[ends] - sums[starts])
        starts, ends = (
            np.where(goes_high, lows[-1] + i - lows[i], lows[i]) for i in (starts, ends)
        )
        order = np.argsort(~is_low, kind="stable")
        ranks, weights = ranks[order], weights[order]
    sums = _prefix_sums(weights)
    return np.asarray(below + (sums[ends] - sums[starts]) / 2)


def _prefix_sums(values: Any) -> Any:
    return np.append(0, values.cumsum())
