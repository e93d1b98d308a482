from ._attribution.attention import attention as attention, attention_rollout as attention_rollout
from ._attribution.attention_result import AttentionMaps as AttentionMaps
from ._attribution.grad_cam import grad_cam as grad_cam
from ._attribution.gradients import (
    gradient_x_input as gradient_x_input,
    saliency as saliency,
    smoothgrad as smoothgrad,
)
from ._attribution.integrated_gradients import (
    expected_gradients as expected_gradients,
    integrated_gradients as integrated_gradients,
)
from ._attribution.joint_result import Arguments as Arguments, JointAttribution as JointAttribution
from ._attribution.l2x import l2x as l2x
from ._attribution.l2x_result import (
    Selection as Selection,
    Selector as Selector,
    SelectorSpec as SelectorSpec,
)
from ._attribution.occlusion import occlusion as occlusion
from ._backprop.deeplift import deep_shap as deep_shap, deeplift as deeplift
from ._backprop.lrp import lrp as lrp
from ._base.layers import Unit as Unit, layer_names as layer_names
from ._base.network import activations as activations
from ._base.result import Series as Series, TensorAttribution as TensorAttribution
from ._base.words import Tokens as Tokens
from ._concepts.bottleneck import ConceptBottleneck as ConceptBottleneck
from ._concepts.bottleneck_result import Corrections as Corrections
from ._concepts.concept_results import (
    ConceptScores as ConceptScores,
    Dissection as Dissection,
)
from ._concepts.dissection import dissect as dissect
from ._concepts.embedding_results import (
    Embedding as Embedding,
    Interpolation as Interpolation,
)
from ._concepts.embeddings import embeddings as embeddings
from ._concepts.feature_visualization import top_examples as top_examples, visualize as visualize
from ._concepts.interpolation import interpolate as interpolate
from ._concepts.tcav import tcav as tcav
from ._concepts.visualization_results import (
    TopExamples as TopExamples,
    Visualization as Visualization,
)
from ._distillation.markov_chain import markov_chain as markov_chain
from ._distillation.markov_result import MarkovChain as MarkovChain
from ._distillation.regularizer_results import (
    PathLengths as PathLengths,
    RuleAgreement as RuleAgreement,
)
from ._distillation.rule_regularizer import RuleRegularizer as RuleRegularizer
from ._distillation.soft_tree import soft_tree as soft_tree
from ._distillation.soft_tree_result import SoftPath as SoftPath, SoftTree as SoftTree
from ._distillation.tree_regularizer import TreeRegularizer as TreeRegularizer
from ._evaluation.adversarial import adversarial as adversarial
from ._evaluation.adversarial_result import Adversarial as Adversarial
from ._evaluation.faithfulness import faithfulness as faithfulness
from ._evaluation.faithfulness_result import Faithfulness as Faithfulness
from ._evaluation.sanity_check import sanity_check as sanity_check
from ._evaluation.sanity_result import SanityCheck as SanityCheck
from ._generation.api import generation as generation
from ._generation.result import Generation as Generation
