"""The errors and warnings of whyfast. A model's own exceptions pass through unchanged."""


class WhyfastError(Exception):
    """The base of all errors below."""


class InputError(WhyfastError, ValueError):
    """A table or an option that cannot be used as given."""


class InputTypeError(InputError, TypeError):
    """An argument of a type that cannot be used."""


class ModelError(WhyfastError, ValueError):
    """A model that is damaged, or whose predictions are not finite numbers of the right shape."""


class UnreadableModelError(ModelError):
    """A valid model that cannot be imported. It can still be called as a black box."""


class CostError(WhyfastError, ValueError):
    """Work that would not finish or not fit in memory, refused before it starts."""


class OutputError(WhyfastError):
    """An output file or folder that belongs to another job or is in use, and is left unchanged."""


class MissingExtraError(WhyfastError, ImportError):
    """A feature whose optional packages are not installed."""


class SlowPathWarning(UserWarning):
    """A model is called rather than read: the work will take over a minute, or an import failed."""
