"""What a regressor was fitted for: a deviance, or only the order of the rows."""

import json
import re
from typing import Any

from whyfast._models.adapter import ModelAdapter
from whyfast._models.mean import MeanAdapter
from whyfast._models.pipeline.adapter import PipelineAdapter
from whyfast._models.registry import get_adapter
from whyfast._models.stored import StoredModel
from whyfast._models.survival import risk_sign
from whyfast._models.trees.saved_model import SavedModel
from whyfast.errors import InputError

_POWERS = {"poisson": 1.0, "gamma": 2.0, "inversegaussian": 3.0}

_RANKING = "survival:cox|rank:(?:pairwise|ndcg|map)|lambdarank|rank_xendcg"
_CATBOOST_RANKING = (
    "^(?:Cox$|YetiRank|PairLogit|LambdaMart|GroupQuantile"
    "|Query(?:RMSE|SoftMax|CrossEntropy)|Stochastic(?:Rank|Filter))"
)
_COX = ("survival:cox", "Cox")

_FILE_OBJECTIVE = re.compile(
    f"(?:\nobjective=|count:|reg:|(?=survival:|rank:))(poisson|gamma|tweedie|{_RANKING})".encode()
)
_FILE_POWER = re.compile(rb"tweedie_variance_power\W*(?:SL.{8})?(\d\.?\d*)", re.DOTALL)


def deviance_power(model: Any) -> float | None:
    """Return 1 for the Poisson deviance, 2 for the gamma deviance, or another Tweedie power.

    It is 0, which stands for the squared error, for a regressor with any other loss, and None for
    one with a log link whose distribution is unknown.
    """
    return _power(get_adapter(model)[0])


def only_ranks(model: Any) -> bool:
    """Whether a model predicts a risk or a relevance, which is not in the units of the outcome."""
    adapter = _final_adapter(model)
    if isinstance(adapter, StoredModel):
        return adapter.model.only_ranks
    is_ranking = re.search(f"{_RANKING}|{_CATBOOST_RANKING}", _objective_of(adapter)[0])
    return bool(is_ranking) or risk_sign(adapter) is not None


def is_cox_booster(model: Any) -> bool:
    """Whether a model has the Cox loss of XGBoost or CatBoost, whose y is negative if censored."""
    return _objective_of(_final_adapter(model))[0] in _COX


def refuse_ranking(model: Any, remedy: str) -> None:
    """Raise if the model only ranks, so that no loss compares its predictions with outcomes."""
    if only_ranks(model):
        raise InputError(
            f"The model predicts a risk or a relevance, which is not in the units of y. {remedy}"
        )


def _final_adapter(model: Any) -> ModelAdapter:
    """Return the adapter of a Pipeline's last step, or of the first model in a mean."""
    adapter = get_adapter(model)[0]
    while isinstance(adapter, PipelineAdapter | MeanAdapter):
        adapter = adapter.final if isinstance(adapter, PipelineAdapter) else adapter.members[0]
    return adapter


def _power(adapter: ModelAdapter) -> float | None:
    if isinstance(adapter, StoredModel):
        return adapter.model.deviance_power
    if isinstance(adapter, PipelineAdapter):
        return _power(adapter.final)
    if isinstance(adapter, MeanAdapter):
        powers = {_power(member) for member in adapter.members}
        return powers.pop() if len(powers) == 1 else 0.0
    name, power = _objective_of(adapter)
    if "tweedie" in name.lower():
        return None if power is None else float(power)
    if known := [power for family, power in _POWERS.items() if family in name.lower()]:
        return known[0]
    return None if adapter.has_link and adapter.scale("raw") == "log" else 0.0


def _objective_of(adapter: ModelAdapter) -> tuple[str, Any]:
    """Return the name of a model's loss or family, and its Tweedie power if it has one."""
    if isinstance(adapter, SavedModel) and "loss" in adapter.notes:  # A file of CatBoost.
        return adapter.notes["loss"], adapter.notes["variance_power"]
    return _objective(adapter.model)


def _objective(model: Any) -> tuple[str, Any]:
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    if isinstance(model, bytes):
        name, power = _FILE_OBJECTIVE.search(model), _FILE_POWER.search(model)
        return name[1].decode() if name else "", power and power[1]
    if "xgboost" in packages:
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        objective = json.loads(booster.save_config())["learner"]["objective"]
        options = objective.get("tweedie_regression_param", {})
        return objective["name"], options.get("tweedie_variance_power")
    if "lightgbm" in packages:
        return _objective(getattr(model, "booster_", model).model_to_string(1).encode())
    if "catboost" in packages:
        name, _, power = model.get_all_params().get("loss_function", "").partition(":")
        return name, power.partition("variance_power=")[2].partition(";")[0] or None
    if "statsmodels" in packages:
        fitted = getattr(model, "model", model)
        family = getattr(fitted, "family", fitted)
        return type(family).__name__, getattr(family, "var_power", None)
    names = [type(model).__name__, getattr(model, "loss", ""), getattr(model, "criterion", "")]
    return " ".join(name for name in names if isinstance(name, str)), getattr(model, "power", None)
