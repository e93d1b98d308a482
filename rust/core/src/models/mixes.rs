//! A function of a few players, on the mixes of some rows with some background rows.
//!
//! A *pattern* has a bit for each player, set if that player comes from the row. The function is
//! called once for each distinct combination of its arguments.

use std::ops::Range;

use crate::Result;
use crate::data::matrix::{Distinct, Matrix, Rows};
use crate::models::model::Model;
use crate::runtime::batching::predict_batched;
use crate::runtime::job::Job;

/// The number of mixes whose outputs are held at once, when only their means are needed.
const BATCH_MIXES: usize = 1 << 18;
/// The max outputs that are held in the search for a product's pivots.
const MAX_PIVOT_CELLS: usize = 1 << 24;
/// The fixed cost of a call, in mixes.
const CALL_MIXES: usize = 2048;

/// The distinct values of a function's arguments in some rows.
#[derive(Clone)]
pub struct Arguments {
    distinct: Matrix,
    of_row: Vec<usize>,
}

impl Arguments {
    pub fn of(values: Rows<'_>) -> Self {
        let Distinct { firsts, inverse } = Distinct::of(values);
        Self { distinct: values.select(firsts), of_row: inverse }
    }

    /// The rows of several, one after another. There must be at least one.
    pub fn concat(parts: &[&Self]) -> Self {
        let rows = parts.iter().flat_map(|part| part.of_row.iter().map(|&i| part.distinct.row(i)));
        let cells: Vec<_> = rows.flatten().copied().collect();
        Self::of(Rows::new(&cells, parts[0].distinct.view().width()))
    }

    /// The number of distinct rows.
    fn count(&self) -> usize {
        self.distinct.view().len()
    }

    /// The total weight of each distinct row.
    fn sum_weights(&self, weights: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.count()];
        self.of_row.iter().zip(weights).for_each(|(&i, weight)| sums[i] += weight);
        sums
    }

    /// The same rows with only the arguments of a pattern's players. The others are 0.
    fn restrict(&self, pattern: usize, argument_players: &[usize]) -> Self {
        let mut values = self.distinct.clone();
        let cells = values.cells_mut().iter_mut().zip(argument_players.iter().cycle());
        cells.filter(|&(_, player)| pattern >> player & 1 == 0).for_each(|(cell, _)| *cell = 0.0);
        let Self { distinct, of_row } = Self::of(values.view());
        Self { distinct, of_row: self.of_row.iter().map(|&i| of_row[i]).collect() }
    }
}

/// A function's outputs on the mixes of one pattern.
pub struct Mixes {
    /// For each distinct part of a row: the outputs with each distinct part of a background row.
    pub outputs: Matrix,
    /// The index of each row's part.
    pub of_row: Vec<usize>,
    /// The index of each background row's part.
    pub of_background: Vec<usize>,
}

impl Mixes {
    /// Calls the function on this thread. `argument_players` gives each argument's bit.
    pub fn new(
        (function, argument_players): (&dyn Model, &[usize]),
        pattern: usize,
        [rows, background]: [&Arguments; 2],
        job: &Job,
    ) -> Result<Self> {
        let rows = rows.restrict(pattern, argument_players);
        let background = background.restrict(!pattern, argument_players);
        let sides = [background.distinct.view(), rows.distinct.view()];
        let [width, height] = sides.map(|side| side.len());
        let outputs = predict_batched(function, width * height, 0.0, job, |first, cells| {
            for (mix, index) in cells.chunks_exact_mut(argument_players.len()).zip(first..) {
                let pair = [sides[0].row(index % width), sides[1].row(index / width)];
                write_mix(mix, pair, pattern, argument_players);
            }
        })?;
        Ok(Self {
            outputs: Matrix::new(outputs, width * function.outputs()),
            of_row: rows.of_row,
            of_background: background.of_row,
        })
    }
}

/// A function's weighted mean over the background: for each of some patterns, rows × outputs.
///
/// Small patterns share a call. The function is called on this thread, and progress is in rows.
pub fn mean_outputs(
    (function, argument_players): (&dyn Model, &[usize]),
    patterns: &[usize],
    [rows, background]: [&Arguments; 2],
    weights: &[f64],
    job: &Job,
) -> Result<Vec<Vec<f64>>> {
    let (count, outputs) = (rows.of_row.len(), function.outputs());
    let (mut means, mut pending) = (Vec::new(), Vec::new());
    for (index, &pattern) in patterns.iter().enumerate() {
        let background = background.restrict(!pattern, argument_players);
        let (weights, rows) =
            (background.sum_weights(weights), rows.restrict(pattern, argument_players));
        let first = pending.last().map_or(0, |last: &Pattern| last.mixes.end);
        let end = first + rows.count() * weights.len();
        let mixes = first..end;
        pending.push(Pattern { pattern, rows, background: background.distinct, weights, mixes });
        if end < BATCH_MIXES && index + 1 < patterns.len() {
            continue;
        }
        let units = (count * pending.len()) as f64 / patterns.len() as f64;
        let sums = weighted_sums((function, argument_players), &pending, units, job)?;
        for (Pattern { rows, .. }, sums) in pending.drain(..).zip(sums) {
            let found = rows.of_row.iter().flat_map(|&i| &sums[i * outputs..][..outputs]);
            means.push(found.copied().collect());
        }
    }
    Ok(means)
}

