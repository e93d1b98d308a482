"""Deletion and insertion curves: the output as parts are removed or added in ranked order.

An attribution costs 2 × steps passes for each input and reference. A random order costs half of
that for each sample, since inserting in one random order is deleting in another. All orders use the
same references, which makes their differences less noisy.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast._base.job import open_job
from whyfast._base.typing import Booleans, Floats, Integers
from whyfast._base.validation import check_int, check_seed
from whyfast._maskers import TextMasker
from whyfast._models import read_inputs
from whyfast._tables import Table
from whyfast.errors import CostError, InputError, ModelError
from whyfast.nn._attribution.joint_result import JointAttribution
from whyfast.nn._base.baselines import Role
from whyfast.nn._base.inputs import as_array, as_tensor
from whyfast.nn._base.layers import Unit
from whyfast.nn._base.sampling import standard_errors
from whyfast.nn._base.target_function import attribution_context
from whyfast.nn._evaluation.attribution_input import AttributionInput
from whyfast.nn._evaluation.faithfulness_result import RANDOM, Faithfulness
from whyfast.nn._evaluation.part_removal import SegmentRemover, count_explained
from whyfast.nn._evaluation.removal import Remover, TableRemover, TensorRemover, is_tabular

_BLOCK_ELEMENTS, _MAX_PASSES = 2**21, 10**9


def faithfulness(
    model: Any,
    x: Any,
    attribution: Any,
    *,
    baseline: Any = None,
    background: Any = None,
    target: Any = None,
    output: str | None = None,
    patch: Any = None,
    steps: int = 20,
    samples: int = 8,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> Faithfulness:
    """Measure an attribution's faithfulness by deletion and insertion (Petsiuk et al. 2018).

    Deletion removes an input's parts from the highest value down, and a faithful order makes the
    output fall fast. Insertion adds them to an empty input, and makes it rise fast.

    Args:
        model: A torch module, a function, or any model that `whyfast.shapley`, `lime_text` or
            `lime_image` takes.
        x: The n inputs that were explained.
        attribution: A result of any method, or values in the shape of `x` with or without its
            channels, or a mapping from names to several of these.
        baseline: What replaces a removed part, as in `occlusion`; for a table, one row.
        background: Several replacements, used in rotation, in place of `baseline`. For a tabular
            model or attribution it is by default `x`.
        target: The class or output. By default the attributions' own, or else each input's top one.
        output: Its scale. By default, that of the first attribution that names one.
        patch: The size of a tensor's parts, as `window` in `occlusion`. By default a pixel with
            its channels, a column or a token.
        steps: The maximum number of steps from a whole input to an empty one.
        samples: The number of random orders for each input, and of background rows used for it.
        seed: The seed of those, and of the order among equal values.
        batch_size: The maximum number of inputs in one pass.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        The mean curves and their areas, for each attribution and for a random order.
    """
    steps, samples = check_int("steps", steps, 1, 10**6), check_int("samples", samples, 2, 10**5)
    seed = check_seed(seed)
    batch_size = None if batch_size is None else check_int("batch_size", batch_size)
    if baseline is not None and background is not None:
        raise InputError("Pass baseline or background, not both.")
    single = {getattr(attribution, "method", "attribution"): attribution}
    by_name = attribution if isinstance(attribution, Mapping) else single
    names = [*map(str, by_name), RANDOM]
    if not by_name or len(set(names)) < len(names):
        raise InputError(f"Pass at least one attribution, under distinct names but {RANDOM!r}.")
    entries = [AttributionInput.of(a, f"The attribution {name!r}") for name, a in by_name.items()]
    if output is None and not isinstance(target, Unit) and not callable(target):
        output = next((entry.output for entry in entries if entry.output), None)
    if output == "activation":
        if not isinstance(target, str):
            raise InputError(
                "The attribution explains a Unit, a function or a similarity. Pass the same one "
                "as target."
            )
        output = None
    with ExitStack() as stack:
        remover: Remover
        if all(entry.maskers for entry in entries):
            if any(option is not None for option in (baseline, background, patch)):
                raise InputError(
                    "Words and superpixels are hidden as the first attribution hid them. Drop "
                    "baseline, background and patch, and explain with mask= or fill= instead."
                )
            count = _check_attributions(entries, count_explained(x, entries))
            job = stack.enter_context(open_job("faithfulness", count, threads=None, progress=False))
            targets = _targets_of(entries) if target is None else _broadcast(target, count)
            remover = SegmentRemover(
                model, entries, job, targets=targets, output=output, batch_size=batch_size
            )
        elif any(isinstance(m, TextMasker) for entry in entries for m in entry.maskers[:1]):
            raise InputError("Words cannot be compared with tokens or cells. Judge them apart.")
        elif is_tabular(model, x, entries):
            if patch is not None:
                raise InputError("A table has no patches. Explain it with groups= instead.")
            tables = _read_tables(model, x, baseline, background)
            count = _check_attributions(entries, len(tables[0]))
            job = stack.enter_context(open_job("faithfulness", count, threads=None, progress=False))
            remover = TableRemover(
                model,
                tables,
                entries,
                job,
                header=getattr(x, "column_names", getattr(x, "columns", None)),
                targets=_targets_of(entries) if target is None else _broadcast(target, count),
                output=output,
                batch_size=batch_size,
            )
        else:
            joint = next((a for a in by_name.values() if isinstance(a, JointAttribution)), None)
            if joint is not None and baseline is None and background is None:
                baseline = dict.fromkeys(joint.arguments)
            reference: tuple[Role, Any] = (
                ("baseline", baseline) if background is None else ("background", background)
            )
            context = attribution_context(
                "faithfulness",
                model,
                x,
                batch_size,
                target=_targets_of(entries) if target is None else target,
                output=output,
                embed=False,
                reference=reference,
                progress=False,
            )
            target_fn = stack.enter_context(context)
            count = _check_attributions(entries, len(target_fn.inputs))
            remover = TensorRemover(target_fn, patch, baseline, background)
        values = [remover.part_values(entry) for entry in entries]
        bar = open_job("faithfulness", count * len(names), threads=None, progress=progress)
        tracer = _CurveSampler(remover, steps, samples, seed, stack.enter_context(bar).advance)
        curves = tracer.curves(values)
        ties = [_has_ties(array, remover.removable) for array in values]
        shared = set(remover.names.tolist())
        return Faithfulness(
            names=tuple(names),
            shares=tracer.fractions,
            **_result_fields(
                curves, tracer.fractions, ties, uses_all_refs=remover.n_refs <= samples
            ),
            method="faithfulness",
            output=remover.output,
            output_names=(shared.pop() if len(shared) == 1 else None,),
            seed=seed,
            model_rows=remover.model_rows,
        )


def _read_tables(model: Any, x: Any, baseline: Any, background: Any) -> tuple[Table, Table]:
    if isinstance(baseline, int | float):
        baseline = np.full((1, np.shape(x)[-1]), baseline)
    references = background if baseline is None else baseline
    table, reference = read_inputs(model, x, x if references is None else references)
    if references is None and len(table) == 1:
        raise InputError("A lone row has no others to stand in for its values. Pass background.")
    if baseline is not None and len(reference) > 1:
        raise InputError("A table's baseline is one row. Pass several as background.")
    return table, reference


def _check_attributions(attributions: Sequence[AttributionInput], count: int) -> int:
    if not count:
        raise InputError("x is empty. Pass at least one input.")
    for attribution in attributions:
        attribution.check_values(count)
    return count


def _targets_of(attributions: Sequence[AttributionInput]) -> NDArray[Any] | None:
    """Return the targets that the attributions explain, or raise if they differ."""
    targets = next((a.targets for a in attributions if a.targets is not None), None)
    for attribution in attributions:
        if targets is not None and attribution.has_other_targets(targets):
            raise InputError(
                f"{attribution.role} explains other targets or inputs than the one before it. "
                "Make all of them with the same target."
            )
    return targets


def _broadcast(target: Any, count: int) -> NDArray[Any]:
    targets = as_array(as_tensor(target, "target")) if hasattr(target, "detach") else target
    if np.shape(targets) not in ((), (count,)):
        raise InputError(f"target has shape {np.shape(targets)}, but there are {count:,} rows.")
    return np.broadcast_to(np.array(targets, object), count)


class _CurveSampler:
    """Computes a model's deletion and insertion curves under orders of its parts."""

    def __init__(
        self, remover: Remover, steps: int, samples: int, seed: int, advance: Callable[[int], Any]
    ) -> None:
        self._remover, self._seed, self._advance = remover, seed, advance
        all_parts = np.full(len(remover.targets), remover.n_parts)
        self._sizes = all_parts if remover.removable is None else remover.removable.sum(axis=1)
        self.fractions = np.linspace(0, 1, min(steps, max(self._sizes.max(), 1)) + 1)
        # A small background is used whole, and each of its inputs equally often.
        self._n_refs = min(remover.n_refs, samples)
        self._samples = -(-samples // self._n_refs) * self._n_refs

    def curves(self, attributions: list[Floats]) -> Floats:
        """Return (2, orders, n, draws, steps) curves. With several inputs, draws are averaged."""
        count, points = len(self._sizes), len(self.fractions)
        passes = count * points * (2 * len(attributions) * self._n_refs + self._samples)
        if passes > _MAX_PASSES:
            raise CostError(f"This would take {passes:,} passes. Pass fewer inputs or steps.")
        draws = self._samples if count == 1 else 1
        curves = np.empty((2, len(attributions) + 1, count, draws, points))
        size = max(_BLOCK_ELEMENTS // (self._samples * max(self._remover.n_parts, points)), 1)
        for first in range(0, count, size):
            rows = slice(first, min(first + size, count))
            noise, ref_indices = self._draw(rows)
            for i, attribution in enumerate([*attributions, None]):
                if attribution is None:
                    deletion = insertion = self._deletion_scores(
                        rows, self._ranks(rows, noise), ref_indices
                    )
                else:
                    values, used = (attribution[rows, None], ref_indices[:, : self._n_refs])
                    # Inserting the highest values is deleting the lowest, read backwards.
                    deletion, insertion = (
                        self._deletion_scores(
                            rows, self._ranks(rows, sign * noise[:, :1], sign * values), used
                        )
                        for sign in (-1, 1)
                    )
                both = np.stack([deletion, insertion[..., ::-1]])
                both = np.tile(both, (1, 1, self._samples // both.shape[2], 1))
                curves[:, i, rows] = both if count == 1 else both.mean(axis=2, keepdims=True)
                self._advance(len(noise))
        if not np.isfinite(curves).all():
            raise ModelError("The model gave NaN or infinity on an input with parts removed.")
        return curves

    def _draw(self, rows: slice) -> tuple[Floats, Integers]:
        """Draw (m, samples, p) keys that order the parts at random, and each sample's reference."""
        remover, noise, ref_indices = self._remover, [], []
        for key in remover.keys(rows).tolist():
            generator = np.random.default_rng([self._seed, key])
            noise.append(generator.random((self._samples, remover.n_parts)))
            ref_indices.append(generator.choice(remover.n_refs, self._n_refs, replace=False))
        return np.array(noise), np.tile(ref_indices, self._samples // self._n_refs)

    def _ranks(self, rows: slice, *keys: Floats) -> Integers:
        """Rank the parts by the last key. Those that cannot be removed come last."""
        if (removable := self._remover.removable) is not None:
            keys = (*keys[:-1], np.where(removable[rows, None], keys[-1], np.inf))
        order = np.lexsort(keys) if len(keys) > 1 else keys[0].argsort()
        ranks = np.empty_like(order)
        np.put_along_axis(ranks, order, np.arange(order.shape[2]), axis=2)
        return ranks

    def _deletion_scores(self, rows: slice, ranks: Integers, ref_indices: Integers) -> Floats:
        """Return the (m, draws, steps) scores as parts are removed in the order of their ranks."""
        counts = np.rint(self._sizes[rows, None] * self.fractions)
        scores = np.empty((*ref_indices.shape, len(self.fractions)))
        ranks = np.broadcast_to(ranks, (*ref_indices.shape, ranks.shape[2]))
        for batch in self._remover.batches(scores.size):
            row, draw, step = np.unravel_index(np.arange(batch.start, batch.stop), scores.shape)
            removed = ranks[row, draw] < counts[row, step, None]
            batch_scores = self._remover.scores(row + rows.start, ref_indices[row, draw], removed)
            scores.reshape(-1)[batch] = batch_scores
        return scores


def _has_ties(attribution: Floats, removable: Booleans | None) -> bool:
    """Return whether parts of the first input have equal values, and so went in a random order."""
    values = attribution[0] if removable is None else attribution[0, removable[0]]
    return len(np.unique(values)) < len(values)


def _result_fields(
    curves: Floats, fractions: Floats, ties: list[bool], *, uses_all_refs: bool
) -> dict[str, Any]:
    """Return the result's means and errors: over the inputs or, for one input, over its draws.

    `curves` is (2, orders, n, draws, steps), with the random order last. `ties` tells whether each
    attribution has equal values for the first input.
    """
    inputs, is_single = curves.mean(axis=3), curves.shape[2] == 1
    samples = curves[:, :, 0].copy() if is_single else inputs
    if is_single and uses_all_refs:
        samples[:, :-1] = inputs[:, :-1]
    is_exact = ~np.array([*ties, True]) & (is_single and uses_all_refs)
    # Neither the whole input nor the empty one depends on the order.
    is_exact_point = np.repeat(is_exact[:, None], len(fractions), axis=1)
    is_exact_point[:, 0], is_exact_point[:, -1] = is_single, uses_all_refs
    areas, input_areas = (np.asarray(np.trapezoid(array, fractions)) for array in (samples, inputs))
    fields = {"input_gains": input_areas[1] - input_areas[0]}
    measures = {
        ("deletion", "deletion_errors"): (samples[0], is_exact_point),
        ("insertion", "insertion_errors"): (samples[1], is_exact_point[:, ::-1]),
        ("deletion_areas", "deletion_area_errors"): (areas[0], is_exact),
        ("insertion_areas", "insertion_area_errors"): (areas[1], is_exact),
        ("gains", "gain_errors"): (areas[1] - areas[0], np.append(is_exact[:-1], True)),
    }
    for (mean, error), (values, exact) in measures.items():
        fields[mean] = values.mean(axis=1)
        fields[error] = standard_errors(values, axis=1, is_exact=exact)
    return fields
