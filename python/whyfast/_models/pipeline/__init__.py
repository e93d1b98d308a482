"""Import the steps of a Pipeline, so that its model is a function of the user's original columns.

Known steps are folded into the model: `transformers` traces them into a `graph`, from which
`intervals` (for trees) and `terms` (for linear models and networks) are computed. Any others are
called: `calling` divides them by their `structure` into `blocks`, whose dependencies are `stated`
or else found by trial in `dependencies`.
"""

from whyfast._models.pipeline.domain import Domain
from whyfast._models.pipeline.graph import Evidence, StepInput
from whyfast._models.pipeline.intervals import split_into_intervals
from whyfast._models.pipeline.terms import Curves, Terms

__all__ = ["Curves", "Domain", "Evidence", "StepInput", "Terms", "split_into_intervals"]
