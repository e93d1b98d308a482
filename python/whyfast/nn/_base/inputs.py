"""A network's inputs: the tensor that is explained, and the other arguments of the call."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from whyfast._base.hugging_face import TextEncoder
from whyfast._base.torch import device_and_dtype, get_module, unwrap_module
from whyfast._tables import Table, read_like, read_table
from whyfast.errors import InputError, InputTypeError
from whyfast.nn._base.arguments import Key as Key, Nesting, read_arguments
from whyfast.nn._base.result import Series
from whyfast.nn._base.series import find_time_axis
from whyfast.nn._base.words import Tokens

Rows: TypeAlias = slice | Tensor
"""Row indices into the inputs. In a tensor they may repeat."""

_MAIN_KEYS = ("input_ids", "pixel_values", "inputs_embeds")
_LABEL_KEYS = ("label", "labels", "target", "targets", "y", "id", "idx", "index")


@dataclass(frozen=True)
class Inputs:
    """A batch of n inputs. They stay on the user's device, and each batch is moved to the model's.

    Attributes:
        main: The tensor that is explained, (n, ...).
        arguments: The model's arguments by position or by name, with `main` under `key`.
        key: The position or name of `main`.
        device: The model's device.
        dtype: The model's floating-point type.
        is_tokens: Whether `main` holds integers for an embedding to look up.
        table: The frame that `main` was read from, if any.
        encodings: For each argument that came from a Hugging Face tokenizer, its encoding of each
            text.
        tables: The frames that other arguments were read from, if any.
        series: The axes of each argument that is a series.
        nesting: How the arguments are passed, if the model takes some as a mapping.
        encoder: The tokenizer that came with the model, if any.
        texts: The strings that `main` was encoded from, if any.
    """

    main: Tensor
    arguments: Mapping[Any, Any]
    key: Key
    device: torch.device
    dtype: torch.dtype
    is_tokens: bool = False
    table: Table | None = None
    encodings: Mapping[Key, Any] = field(default_factory=dict)
    tables: Mapping[Key, Table] | None = None
    series: Mapping[Key, Series] = field(default_factory=dict)
    nesting: Nesting | None = None
    encoder: TextEncoder | None = None
    texts: list[Any] | None = None

    @classmethod
    def read(
        cls,
        model: Any,
        x: Any,
        role: str = "x",
        *,
        vectors: bool = False,
        encoder: TextEncoder | None = None,
    ) -> "Inputs":
        """Read a tensor, an array, a numeric frame, texts, or a tuple or a mapping of arguments.

        Of several arguments, `input_ids` or `pixel_values` is explained, or else the first. With
        `vectors`, that one may have a single number for each input, (n,).
        """
        if (texts := as_texts(x)) is not None:
            x = _require_encoder(encoder, role).encode(texts)
        given = read_arguments(unwrap_module(model), x)
        nesting = Nesting.of(unwrap_module(model), given)
        arguments = given if nesting is None else nesting.flatten(given)
        if not arguments:
            raise InputError(f"{role} is empty. Pass the model's inputs.")
        key, tables, frames = _main_key(arguments), {}, {}
        for name, argument in arguments.items():
            label = role if name == key else f"{role}[{name!r}]"
            if hasattr(argument, "columns"):
                tables[name] = read_table(argument, label)
                argument = _numeric_matrix(tables[name], label)
            elif isinstance(argument, list) and argument and hasattr(argument[0], "columns"):
                argument, frames[name] = _read_series(argument, label)
            is_numeric = isinstance(argument, np.ndarray | list) and as_texts(argument) is None
            if name == key or is_numeric:
                arguments[name] = as_tensor(argument, label)
        main, table = arguments[key], tables.pop(key, None)
        if main.ndim < (1 if vectors and len(arguments) > 1 else 2):
            raise InputError(
                f"{role} needs a first axis of inputs, but its shape is {tuple(main.shape)}. "
                f"Pass one input as {role}[None]."
            )
        module = get_module(model)
        x_dtype = main.dtype if main.is_floating_point() else torch.get_default_dtype()
        placement = (device_and_dtype(module) if module is not None else None) or (
            main.device,
            x_dtype,
        )
        is_tokens = not main.is_floating_point() and module is not None and _has_embedding(module)
        device, dtype = placement
        return cls(
            main,
            arguments,
            key,
            device,
            dtype,
            is_tokens,
            table,
            encodings=_find_encodings(x, given, nesting, key),
            tables=tables,
            series=_find_series(arguments, module) | frames,
            nesting=nesting,
            encoder=encoder,
            texts=texts,
        )

    def __len__(self) -> int:
        return self.main.shape[0]

    @property
    def shape(self) -> torch.Size:
        """The shape of one input."""
        return self.main.shape[1:]

    @property
    def time_axis(self) -> int | None:
        """The axis of time in `shape`, if an input is a series."""
        series = self.series.get(self.key)
        return (
            None if series is None or self.is_tokens or len(self.shape) != 2 else series.time_axis
        )

    @property
    def members(self) -> tuple["Inputs", ...]:
        """The explained arguments, each as an `Inputs` whose `main` it is."""
        return (self,)

    @property
    def held_keys(self) -> list[Key]:
        """The arguments that are not explained, and keep each input's values."""
        explained = {member.key for member in self.members}
        return [key for key in self.arguments if key not in explained]

    def has_rows(self, key: Key) -> bool:
        argument = self.arguments[key]
        return isinstance(argument, Tensor) and argument.shape[:1] == (len(self),)

    def for_argument(self, key: Key) -> "Inputs":
        """Return these inputs with another argument as `main`. Its integers stay integers."""
        if key == self.key:
            return self
        main, table = self.arguments[key].detach(), (self.tables or {}).get(key)
        is_tokens = not main.is_floating_point()
        return replace(self, main=main, key=key, is_tokens=is_tokens, table=table, texts=None)

    def check_not_empty(self) -> None:
        if not len(self):
            raise InputError("x is empty. Pass at least one input.")

    def to_model(self, tensor: Tensor) -> Tensor:
        return to_device(tensor, self.device, torch.long if self.is_tokens else self.dtype)

    def take(self, rows: Rows) -> Tensor:
        """Return some rows for the model. They may share the user's memory, so do not write."""
        return self.to_model(take_rows(self.main, rows))

    def call(self, model: Any, main: Tensor, rows: Rows) -> Any:
        """Call the model on `main`, with the other arguments of the inputs at `rows`."""
        return self.apply(model, self.build_arguments(main, rows))

    def build_arguments(self, main: Tensor, rows: Rows) -> dict[Key, Any]:
        """Return the model's arguments: `main`, and copies of the others at `rows`."""
        return {
            name: main if name == self.key else self._copy_argument(argument, rows)
            for name, argument in self.arguments.items()
        }

    def apply(self, model: Any, arguments: Mapping[Any, Any], **added: Any) -> Any:
        """Call the model with these arguments, and further ones by name."""
        given: Any = arguments if self.nesting is None else self.nesting.nest(arguments)
        if isinstance(next(iter(given)), str):
            return model(**given, **added)
        return model(*given.values(), **added)

    def read_like(self, other: Any, role: str) -> Tensor:
        """Read other values of the main input, such as a background, as (m, ...).

        A number is broadcast, a single input gains its batch axis, and columns are matched by name.
        """
        if (texts := as_texts(other)) is not None and self.is_tokens:
            encoder = _require_encoder(self.encoder, role)
            other = encoder.encode(texts, length=self.shape[0])["input_ids"]
        elif self.table is not None and hasattr(other, "to_numpy"):
            other = _numeric_matrix(read_like(self.table.schema, other, role), role)
        elif (series := self.series.get(self.key)) and series.feature_names:
            frames = other if isinstance(other, list) else [other]
            if frames and hasattr(frames[0], "columns"):
                other = _read_series(frames, role, series.feature_names)[0]
        tensor = as_tensor(other, role)
        if self.is_tokens and tensor.is_floating_point() and bool(tensor.frac().any()):
            raise InputError(f"x holds token numbers there, so {role} must hold whole numbers too.")
        count = len(tensor) if tensor.ndim == self.main.ndim else 1
        try:
            tensor = tensor.expand(count, *self.shape)
        except RuntimeError as error:
            raise InputError(
                f"{role} has shape {tuple(tensor.shape)}, but an input has {tuple(self.shape)}."
            ) from error
        if not count:
            raise InputError(f"{role} is empty. Pass at least one input.")
        return tensor

    def to_array(self) -> NDArray[Any]:
        """Copy the main input for a result, in the narrowest type that NumPy supports."""
        dtype = torch.float32 if self.main.dtype == torch.bfloat16 else None
        return self.main.to("cpu", dtype, copy=True).numpy()

    def with_main(self, main: Tensor) -> "Inputs":
        return replace(self, main=main, table=None, encodings={}, texts=None)

    def special_tokens_mask(self) -> Tensor | None:
        """Return which tokens the tokenizer added, such as [CLS] and padding: (n, length)."""
        if not (encodings := self.encodings.get(self.key)):
            return None
        return torch.tensor([e.special_tokens_mask for e in encodings], dtype=torch.bool)

    def tokens(self) -> tuple[Tokens, ...] | None:
        """Return each input's tokens, or their ids if there is no tokenizer."""
        if encodings := self.encodings.get(self.key):
            return tuple(map(Tokens.of, encodings, self.texts or [None] * len(self)))
        if self.is_tokens and self.main.ndim == 2 and self.table is None:
            return tuple(Tokens.from_ids(ids) for ids in self.main.tolist())
        return None

    def _copy_argument(self, argument: Any, rows: Rows) -> Any:
        if isinstance(argument, list) and len(argument) == len(self):
            return [argument[i] for i in take_rows(torch.arange(len(self)), rows).tolist()]
        if not isinstance(argument, Tensor):
            return argument
        tensor = take_rows(argument, rows) if argument.shape[:1] == (len(self),) else argument
        dtype = self.dtype if tensor.is_floating_point() else None
        return to_device(tensor.detach(), self.device, dtype, copy=True)


