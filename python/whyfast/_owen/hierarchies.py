"""Feature hierarchies in the core's form: the members of each group, children before parents.

A member is a feature's position, or an earlier group, numbered after the features.
"""

import heapq
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats
from whyfast._base.validation import format_list
from whyfast._maskers import TextMasker
from whyfast.errors import InputError, InputTypeError

Members: TypeAlias = list[list[int]]

# Separators between two words, and how many extra words each counts as when phrases are merged.
_GAPS = (
    (re.compile(r"[.!?\n\u3002]"), 20),
    (re.compile(r"[,;:()\u2014]"), 10),
    (re.compile(r"^$"), -20),
)


def read_hierarchy(hierarchy: Any, names: Sequence[str]) -> Members:
    """Return the groups of a SciPy linkage matrix, or of nested lists and mappings of features."""
    if isinstance(hierarchy, np.ndarray):
        pairs = hierarchy[:, :2] if hierarchy.shape == (len(names) - 1, 4) else np.array(np.nan)
        if not (np.isfinite(pairs) & (pairs >= 0)).all():
            raise InputError(
                f"A linkage matrix of {len(names)} features has shape ({len(names) - 1}, 4) and "
                f"numbers from 0 on; hierarchy has shape {hierarchy.shape}."
            )
        return list(pairs.astype(np.intp).tolist())
    if not isinstance(hierarchy, Mapping | list | tuple):
        raise InputTypeError("hierarchy must be nested lists of features, or a linkage matrix.")
    positions = {name: i for i, name in enumerate(names)}
    unused, groups = set(positions.values()), list[list[int]]()

    def node_id(item: Any) -> int:
        if isinstance(item, Mapping | list | tuple):
            members = item.values() if isinstance(item, Mapping) else item
            groups.append([node_id(member) for member in members])
            return len(names) + len(groups) - 1
        i = positions.get(str(item), item if isinstance(item, Integral) else None)
        if i is None or int(i) not in unused:
            raise InputError(
                f"hierarchy names {item!r} twice, or it is none of the features "
                f"{format_list(names)}."
            )
        unused.remove(int(i))
        return int(i)

    node_id(hierarchy)
    groups[-1] += sorted(unused)
    return groups


def phrase_hierarchy(masker: TextMasker) -> Floats:
    """Return a linkage matrix that merges a text's tokens into phrases and then sentences."""
    separators = (masker.text[end:start] for (_, end), (start, _) in pairwise(masker.spans))
    return text_hierarchy(
        [next((gap for mark, gap in _GAPS if mark.search(text)), 0) for text in separators]
    )


def text_hierarchy(gaps: Sequence[float]) -> Floats:
    """Return a linkage matrix that merges neighbouring tokens, the cheapest pair of phrases first.

    A pair costs its number of tokens plus the gap between its two phrases, so the tree is balanced
    except where punctuation says otherwise.
    """
    count = len(gaps) + 1
    # Phrases are indexed by their first token; `ends` links forward, and `starts` back.
    ends, starts, node_ids = list(range(1, count + 1)), list(range(-1, count)), list(range(count))
    queue = [(gap + 2, i, i + 1, i + 2) for i, gap in enumerate(gaps)]
    heapq.heapify(queue)
    merges: list[tuple[float, ...]] = []
    while queue:
        _, first, middle, end = heapq.heappop(queue)
        if (ends[first], ends[middle]) != (middle, end):
            continue
        merges.append((node_ids[first], node_ids[middle], (end - first) / count, end - first))
        ends[first], ends[middle], starts[end] = end, -1, first
        node_ids[first] = count + len(merges) - 1
        if first > 0:
            heapq.heappush(
                queue, (gaps[first - 1] + end - starts[first], starts[first], first, end)
            )
        if end < count:
            heapq.heappush(queue, (gaps[end - 1] + ends[end] - first, first, end, ends[end]))
    return np.array(merges, np.float64).reshape(-1, 4)


def image_hierarchy(shape: Sequence[int], max_tiles: int) -> tuple[NDArray[np.int32], Floats]:
    """Halve an image's longer side recursively, into at most `max_tiles` tiles.

    Returns:
        Each pixel's tile, and the tiles' linkage matrix.
    """
    tiles = np.empty(shape[:2], np.int32)
    merges: list[tuple[int, int, int, int]] = []
    count = 0

    def split(view: NDArray[np.int32], limit: int) -> int:
        """Return the tile's index, or the bitwise complement of the merge's index."""
        nonlocal count
        if limit < 2 or view.size < 2:
            view[...] = count
            count += 1
            return count - 1
        sides = np.array_split(view, 2, axis=int(view.shape[0] < view.shape[1]))
        before = count
        first, second = (
            split(side, side.size if limit >= view.size else limit // 2) for side in sides
        )
        merges.append((first, second, 0, count - before))
        return -len(merges)

    split(tiles, max_tiles)
    linkage = np.array(merges, np.float64).reshape(-1, 4)
    return tiles, np.where(linkage < 0, count - 1 - linkage, linkage)
