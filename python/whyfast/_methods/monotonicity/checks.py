"""Read which features `monotonicity` checks, and in which directions."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

from whyfast._base.validation import as_list, format_list
from whyfast._tables import Groups, Schema, find_column, find_columns, group_features
from whyfast.errors import InputError, InputTypeError

_DIRECTIONS = {
    **dict.fromkeys(("up", "increase", 1), "up"),
    **dict.fromkeys(("down", "decrease", -1), "down"),
    **dict.fromkeys(("either", 0), "either"),
}


class Check(NamedTuple):
    """A feature to check.

    Attributes:
        columns: Its columns. The first one leads, and a group's others follow it.
        direction: "up", "down" or "either".
        order: The user's order of the first column's values, if any.
    """

    name: str
    columns: tuple[int, ...]
    direction: str
    order: list[Any] | None


def read_checks(
    schema: Schema, directions: Any, features: Any, groups: Groups | None, orders: Any
) -> list[Check]:
    """Return the checks in the order asked for. By default, one for each feature with an order."""
    for option, given in (("directions", directions), ("orders", orders)):
        if given is not None and not isinstance(given, Mapping):
            example = "'up'" if option == "directions" else "['low', 'high']"
            raise InputTypeError(f"{option} must be a mapping, such as {{'grade': {example}}}.")
    every = group_features(schema, groups)
    leaders = {
        str(n): find_columns(schema, columns, "groups")[0] for n, columns in (groups or {}).items()
    }
    feature_of = {j: feature for feature in every for j in feature.columns}
    order_of = {
        find_column(schema, key, "orders"): levels for key, levels in (orders or {}).items()
    }

    def check(key: Any, direction: Any, role: str) -> Check:
        is_group = isinstance(key, str) and key in leaders
        leader = leaders[key] if is_group else find_column(schema, key, role)
        followers = (j for j in feature_of[leader].columns if j != leader)
        order = as_list("orders", order_of[leader]) if leader in order_of else None
        name = key if is_group else schema.names[leader]
        return Check(name, (leader, *followers), _read_direction(name, direction), order)

    def has_order(check: Check) -> bool:
        column = schema.columns[check.columns[0]]
        return column.kind != "category" or column.ordered or check.order is not None

    checks = [check(key, way, "directions") for key, way in (directions or {}).items()]
    if features is not None:
        checks += [check(key, "either", "features") for key in as_list("features", features)]
    elif directions is None:
        checks = [*filter(has_order, (check(each.name, "either", "X") for each in every))]
    by_name: dict[str, Check] = {}
    for each in checks:
        by_name.setdefault(each.name, each)
        if not has_order(each):
            column = schema.columns[each.columns[0]]
            raise InputError(
                f"The levels of {column.name!r} have no order. Give one, from least to greatest: "
                f"orders={{{column.name!r}: [{format_list(column.levels, 4)}]}}."
            )
    if not by_name:
        raise InputError(
            "There is no feature to check. Name one in directions, such as {'income': 'up'}; a "
            "category also needs an entry in orders."
        )
    return list(by_name.values())


def _read_direction(name: str, direction: Any) -> str:
    if not isinstance(direction, str | Integral) or direction not in _DIRECTIONS:
        raise InputError(
            f"The direction of {name!r} must be 'up', 'down' or 'either', not {direction!r}."
        )
    return _DIRECTIONS[direction]
