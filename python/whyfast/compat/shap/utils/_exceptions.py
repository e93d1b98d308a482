"""shap's exceptions, under the path at which programs import them. Each is also whyfast's."""

from whyfast.errors import InputError, ModelError, WhyfastError


class DimensionError(InputError):
    """Arrays whose shapes do not fit together."""


class InvalidAction(InputError):
    """Something that is not an action."""


class ConvergenceError(WhyfastError):
    """A search that ran out of tries."""


class InvalidMaskerError(InputError):
    """A masker that the explainer cannot use."""


class ExplainerError(WhyfastError):
    """An explainer that cannot do what was asked."""


class InvalidAlgorithmError(InputError):
    """An unknown `algorithm`."""


class InvalidFeaturePerturbationError(InputError):
    """An unknown `feature_perturbation`."""


class InvalidModelError(ModelError):
    """A model that the explainer cannot use."""


class InvalidClusteringError(InputError):
    """A clustering that is neither a metric's name nor a linkage matrix."""


class InvalidStyleOptionError(InputError):
    """An unknown option of the plots' style."""
