"""shap's warnings, for programs that filter them. whyfast issues none of them."""


class ExperimentalWarning(Warning):
    """A model library whose support is experimental."""
