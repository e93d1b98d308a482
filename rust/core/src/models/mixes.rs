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

/// The distinct values of a function's arguments in some rows.
pub struct Arguments {
    distinct: Matrix,
    of_row: Vec<usize>,
}

impl Arguments {
    pub fn of(values: Rows<'_>) -> Self {
        let Distinct { firsts, inverse } = Distinct::of(values);
        Self { distinct: values.select(firsts), of_row: inverse }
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

/// A function's weighted mean over the background, for each row, output and pattern.
///
/// Small patterns share a call. The function is called on this thread, and progress is in rows.
pub fn mean_outputs(
    (function, argument_players): (&dyn Model, &[usize]),
    [rows, background]: [&Arguments; 2],
    weights: &[f64],
    job: &Job,
) -> Result<Vec<f64>> {
    let patterns = 2 << argument_players.iter().max().expect("a function has arguments");
    let (count, outputs) = (rows.of_row.len(), function.outputs());
    let (mut means, mut pending) = (vec![0.0; count * outputs * patterns], Vec::new());
    for pattern in 0..patterns {
        let Arguments { distinct, of_row } = background.restrict(!pattern, argument_players);
        let mut summed = vec![0.0; distinct.view().len()];
        of_row.iter().zip(weights).for_each(|(&i, weight)| summed[i] += weight);
        let rows = rows.restrict(pattern, argument_players);
        let first = pending.last().map_or(0, |last: &Pattern| last.mixes.end);
        let end = first + rows.distinct.view().len() * summed.len();
        let mixes = first..end;
        pending.push(Pattern { pattern, rows, background: distinct, weights: summed, mixes });
        if end < BATCH_MIXES && pattern + 1 < patterns {
            continue;
        }
        let units = (count * pending.len()) as f64 / patterns as f64;
        let sums = weighted_sums((function, argument_players), &pending, units, job)?;
        for (Pattern { pattern, rows, .. }, sums) in pending.drain(..).zip(sums) {
            let found = rows.of_row.iter().flat_map(|&i| &sums[i * outputs..][..outputs]);
            means.chunks_exact_mut(patterns).zip(found).for_each(|(m, &sum)| m[pattern] = sum);
        }
    }
    Ok(means)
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
    let zeros = |pattern: &Pattern| vec![0.0; pattern.rows.distinct.view().len() * outputs];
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