def to_device(
    data: Any, device: torch.device, dtype: torch.dtype | None = None, *, copy: bool = False
) -> Tensor:
    """Move a tensor or an array to a device.

    A plain `to` waits until a GPU has finished all its work, which then idles while the next batch
    is prepared. CUDA reads pageable memory before it returns, so not waiting is safe.
    """
    tensor = data if isinstance(data, Tensor) else torch.from_numpy(data)
    return tensor.to(device, dtype, non_blocking=device.type == "cuda", copy=copy)


def take_rows(tensor: Tensor, rows: Rows) -> Tensor:
    """Index a tensor's rows. Indices on the CPU never make it wait for a GPU."""
    return tensor[rows if isinstance(rows, slice) else to_device(rows, tensor.device)]


def as_texts(data: Any) -> list[Any] | None:
    """Return a string, or a list or series of strings or of pairs of them, as a list; else None."""
    if isinstance(data, str):
        return [data]
    is_column = getattr(data, "shape", ())[1:] == () and hasattr(data, "__array__")
    if isinstance(data, Tensor) or not (isinstance(data, list) or is_column):
        return None
    items = data if isinstance(data, list) else np.atleast_1d(data)
    first = items[0] if len(items) else None
    if not isinstance(first[0] if isinstance(first, tuple) and first else first, str):
        return None
    for i, item in enumerate(items):
        if not isinstance(item, str | tuple):
            raise InputTypeError(f"Text {i} is {item!r:.40}, not a str. Drop it, or pass ''.")
    return [item if isinstance(item, tuple) else str(item) for item in items]


