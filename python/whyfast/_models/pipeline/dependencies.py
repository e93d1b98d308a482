"""Find which inputs each output of a step depends on, and verify that on mixes of rows.

An output depends on an input if changing that alone changes it. A mix of two rows that takes all of
an output's inputs from one of them must have that row's output. Where it has not, the path from
that row to the mix, a column at a time, shows the missing input.

Every row of the tables is mixed with several partners. The mixes follow a Sperner family, so for
any two columns some mix takes the first from the row and the second from a partner. An output of
several inputs has one more mix, with just those from the row.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, count, islice
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Booleans, Floats
from whyfast._models.pipeline.probes import Probes
from whyfast._models.pipeline.structure import Dependencies
from whyfast._tables import Schema
from whyfast.errors import UnreadableModelError

Function = Callable[[Floats], Floats]
"""From rows, which it may overwrite, to rows of outputs."""

MAX_PROBED_COLUMNS = 2048
"""With more inputs or outputs, a step is taken to be wide without trying."""

_BATCH_CELLS = 2**21
_ROUNDINGS = 16
_FIRST_PATHS = 8
_FEW_ROWS = 1000
"""Without a background, fewer rows than this may well not show what the steps do."""

_MAX_SEPARATE_INPUTS, _MAX_SETS = 12, 512
"""Larger sets of inputs are joined, and so are more sets than this, as each set costs a mix."""


class FoundDependencies:
    """The dependencies of a function's outputs, found and verified on the tables of some probes.

    Args:
        function_for: Returns the function for rows of a schema.
        steps: The fitted steps behind it, whose constants are tried as values.
        probes: The tables and their probes.
        job: For interrupts.
    """

    def __init__(
        self,
        function_for: Callable[[Schema], Function],
        steps: Sequence[Any],
        probes: Probes,
        job: _core.Job,
    ) -> None:
        self._function, self._pool = function_for(probes.schema), probes.pool
        self._pool_outputs = self._function(self._pool.copy())
        self._tolerance = Tolerance(self._pool_outputs)
        self._depends: Booleans = np.zeros((self._pool_outputs.shape[1], self._pool.shape[1]), bool)
        self._widen(self._pool[:_FIRST_PATHS], self._pool[-_FIRST_PATHS:])
        self._verify(self._pool)
        self._try_unseen_values(function_for, steps, probes)
        verified = None
        # A new set of inputs brings a new mix, which the rows before it have not had.
        while (masks := self._masks().tobytes()) != verified:
            verified = masks
            for rows in probes.chunks(self._chunk_rows()):
                self._verify(rows)
                job.advance(0.0)

    @property
    def dependencies(self) -> Dependencies:
        return [tuple(np.flatnonzero(inputs).tolist()) for inputs in self._depends]

    @property
    def cost(self) -> int:
        """The number of rows that are transformed to verify one."""
        return len(self._masks()) + 1

    def hold_for(self, rows: Floats) -> bool:
        """Whether the dependencies hold on mixes of these rows too."""
        size = self._chunk_rows()
        try:
            chunks = (rows[first : first + size] for first in range(0, len(rows), size))
            return not any(len(self._counterexamples(chunk)[0]) for chunk in chunks)
        except MemoryError:
            raise
        except Exception:  # The steps refuse a mix, so the dependencies are not verified.
            return False

    def _chunk_rows(self) -> int:
        return max(_BATCH_CELLS // (self.cost * max(self._depends.shape)), 1)

    def _verify(self, rows: Floats) -> None:
        """Widen the dependencies until they hold on mixes of the rows."""
        while len((found := self._counterexamples(rows))[0]):
            before = self._depends.sum()
            self._widen(*found)
            if self._depends.sum() == before:
                raise UnreadableModelError("A step gives other outputs for the same row again.")

    def _masks(self) -> Booleans:
        """For each mix, the columns that come from the row."""
        derived = self._depends[self._depends.sum(axis=1) > 1]
        sets = np.unique(derived[~derived.all(axis=1)], axis=0) if len(derived) else derived
        return np.concatenate([separating_masks(self._depends.shape[1]), sets])

    def _counterexamples(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return rows and mixes that agree in an output's inputs, but not in that output."""
        masks, (n, width), size = self._masks(), rows.shape, len(self._pool)
        # Each mix has other partners. Columns come first, since tables are built from them.
        repeats = n // size + 2
        partners, expected = (np.tile(each.T, repeats) for each in (self._pool, self._pool_outputs))
        starts = (np.arange(len(masks)) * 37 + 1) % size
        stacked = np.empty((width, len(masks) + 1, n))
        stacked[:, 0] = rows.T
        for t, (mask, start) in enumerate(zip(masks, starts, strict=True), 1):
            for i, is_from_row in enumerate(mask):
                stacked[i, t] = stacked[i, 0] if is_from_row else partners[i, start : start + n]
        outputs = self._function(stacked.reshape(width, -1).T).T.reshape(-1, len(masks) + 1, n)

        examples: dict[int, tuple[int, int, bool]] = {}
        for t, (mask, start) in enumerate(zip(masks, starts, strict=True)):
            for is_from_row, other_side in ((True, ~mask), (False, mask)):
                decided = np.flatnonzero(~self._depends[:, other_side].any(axis=1))
                wanted = outputs[:, 0] if is_from_row else expected[:, start : start + n]
                for output, row in self._tolerance.first_differences(
                    outputs[:, t + 1], wanted, decided
                ):
                    examples.setdefault(output, (t, row, is_from_row))
        sources, mixes = [], []
        for t, row, is_from_row in dict.fromkeys(examples.values()):
            partner = self._pool[(starts[t] + row) % size]
            sources.append(rows[row] if is_from_row else partner)
            mixes.append(np.where(masks[t], rows[row], partner))
        return np.array(sources), np.array(mixes)

    def _widen(
        self,
        sources: Floats,
        targets: Floats,
        function: Function | None = None,
        outputs: Booleans | bool = True,
    ) -> None:
        """Go from each source to its target a column at a time, and record what changes."""
        width = sources.shape[1]
        is_reached = np.tri(width + 1, width, -1, dtype=bool)
        size = max(_BATCH_CELLS // ((width + 1) * max(self._depends.shape)), 1)
        for first in range(0, len(sources), size):
            part = slice(first, first + size)
            paths = np.where(is_reached, targets[part, None], sources[part, None])
            found = (function or self._function)(paths.reshape(-1, width))
            found = found.reshape(len(paths), width + 1, -1)
            changes = self._tolerance.differ(found[:, 1:], found[:, :-1]).any(axis=0)
            self._depends |= (changes & outputs).T
        sizes = self._depends.sum(axis=1)
        is_many = len(np.unique(self._depends[sizes > 1], axis=0)) > _MAX_SETS
        joined = sizes > (1 if is_many else _MAX_SEPARATE_INPUTS)
        self._depends[joined] = self._depends[joined].any(axis=0)

    def _try_unseen_values(
        self, function_for: Callable[[Schema], Function], steps: Sequence[Any], probes: Probes
    ) -> None:
        """Find the inputs of outputs that the tables leave constant, such as an absent level's.

        Path-dependent values credit those too. The steps may refuse any of these rows.
        """
        is_sparse_evidence = len(probes.tables) == 1 and len(probes.tables[0]) < _FEW_ROWS
        for signed in (False, True):
            if (outputs := self._constant() | is_sparse_evidence).any():
                with suppress(Exception):
                    targets = probes.unseen_numbers(signed=signed)
                    # An input that counts only once a later one has changed shows on the way back.
                    ends = [self._pool[: len(targets)][::-1], targets]
                    self._widen(np.vstack(ends), np.vstack(ends[::-1]), outputs=outputs)
        if self._constant().any():
            with suppress(Exception):
                self._widen(self._pool[:1], probes.unseen_missing(), outputs=self._constant())
        for schema, rows in probes.unseen_constants(steps) if self._constant().any() else ():
            with suppress(Exception):
                function, constant = function_for(schema), self._constant()
                changes = self._tolerance.differ(function(rows.copy()), self._pool_outputs[:1])
                targets = rows[np.unique(changes.argmax(axis=0)[changes.any(axis=0) & constant])]
                sources = np.repeat(self._pool[:1], len(targets), axis=0)
                self._widen(sources, targets, function, constant)

    def _constant(self) -> Booleans:
        return np.asarray(~self._depends.any(axis=1))


def separating_masks(width: int) -> Booleans:
    """Return few masks such that, of any two columns, some mask has the first but not the second.

    Each column is in half of the masks, and no two in the same ones (Sperner, 1928).
    """
    size = next(size for size in count(2) if math.comb(size, size // 2) >= width)
    masks = np.zeros((size, width), bool)
    for column, members in enumerate(islice(combinations(range(size), size // 2), width)):
        masks[members, column] = True
    return masks


class Tolerance:
    """How far each output may move by rounding, which can depend on a row's place in its batch.

    Args:
        sample: Rows of outputs.
        at_least: A relative difference that is always allowed.
    """

    def __init__(self, sample: Floats, at_least: float = 0.0) -> None:
        finite = np.where(np.isfinite(sample), np.abs(sample), 0)
        with np.errstate(over="ignore"):
            is_narrow = (finite.astype(np.float32) == finite).all(axis=0)
        is_narrow &= (finite != np.round(finite)).any(axis=0)
        self._relative = np.maximum(_ROUNDINGS * np.where(is_narrow, 2.0**-23, 2.0**-52), at_least)
        # A sum that cancels keeps the errors of its terms, which are of the output's usual size.
        self._usual = np.median(finite, axis=0)

    def differ(self, first: Floats, second: Floats, outputs: Any = slice(None)) -> Booleans:
        """Compare arrays whose last axis is that of the outputs."""
        with np.errstate(invalid="ignore", over="ignore"):
            size = np.maximum(np.minimum(np.abs(first), np.abs(second)), self._usual[outputs])
            is_close = np.abs(first - second) <= self._relative[outputs] * size
        is_close &= np.isfinite(size)
        return np.asarray(~(is_close | (first == second) | (np.isnan(first) & np.isnan(second))))

    def first_differences(
        self, first: Floats, second: Floats, outputs: Any
    ) -> Iterator[tuple[int, int]]:
        """Compare some rows of two (outputs, n) arrays, and yield where each first differs."""
        # Nearly always the bits are equal.
        has_other_bits = (first.view(np.int64) != second.view(np.int64)).any(axis=1)
        for output in outputs[has_other_bits[outputs]].tolist():
            if (differs := self.differ(first[output], second[output], output)).any():
                yield output, int(differs.argmax())
