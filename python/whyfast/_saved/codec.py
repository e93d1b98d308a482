"""Turn plain data into a JSON document and a block of bytes, and back.

JSON's own values stand for themselves. Anything else is an object of one key, its kind:
`{"tuple": [1, 2]}`, `{"array": ["<f8", [2, 3], 0]}`, `{"column": {"name": "age", ...}}`. Only the
classes in `kinds` are ever built, and no function is stored, so loading runs no code of the file's.
An instance of such a class that occurs again is `{"same": n}`, the nth one to be completed.
"""

import datetime as dt
import math
import os
import pkgutil
import sys
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from whyfast import _core
from whyfast._models.pipeline import Curves
from whyfast._saved.container import write_file
from whyfast._saved.curves import SavedCurves
from whyfast._saved.kinds import CLASSES, DROPPED_FIELDS
from whyfast.errors import ModelError

_KIND_OF_CLASS = {path: kind for kind, path in CLASSES.items()}
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_ARRAY_KINDS = "biufMmSU"


class UnsavableError(Exception):
    """An object that is not plain data. `owners` are the objects that hold it, innermost first."""

    def __init__(self, value: Any) -> None:
        super().__init__(getattr(value, "__name__", type(value).__name__))
        self.value = value
        self.owners: list[tuple[Any, str]] = []


class UnknownKindError(ModelError):
    """A kind of object that a later release has added."""


def write_objects(path: str | os.PathLike[str], holds: str, content: dict[str, Any]) -> None:
    """Write a file that `holds` an explainer or a model, as plain data."""
    encoder = _Encoder()
    document = {"holds": holds, "whyfast": _core.__version__, "content": encoder.encode(content)}
    write_file(path, document, encoder.data)


def is_listed(value: Any) -> bool:
    """Whether a file can hold an object of this class, as it can a glass-box model."""
    return _path_of(type(value)) in _KIND_OF_CLASS


def _path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def as_loaded(value: Any) -> Any:
    """Return what a value would be after saving and loading."""
    encoder = _Encoder()
    document = encoder.encode(value)
    return Decoder(bytes(encoder.data)).decode(document)


class _Encoder:
    """Encodes the objects of one file. `data` collects their arrays."""

    def __init__(self) -> None:
        self.data = bytearray()
        # The objects are kept so that no other can take their ids.
        self._numbers: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is list:
            return [*map(self.encode, value)]
        if kind is tuple:
            return {"tuple": self.encode(list(value))}
        if kind in (set, frozenset):
            return {kind.__name__: self.encode(sorted(value, key=repr))}
        if kind is dict:
            return {"dict": self.encode([list(item) for item in value.items()])}
        if kind is Curves:
            return self.encode(SavedCurves.of(value))
        if isinstance(value, np.ndarray | np.generic | np.dtype):
            return self._encode_numpy(value)
        if (path := _path_of(kind)) in _KIND_OF_CLASS:
            return self._encode_instance(_KIND_OF_CLASS[path], value)
        if (part := _core.storage.dump(value)) is not None:
            return {"core": [part[0], self._append(part[1]), len(part[1])]}
        if (value if isinstance(value, type) else kind).__module__.startswith("scipy.sparse."):
            return self._encode_sparse(value)
        return self._encode_label(value)

    def _encode_sparse(self, value: Any) -> Any:
        """Encode a CSR matrix. A class of sparse matrix serves only to say that rows are sparse."""
        if isinstance(value, type):
            return {"sparse_class": None}
        return {"sparse": self.encode([(value.data, value.indices, value.indptr), value.shape])}

    def _encode_numpy(self, value: Any) -> Any:
        if isinstance(value, np.dtype):
            return {"dtype": value.str}
        if isinstance(value, np.generic):
            return {"scalar": self.encode(np.asarray(value))}
        if value.dtype.kind == "O":
            return {"objects": [list(value.shape), self.encode(value.ravel().tolist())]}
        if value.dtype.kind not in _ARRAY_KINDS:
            raise UnsavableError(value)
        return {"array": [value.dtype.str, list(value.shape), self._append(value.tobytes())]}

    def _encode_instance(self, kind: str, value: Any) -> Any:
        if id(value) in self._numbers:
            return {"same": self._numbers[id(value)][0]}
        if is_dataclass(value):
            names = [field.name for field in fields(value)]
        else:
            names = list(getattr(value, "_fields", None) or vars(value))
        state = {}
        for name in (name for name in names if name not in DROPPED_FIELDS.get(kind, ())):
            try:
                state[name] = self.encode(getattr(value, name))
            except UnsavableError as error:
                error.owners.append((value, name))
                raise
        self._numbers[id(value)] = len(self._numbers), value
        return {kind: state}

    def _encode_label(self, value: Any) -> Any:
        """Encode the other types that levels, classes and missing markers have."""
        if type(value).__name__ in ("NAType", "NaTType"):
            return {"pandas_missing": type(value).__name__.removesuffix("Type")}
        if isinstance(value, dt.datetime) and not getattr(value, "nanosecond", 0):
            return {"datetime": value.isoformat()}
        if type(value) is dt.date:
            return {"date": value.isoformat()}
        if isinstance(value, dt.tzinfo):
            name, offset = (
                getattr(value, "key", getattr(value, "zone", None)),
                value.utcoffset(None),
            )
            if name or offset is not None:
                return {"timezone": name if offset is None else offset.total_seconds()}
        if type(value) is Decimal:
            return {"decimal": str(value)}
        if type(value) is bytes:
            return {"bytes": value.hex()}
        if type(value) is range:
            return self.encode(tuple(value))
        if (pd := sys.modules.get("pandas")) and isinstance(value, pd.Interval):
            return {"interval": self.encode([value.left, value.right, value.closed])}
        raise UnsavableError(value)

    def _append(self, content: bytes) -> int:
        self.data += content
        return len(self.data) - len(content)