def as_tensor(data: Any, role: str) -> Tensor:
    """Convert to a tensor outside any graph. It may share the user's memory."""
    if isinstance(data, Tensor):
        return data.detach()
    if isinstance(data, list) and data and all(isinstance(item, Tensor) for item in data):
        return torch.stack(data).detach()
    try:
        return torch.from_numpy(np.require(data, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputTypeError(
            f"{role} must be numbers of one shape: a tensor, an array, a numeric frame, or what a "
            f"tokenizer returns with padding=True. It is {data!r:.60}."
        ) from error


def to_host(tensor: Tensor, *, copy: bool = False) -> Tensor:
    """Convert a tensor for a result: on the CPU, contiguous, and with floats as float64."""
    dtype = torch.float64 if tensor.is_floating_point() else None
    # CUDA converts to float64 much faster than the CPU; some other devices lack float64.
    data = tensor.detach() if tensor.is_cuda else tensor.detach().cpu()
    return data.to(dtype=dtype, memory_format=torch.contiguous_format, copy=copy).contiguous().cpu()


def as_array(tensor: Tensor) -> NDArray[Any]:
    """Copy a tensor to a NumPy array, as float64 if it is floating-point."""
    return to_host(tensor, copy=True).numpy()


def _require_encoder(encoder: TextEncoder | None, role: str) -> TextEncoder:
    if encoder is None:
        raise InputTypeError(
            f"{role} is text, which needs a tokenizer. Pass (model, tokenizer) or a pipeline as "
            "the model, or pass what a tokenizer returns with padding=True."
        )
    return encoder


def _main_key(arguments: Mapping[Key, Any]) -> Key:
    """Return the argument to explain. A batch's labels, ids and file names come last."""
    known = (key for key in _MAIN_KEYS if key in arguments)
    features = (k for k, v in arguments.items() if k not in _LABEL_KEYS and as_texts(v) is None)
    return next(chain(known, features, arguments))


def _find_encodings(
    x: Any, given: Mapping[Key, Any], nesting: Nesting | None, key: Key
) -> dict[Key, Any]:
    if nesting is None:
        return {key: x.encodings} if getattr(x, "encodings", None) else {}
    return {
        name: given[outer].encodings
        for name, (outer, item) in nesting.paths.items()
        if item == "input_ids" and getattr(given[outer], "encodings", None)
    }


def _find_series(arguments: Mapping[Key, Any], module: Any) -> dict[Key, Series]:
    axes = {
        key: find_time_axis(argument.shape[1:], module)
        for key, argument in arguments.items()
        if isinstance(argument, Tensor) and argument.ndim == 3 and key != "inputs_embeds"
    }
    return {key: Series(axis) for key, axis in axes.items() if axis is not None}


def _read_series(
    frames: list[Any], role: str, names: tuple[str, ...] | None = None
) -> tuple[NDArray[Any], Series]:
    """Stack frames with a row for each step, matching their columns by name."""
    schema = read_table(frames[0], role).schema
    if names is not None and set(names) != set(schema.names):
        raise InputError(f"{role} has the columns {schema.names}, but x has {names}.")
    order = [schema.names.index(name) for name in names or schema.names]
    tables = [read_like(schema, frame, role) for frame in frames]
    if len(lengths := {len(table) for table in tables}) > 1:
        raise InputError(
            f"The series in {role} have {min(lengths)} to {max(lengths)} steps. Pad them to one "
            "length, or explain each alone."
        )
    values = np.stack([_numeric_matrix(table, role)[:, order] for table in tables])
    times = tuple(np.arange(len(t)) if t.index is None else np.asarray(t.index) for t in tables)
    return values.astype(np.float64), Series(0, tuple(schema.names), times)


def _numeric_matrix(table: Table, role: str) -> NDArray[Any]:
    for column in table.schema.columns:
        if column.kind in ("category", "date"):
            raise InputTypeError(
                f"Column {column.name!r} of {role} does not hold numbers. Encode it as you did "
                "for training."
            )
    is_integer = all(column.kind == "integer" for column in table.schema.columns)
    matrix = table.matrix()
    return matrix.astype(np.int64) if is_integer and np.isfinite(matrix).all() else matrix


def _has_embedding(module: torch.nn.Module) -> bool:
    kinds = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    return any(isinstance(submodule, kinds) for submodule in module.modules())
