"""Open a `.whyfast` file."""

from pathlib import Path
from typing import Any

from whyfast._saved.codec import Decoder, UnknownKindError
from whyfast._saved.container import damaged_error, read_file
from whyfast._saved.explainer import load_explainer
from whyfast._saved.glassbox import load_glassbox
from whyfast.errors import ModelError

_LOADERS = {"explainer": load_explainer, "glassbox": load_glassbox}


def load_saved(path: Path) -> Any:
    """Return the explainer or the glass-box model in a file, once it has passed its checks."""
    document, data = read_file(path)
    try:
        if document["holds"] not in _LOADERS:
            raise UnknownKindError(document["holds"])
        return _LOADERS[document["holds"]](Decoder(data).decode(document["content"]))
    except UnknownKindError as error:
        raise ModelError(
            f"{path} holds a {str(error)!r}, which this whyfast does not know. Upgrade it to "
            f"{document.get('whyfast')}, which wrote the file."
        ) from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise damaged_error(path, str(error).removesuffix(".")) from error