/// The same for one pattern of outputs that are products, at a cost of rows plus background.
///
/// If f(x, b) = u(x) v(b), its mean over b is f(x, b₀) times the mean of f(x₀, b) / f(x₀, b₀), for
/// any pivot at which f is not zero. Returns None if the mixes are few, or if no pivot is found.
pub fn mean_products(
    (function, argument_players): (&dyn Model, &[usize]),
    pattern: usize,
    [rows, background]: [&Arguments; 2],
    weights: &[f64],
    job: &Job,
) -> Result<Option<Vec<f64>>> {
    let rows = rows.restrict(pattern, argument_players);
    let background = background.restrict(!pattern, argument_players);
    let (outputs, weights) = (function.outputs(), background.sum_weights(weights));
    let mixes_with = |rows: &Arguments, background: &Arguments| {
        Mixes::new((function, argument_players), pattern, [rows, background], job)
    };
    // The most mixes that a pivot's row is sought in, so that a failure costs little.
    let affordable = (rows.count() * background.count() / 4).min(MAX_PIVOT_CELLS / outputs);
    let (mut probes, mut pivots) = (1, vec![None; outputs]);
    while pivots.contains(&None) {
        if probes * background.count() + rows.count() * outputs + CALL_MIXES > affordable {
            return Ok(None);
        }
        let spread = (0..probes).map(|i| (2 * i + 1) * rows.count() / (2 * probes));
        let found =
            mixes_with(&Arguments::of(rows.distinct.view().select(spread).view()), &background)?;
        for probe in found.outputs.view().iter().map(|cells| Rows::new(cells, outputs)) {
            for (output, pivot) in pivots.iter_mut().enumerate().filter(|(_, p)| p.is_none()) {
                let largest = probe.column(output).map(f64::abs).enumerate();
                let (part, _) = largest.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
                let mean: f64 = probe.column(output).zip(&weights).map(|(v, w)| v * w).sum();
                let value = probe.row(part)[output];
                *pivot = value.is_normal().then(|| (part, mean / value));
            }
        }
        probes *= 4;
    }
    let (parts, factors): (Vec<_>, Vec<_>) = pivots.into_iter().flatten().unzip();
    let distinct = Arguments::of(rows.distinct.view());
    let found =
        mixes_with(&distinct, &Arguments::of(background.distinct.view().select(parts).view()))?;
    let of_row = |&i: &usize| {
        let (cells, parts) = (found.outputs.row(found.of_row[i]), &found.of_background);
        factors.iter().enumerate().map(move |(k, factor)| factor * cells[parts[k] * outputs + k])
    };
    Ok(Some(rows.of_row.iter().flat_map(of_row).collect()))
}

/// The distinct parts of the rows and of the background that one pattern mixes.
struct Pattern {
    pattern: usize,
    rows: Arguments,
    background: Matrix,
    weights: Vec<f64>,
    /// The positions of its mixes among those of all patterns that are computed together.
    mixes: Range<usize>,
}

/// For each pattern, the weighted sum of the outputs of each distinct part of a row.
fn weighted_sums(
    (function, argument_players): (&dyn Model, &[usize]),
    patterns: &[Pattern],
    units: f64,
    job: &Job,
) -> Result<Vec<Vec<f64>>> {
    let locate = |mix: usize| {
        let i = patterns.partition_point(|pattern| pattern.mixes.end <= mix);
        let (within, width) = (mix - patterns[i].mixes.start, patterns[i].weights.len());
        (i, within / width, within % width)
    };
    let (total, outputs) = (patterns.last().map_or(0, |p| p.mixes.end), function.outputs());
    let zeros = |pattern: &Pattern| vec![0.0; pattern.rows.count() * outputs];
    let mut sums: Vec<_> = patterns.iter().map(zeros).collect();
    for start in (0..total).step_by(BATCH_MIXES) {
        let count = BATCH_MIXES.min(total - start);
        let units = units * count as f64 / total as f64;
        let found = predict_batched(function, count, units, job, |first, cells| {
            for (mix, index) in cells.chunks_exact_mut(argument_players.len()).zip(start + first..)
            {
                let (i, row, other) = locate(index);
                let Pattern { pattern, rows, background, .. } = &patterns[i];
                let pair = [background.view().row(other), rows.distinct.view().row(row)];
                write_mix(mix, pair, *pattern, argument_players);
            }
        })?;
        for (found, index) in found.chunks_exact(outputs).zip(start..) {
            let (i, row, other) = locate(index);
            let terms = sums[i][row * outputs..].iter_mut().zip(found);
            terms.for_each(|(sum, output)| *sum += patterns[i].weights[other] * output);
        }
    }
    Ok(sums)
}

/// Takes the arguments of a pattern's players from the row, and the others from the background's.
fn write_mix(mix: &mut [f64], pair: [&[f64]; 2], pattern: usize, argument_players: &[usize]) {
    for (i, (cell, player)) in mix.iter_mut().zip(argument_players).enumerate() {
        *cell = pair[pattern >> player & 1][i];
    }
}
