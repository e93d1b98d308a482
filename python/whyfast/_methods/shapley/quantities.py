"""The outputs that only SHAP values have: a loss, and the rescaled probability."""

from collections.abc import Sequence
from typing import Any, get_args

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice
from whyfast._methods.shapley.loss import Loss
from whyfast._methods.shapley.rescaled import Rescaling, log_odds_factor
from whyfast._models import PreparedModel, adapt
from whyfast._models.adapter import Output
from whyfast._tables import Table
from whyfast.errors import InputError

Quantity = Loss | Rescaling | None


def adapt_for(
    output: str | None, model: Any, tables: Sequence[Table], job: _core.Job, target: Any
) -> PreparedModel:
    """Prepare the output of the model from which the requested one follows."""
    if output is not None:
        check_choice("output", output, (*get_args(Output), "loss", "rescaled_probability"))
    if output == "loss":
        if target is not None:
            raise InputError('output="loss" covers all classes and outputs. Drop `target`.')
        return adapt(model, tables, job)
    if output != "rescaled_probability":
        return adapt(model, tables, job, output=output, target=target, additive=True)
    linked = adapt(model, tables, job, output="probability", target=target)
    is_linked = linked.native_model is not None and not linked.additive_parts
    if linked.output != "probability" or not is_linked:
        return linked
    # Preparing the probability has verified the link, so the log-odds can stand for it.
    margins = adapt(model, tables, job, target=target, additive=True)
    return linked if log_odds_factor(margins) is None else margins


def quantity_of(output: str | None, model: Any, prepared: PreparedModel) -> Quantity:
    """Return the function of the prepared output that was requested, if any."""
    if output == "loss":
        return Loss.of(model, prepared)
    # A forest adds up in its probability, so there is nothing to rescale.
    is_sum = prepared.output == "probability" and prepared.additive_parts
    return Rescaling.of(prepared) if output == "rescaled_probability" and not is_sum else None


def read_truths(quantity: Quantity, y: Any, n_rows: int) -> Floats | None:
    """Check `y`, which a loss needs and nothing else takes."""
    loss = quantity if isinstance(quantity, Loss) else None
    if loss is None and y is not None:
        raise InputError('y is only for output="loss". Pass that too, or drop y.')
    return None if loss is None else loss.read(y, n_rows)
