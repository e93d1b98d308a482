from .cam import grad_cam as grad_cam
from .gradients import (
    gradient_x_input as gradient_x_input,
    saliency as saliency,
    smoothgrad as smoothgrad,
)
from .layers import Unit as Unit, layer_names as layer_names
from .network import activations as activations
from .paths import (
    expected_gradients as expected_gradients,
    integrated_gradients as integrated_gradients,
)
