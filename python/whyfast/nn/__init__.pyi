from .attacks import adversarial as adversarial
from .bottleneck import ConceptBottleneck as ConceptBottleneck
from .cam import grad_cam as grad_cam
from .concept_scores import tcav as tcav
from .curves import faithfulness as faithfulness
from .dissection import dissect as dissect
from .gradients import (
    gradient_x_input as gradient_x_input,
    saliency as saliency,
    smoothgrad as smoothgrad,
)
from .heads import attention as attention, attention_rollout as attention_rollout
from .interpolation import interpolate as interpolate
from .layers import Unit as Unit, layer_names as layer_names
from .mimics.markov import markov_chain as markov_chain
from .mimics.rule_penalty import RuleRegularizer as RuleRegularizer
from .mimics.soft_tree import soft_tree as soft_tree
from .mimics.tree_penalty import TreeRegularizer as TreeRegularizer
from .network import activations as activations
from .paths import (
    expected_gradients as expected_gradients,
    integrated_gradients as integrated_gradients,
)
from .principal import embeddings as embeddings
from .randomisation import sanity_check as sanity_check
from .rules.differences import deep_shap as deep_shap, deeplift as deeplift
from .rules.relevance import lrp as lrp
from .selection import l2x as l2x
from .visualization import top_examples as top_examples, visualize as visualize
from .windows import occlusion as occlusion