class Decoder:
    """Decodes the objects of one file, in the order in which they were encoded."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._instances: list[Any] = []

    def decode(self, node: Any) -> Any:
        if type(node) is list:
            return [self.decode(x) if type(x) in (list, dict) else x for x in node]
        if type(node) is not dict:
            return node
        [(kind, content)] = node.items()
        if kind in CLASSES:
            return self._decode_instance(kind, content)
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](self.decode(content))
        if type(content) is dict and kind != "scalar":
            raise UnknownKindError(kind)
        return self._decode_builtin(kind, self.decode(content))

    def _decode_instance(self, kind: str, content: dict[str, Any]) -> Any:
        cls = pkgutil.resolve_name(CLASSES[kind])
        state = {name: self.decode(node) for name, node in content.items()}
        if is_dataclass(cls) or issubclass(cls, tuple):
            instance = cls(**state)
        else:
            instance = object.__new__(cls)
            vars(instance).update(state)
        self._instances.append(instance)
        return instance

    def _decode_builtin(self, kind: str, content: Any) -> Any:
        match kind, content:
            case "same", int(number):
                return self._instances[number]
            case "float", str(text):
                return math.nan if text == "nan" else float(text)
            case "dict", pairs:
                return dict(pairs)
            case "dtype", str(text):
                return np.dtype(text)
            case "scalar", array:
                return array[()]
            case "array", [dtype, shape, start] if np.dtype(dtype).kind in _ARRAY_KINDS:
                flat = np.frombuffer(self._data, dtype, math.prod(shape), start)
                return flat.reshape(shape).copy()
            case "objects", [shape, items]:
                return np.fromiter(items, object, len(items)).reshape(shape)
            case "sparse_class", None:
                return pkgutil.resolve_name("scipy.sparse:csr_matrix")
            case "sparse", [parts, shape]:
                matrix = pkgutil.resolve_name("scipy.sparse:csr_matrix")(parts, shape)
                matrix.check_format()
                return matrix
            case "core", [part, start, length]:
                return _core.storage.load(part, self._data[start : start + length])
            case "pandas_missing", "NA" | "NaT":
                return pkgutil.resolve_name(f"pandas:{content}")
            case "datetime", str(text):
                return dt.datetime.fromisoformat(text)
            case "date", str(text):
                return dt.date.fromisoformat(text)
            case "timezone", str(name):
                return ZoneInfo(name)
            case "timezone", seconds:
                return dt.timezone(dt.timedelta(seconds=seconds))
            case "decimal", str(text):
                return Decimal(text)
            case "bytes", str(text):
                return bytes.fromhex(text)
            case "interval", ends:
                return pkgutil.resolve_name("pandas:Interval")(*ends)
        raise UnknownKindError(kind)
