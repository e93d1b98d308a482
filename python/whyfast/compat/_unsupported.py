"""The error and the warning for what a drop-in does not cover, so that nothing is ignored."""

from typing import Any

from whyfast.errors import WhyfastError


class UnsupportedError(WhyfastError, NotImplementedError):
    """An option or a name of the original library that whyfast does not cover."""


class FallbackWarning(UserWarning):
    """The original library serves a name or a model that whyfast does not cover."""


def check_unsupported(where: str, **options: Any) -> None:
    """Raise for the first option that is neither None nor False."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise UnsupportedError(f"whyfast's {where} does not support `{name}`. Leave it out.")
