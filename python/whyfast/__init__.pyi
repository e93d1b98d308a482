from ._core import __version__ as __version__
from .errors import (
    CostError as CostError,
    InputError as InputError,
    InputTypeError as InputTypeError,
    MissingExtraError as MissingExtraError,
    ModelError as ModelError,
    UnreadableModelError as UnreadableModelError,
    WhyfastError as WhyfastError,
)
from .methods.shapley.explainer import ShapleyExplainer as ShapleyExplainer
from .methods.shapley.functions import (
    shapley as shapley,
    shapley_interactions as shapley_interactions,
)
from .methods.shapley.game import shapley_game as shapley_game
from .results.attribution import Attribution as Attribution, Interactions as Interactions
from .results.importance import Importance as Importance
from .results.reasons import Reason as Reason, Reasons as Reasons
