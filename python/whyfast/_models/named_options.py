"""Options with a value for each row, such as `y` and `sample_weight`, given as a column's name.

A model that knows its columns' names ignores any others. Any other model would read those columns
as features, so they are dropped from its tables.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from whyfast._base.typing import Data
from whyfast._models.registry import get_adapter
from whyfast._tables.named_columns import check_has_columns, column_names, named_columns
from whyfast._tables.registry import detect_backend

if TYPE_CHECKING:
    import narwhals as nw


def read_named(X: Data, option: str, given: Any, role: str = "X") -> Any:
    """Return the column of X that an option names, or the option itself if it is no name."""
    if not isinstance(given, str):
        return given
    check_has_columns(X, [given], option, role=role)
    column = _frame(X)[:, column_names(X, role).index(given)]
    return column.to_native() if column.implementation.is_pandas() else column.to_numpy()


def without_named(model: Any, X: Data, *options: Any, offset: Any = None) -> Data:
    """Return X without the columns that options name, unless the model can tell them apart.

    They are dropped in order, until as many are left as the model was fitted on: a weight may also
    be a feature. The columns of an `offset` stay, for `read_rows`.
    """
    names = [option for option in options if isinstance(option, str)]
    if not names or X is None or (adapter := get_adapter(model)[0]).names() is not None:
        return X
    labels, offsets = column_names(X, "X"), named_columns(offset)
    names = [name for name in dict.fromkeys(names) if name in labels and name not in offsets]
    if fitted := adapter.column_specs():
        names = names[: max(len({*labels} - {*offsets}) - len(fitted), 0)]
    return drop_columns(X, names)


def split_named(model: Any, X: Data, offset: Any = None, **options: Any) -> tuple[Any, ...]:
    """Return the model's part of X, and then the values of each option."""
    values = [read_named(X, option, given) for option, given in options.items()]
    return without_named(model, X, *options.values(), offset=offset), *values


def shared_name(given: Any, of_reference: Any) -> Any:
    """Return a reference table's option, which by default is the column that X's option names."""
    return given if of_reference is None and isinstance(given, str) else of_reference


def drop_columns(X: Data, names: Sequence[str]) -> Data:
    """Return a table without those of the named columns that it has."""
    labels = column_names(X, "X") if names else []
    kept = [i for i, label in enumerate(labels) if label not in names]
    return X if len(kept) == len(labels) else _frame(X)[:, kept].to_native()


def _frame(X: Data) -> "nw.DataFrame[Any]":
    import narwhals as nw

    frame: nw.DataFrame[Any] = nw.from_native(detect_backend(X, "X")[1], eager_only=True)
    return frame
