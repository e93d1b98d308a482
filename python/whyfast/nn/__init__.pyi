from .bottleneck import ConceptBottleneck as ConceptBottleneck
from .cam import grad_cam as grad_cam
from .concept_scores import tcav as tcav
from .dissection import dissect as dissect
from .gradients import (
    gradient_x_input as gradient_x_input,
    saliency as saliency,
    smoothgrad as smoothgrad,
)
from .interpolation import interpolate as interpolate
from .layers import Unit as Unit, layer_names as layer_names
from .network import activations as activations
from .paths import (
    expected_gradients as expected_gradients,
    integrated_gradients as integrated_gradients,
)
from .principal import embeddings as embeddings
from .rules.differences import deep_shap as deep_shap, deeplift as deeplift
from .rules.relevance import lrp as lrp
from .visualization import top_examples as top_examples, visualize as visualize
