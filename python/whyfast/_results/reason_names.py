"""The display names, reason codes and exclusions that turn features into reasons."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._base.validation import format_list
from whyfast._tables import Feature
from whyfast.errors import InputError, InputTypeError

_Pairs = tuple[tuple[Any, Any], ...]


class ReasonNames(NamedTuple):
    """The reasons that can be given.

    Attributes:
        features: Each reason's display name and columns.
        codes: Each reason's code, if any has one.
        members: The positions of the original features, reason after reason.
        starts: Where each reason starts in `members`.
    """

    features: tuple[Feature, ...]
    codes: tuple[Any, ...] | None
    members: Integers
    starts: Integers

    def totals(self, values: Floats) -> Floats:
        """Sum (n, features) values by reason."""
        chosen = values.take(self.members, axis=1)
        is_one_each = len(self.members) == len(self.starts)
        return chosen if is_one_each else np.add.reduceat(chosen, self.starts, axis=1)


def name_reasons(
    features: tuple[Feature, ...],
    names: Mapping[str, str] | None,
    codes: Mapping[str, Any] | None,
    exclude: Iterable[str],
) -> ReasonNames:
    """Apply the options of `Attribution.reasons`. A service repeats them, so they are cached."""
    try:
        return _name_reasons(
            features,
            tuple(names.items()) if names else (),
            tuple(codes.items()) if codes else (),
            (exclude,) if isinstance(exclude, str) else tuple(exclude),
        )
    except (AttributeError, TypeError) as error:
        raise InputTypeError(
            "names and codes must map features to text, as {'dti': 'Debt to income'} does, and "
            "exclude must list features."
        ) from error


@lru_cache(maxsize=16)
def _name_reasons(
    features: tuple[Feature, ...], names: _Pairs, codes: _Pairs, exclude: tuple[str, ...]
) -> ReasonNames:
    name_of, code_of, known = dict(names), dict(codes), [feature.name for feature in features]
    for option, given in (("names", name_of), ("codes", code_of), ("exclude", exclude)):
        if unknown := set(given).difference(known):
            raise InputError(
                f"{option} has {format_list(sorted(unknown, key=str))}, but the features are "
                f"{format_list(known)}."
            )
    # Features without a display name stay apart even if their names are equal, as words can be.
    shared, reasons = set(name_of.values()), dict[Any, list[int]]()
    for i, name in enumerate(known):
        if name not in exclude:
            shown = name_of.get(name, name)
            reasons.setdefault((shown, None if shown in shared else i), []).append(i)
    if not reasons:
        raise InputError("exclude leaves no feature to give as a reason.")
    merged, merged_codes = [], []
    for (shown, _), members in reasons.items():
        member_codes = [*dict.fromkeys(code_of[known[i]] for i in members if known[i] in code_of)]
        if len(member_codes) > 1:
            raise InputError(
                f"The features shown as {shown!r} have the codes {format_list(member_codes)}. "
                "Give them one."
            )
        merged.append(Feature(str(shown), tuple(j for i in members for j in features[i].columns)))
        merged_codes.append(member_codes[0] if member_codes else None)
    return ReasonNames(
        tuple(merged),
        tuple(merged_codes) if codes else None,
        np.concatenate(list(reasons.values())),
        np.cumsum([0, *map(len, reasons.values())])[:-1],
    )
