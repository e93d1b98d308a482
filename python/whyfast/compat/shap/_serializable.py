"""Saving maskers, models and explainers to a stream: versioned pickles, so load only your own."""

import io
import pickle
from typing import IO, Any, Self

import cloudpickle

from whyfast._migration import released_modules
from whyfast.errors import InputError

_HEADER = b"whyfast.compat.shap 1\n"


def write(stream: IO[bytes], value: Any) -> None:
    """Append a value, which may hold lambdas and local functions."""
    stream.write(_HEADER)
    cloudpickle.dump(value, stream)


def read(stream: IO[bytes], kind: type) -> Any:
    """Read the next value, which must be of this type."""
    if (header := stream.read(len(_HEADER))) == _HEADER:
        with released_modules():
            value = pickle.load(stream)
    else:
        stream.seek(-len(header), io.SEEK_CUR)
        value = _read_subclass(stream)
    if not isinstance(value, kind):
        raise InputError(f"The file holds a {type(value).__name__}, not a {kind.__name__}.")
    return value


def _read_subclass(stream: IO[bytes]) -> tuple[type, dict[str, Any], list[str]]:
    """Read an explainer with a `save` of its own, which writes its class and then a block."""
    error = InputError("The file was not saved by this version of the drop-in. Save it again.")
    try:
        kind = pickle.load(stream)
    except Exception as cause:
        raise error from cause
    if not isinstance(kind, type) or kind.__module__.startswith((__package__, "shap.")):
        raise error
    return kind, kind.load(stream, instantiate=False), []  # type: ignore[attr-defined]


class Serializer:
    """Collects named values, which are written as one block when the `with` statement ends."""

    def __init__(self, out_stream: IO[bytes], block_name: str, version: int) -> None:
        self._stream, self._label = out_stream, (block_name, version)
        self._values: dict[str, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        if error is None:
            write(self._stream, (*self._label, self._values))

    def save(self, name: str, value: Any, encoder: Any = "auto") -> None:
        """Add a value. An encoder is a function `(value, file)`; None or False skips the value."""
        if callable(encoder):
            encoder(value, file := io.BytesIO())
            value = file.getvalue()
        self._values[name] = value if encoder else None


class Deserializer:
    """Reads the block that a `Serializer` wrote."""

    def __init__(
        self, in_stream: IO[bytes], block_name: str, min_version: int, max_version: int
    ) -> None:
        name, version, self._values = read(in_stream, tuple)
        if name != block_name or not min_version <= version <= max_version:
            raise InputError(
                f"The file holds version {version} of {name}, not versions {min_version} to "
                f"{max_version} of {block_name}."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        pass

    def load(self, name: str, decoder: Any = None) -> Any:
        """Return a value. A decoder is a function of the file that its encoder wrote."""
        value = self._values[name]
        return decoder(io.BytesIO(value or b"")) if callable(decoder) else value


class Serializable:
    """An object with shap's `save` and `load`."""

    def save(self, out_file: IO[bytes]) -> None:
        write(out_file, self)

    @classmethod
    def load(cls, in_file: IO[bytes], instantiate: bool = True) -> Any:
        """Read an object. Without `instantiate`, give a subclass no arguments to build on."""
        return read(in_file, cls) if instantiate else {}
