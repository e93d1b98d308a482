"""The errors that whyfast raises. A model's own exceptions pass through unchanged."""


class WhyfastError(Exception):
    """The base of all errors below."""


class InputError(WhyfastError, ValueError):
    """A table or an option that cannot be used as given."""


class InputTypeError(InputError, TypeError):
    """An argument of a type that cannot be used."""


class ModelError(WhyfastError, ValueError):
    """A model that is damaged, or whose answers are not finite numbers of the right shape."""


class UnreadableModelError(ModelError):
    """A sound model whose structure cannot be read. It can still be called."""


class CostError(WhyfastError, ValueError):
    """Work that would not finish or not fit in memory, refused before it starts."""


class OutputError(WhyfastError):
    """An output that is another job's, or in use, and so is left as it is."""


class MissingExtraError(WhyfastError, ImportError):
    """A feature whose optional packages are not installed."""
