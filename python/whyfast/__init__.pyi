from . import glassbox as glassbox, models as models, nn as nn, plot as plot
from ._batch.explainer import BatchExplainer as BatchExplainer
from ._batch.inputs import InputNotes as InputNotes
from ._batch.job import BatchSummary as BatchSummary, explain_files as explain_files
from ._core import __version__ as __version__
from ._explorer import Explorer as Explorer, explore as explore
from ._loading import load as load
from ._maskers.image import ImageMasker as ImageMasker
from ._maskers.masker import Masker as Masker
from ._maskers.text import TextMasker as TextMasker
from ._methods.anchors.tabular import anchors as anchors
from ._methods.anchors.text import anchors_text as anchors_text
from ._methods.counterfactuals.api import counterfactuals as counterfactuals
from ._methods.counterfactuals.result import Change as Change, Counterfactuals as Counterfactuals
from ._methods.deletion.api import feature_deletion as feature_deletion
from ._methods.deletion.result import Deletion as Deletion
from ._methods.effects.ale.api import ale as ale
from ._methods.effects.partial_dependence import partial_dependence as partial_dependence
from ._methods.effects.result import Effect as Effect, EffectAxis as EffectAxis, Effects as Effects
from ._methods.feature_groups.api import feature_groups as feature_groups
from ._methods.feature_groups.result import FeatureGroups as FeatureGroups
from ._methods.influence.api import influence as influence
from ._methods.influence.result import Influence as Influence
from ._methods.interactions.api import (
    decompose as decompose,
    interaction_strength as interaction_strength,
)
from ._methods.interactions.result import (
    Decomposition as Decomposition,
    InteractionStrength as InteractionStrength,
)
from ._methods.lime.pick_result import Pick as Pick
from ._methods.lime.result import (
    LimeAttribution as LimeAttribution,
    LimeImage as LimeImage,
    LimeParts as LimeParts,
    LimeText as LimeText,
    LocalFit as LocalFit,
)
from ._methods.lime.submodular_pick import submodular_pick as submodular_pick
from ._methods.lime.tabular import lime as lime
from ._methods.lime.text_and_image import lime_image as lime_image, lime_text as lime_text
from ._methods.monotonicity.api import monotonicity as monotonicity
from ._methods.monotonicity.result import (
    Counterexample as Counterexample,
    Monotonicity as Monotonicity,
)
from ._methods.owen.api import owen as owen, owen_image as owen_image, owen_text as owen_text
from ._methods.permutation_importance.api import permutation_importance as permutation_importance
from ._methods.prototypes.api import prototypes as prototypes
from ._methods.prototypes.result import Prototypes as Prototypes
from ._methods.sage.api import sage as sage
from ._methods.sage.result import SageImportance as SageImportance
from ._methods.shapley.api import shapley as shapley, shapley_interactions as shapley_interactions
from ._methods.shapley.explainer import ShapleyExplainer as ShapleyExplainer
from ._methods.shapley.game import shapley_game as shapley_game
from ._methods.shift.api import shift as shift
from ._methods.shift.decisions import ChangedRows as ChangedRows
from ._methods.shift.distributions import Distribution as Distribution
from ._methods.shift.result import Shift as Shift
from ._methods.slices.api import weak_slices as weak_slices
from ._methods.slices.result import Slice as Slice, Slices as Slices
from ._methods.stability.api import stability as stability
from ._methods.stability.result import ReasonStability as ReasonStability, Swap as Swap
from ._methods.surrogate.lore import lore as lore
from ._methods.surrogate.lore_result import (
    CounterfactualRule as CounterfactualRule,
    LocalRule as LocalRule,
    LocalRules as LocalRules,
)
from ._methods.surrogate.muse import muse as muse
from ._methods.surrogate.muse_result import Decision as Decision, DecisionSet as DecisionSet
from ._methods.surrogate.tree import surrogate_tree as surrogate_tree
from ._report import Report as Report, report as report
from ._results.anchors import (
    Anchor as Anchor,
    Anchors as Anchors,
    OutputRange as OutputRange,
    PrecisionTest as PrecisionTest,
    TextAnchor as TextAnchor,
)
from ._results.attribution import Attribution as Attribution, Interactions as Interactions
from ._results.fidelity import Surrogate as Surrogate
from ._results.importance import (
    Importance as Importance,
    PermutationImportance as PermutationImportance,
)
from ._results.reasons import Reason as Reason, Reasons as Reasons
from ._results.result import Result as Result
from ._results.result_list import ResultList as ResultList
from ._results.rules import Condition as Condition, Rule as Rule
from ._results.sliceable import Sliceable as Sliceable
from ._results.surrogate_tree import SurrogateTree as SurrogateTree, TreeNode as TreeNode
from ._results.text_and_image import (
    ImageAttribution as ImageAttribution,
    PartAttribution as PartAttribution,
    PartAttributions as PartAttributions,
    TextAttribution as TextAttribution,
)
from ._tables.backend import TableBackend as TableBackend
from ._tables.column import Column as Column
from ._tables.features import Feature as Feature
from ._tables.table import Schema as Schema, Table as Table
from .errors import (
    CostError as CostError,
    InputError as InputError,
    InputTypeError as InputTypeError,
    MissingExtraError as MissingExtraError,
    ModelError as ModelError,
    OutputError as OutputError,
    SlowPathWarning as SlowPathWarning,
    UnreadableModelError as UnreadableModelError,
    WhyfastError as WhyfastError,
)
from .nn._base.result import TensorAttribution as TensorAttribution
from .nn._base.words import Tokens as Tokens
