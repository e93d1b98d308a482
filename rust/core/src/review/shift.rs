//! The mean SHAP values of one table against another, from a few pairs for each row.
//!
//! The mean over all pairs of a row and a reference row sums to the gap between the tables' mean
//! outputs. So does the mean over any pairs in which each row has its own weight, and so does a
//! pair's estimate from one permutation and its reverse (Mitchell et al. 2022). A round draws such
//! pairs, at most one for each row of either table, and each costs two model rows for a player.

use rand::RngExt as _;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::data::matrix::{Matrix, Rows};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::batching::{predict, predict_batched};
use crate::runtime::job::Job;
use crate::runtime::rng;
use crate::trees::tree_shap::sampled::Costs;
use crate::{Result, require};

/// The max model rows whose outputs are held at once.
const BLOCK_ROWS: usize = 1 << 18;
/// The rows whose sums one worker takes. It sets the order of sums, whatever the threads.
const TASK_ROWS: usize = 1 << 12;

/// A table, with a positive weight for each row. The weights sum to 1.
#[derive(Clone, Copy)]
pub struct Weighted<'a> {
    /// The rows.
    pub rows: Rows<'a>,
    /// Their weights.
    pub weights: &'a [f64],
}

/// The estimates from pairs. A row of values holds players × outputs.
pub struct PairedValues {
    /// For the current and the reference table, each row's mean values over its pairs.
    pub by_row: [Matrix; 2],
    /// The sum over pairs of the squares of weight × (values − their mean).
    pub pair_squares: Vec<f64>,
}

/// A current row, a reference row, and the weight that they share.
struct Pair {
    rows: [usize; 2],
    weight: f64,
}

/// Estimates the values from `rounds` random pairings, which together are one unit of progress.
pub fn paired_values(
    model: &dyn Model,
    tables: [Weighted<'_>; 2],
    players: &Players,
    (rounds, seed): (u64, u64),
    job: &Job,
) -> Result<PairedValues> {
    let fits = |table: &Weighted| {
        let has_weights = table.weights.len() == table.rows.len() && !table.rows.is_empty();
        has_weights && table.rows.width() == players.of_column().len()
    };
    require!(tables.iter().all(fits) && rounds > 0, "The tables and the players do not fit.");
    let ends = [predict(model, tables[0].rows, job)?, predict(model, tables[1].rows, job)?];
    let width = players.count() * model.outputs();
    let mut by_row = tables.map(|table| Matrix::zeros(table.rows.len(), width));
    let (mut means, mut crosses, mut squares) =
        (vec![0.0; width], vec![0.0; width], vec![0.0; width]);
    let mut squared_weights = 0.0;
    for round in 0..rounds {
        let pairs = draw_pairs(tables.map(|table| table.weights), rng::stream(seed, &[round]));
        for block in pairs.chunks(BLOCK_ROWS.div_ceil(2 * width)) {
            let share = block.len() as f64 / pairs.len() as f64 / rounds as f64;
            let chains = Chains::new(tables, players, block, (round, seed), job);
            let values = chains.values(model, &ends, share, job)?;
            for (pair, values) in block.iter().zip(values.chunks_exact(width)) {
                let weight = pair.weight / rounds as f64;
                for (side, row) in pair.rows.into_iter().enumerate() {
                    let share = weight / tables[side].weights[row];
                    let sums = by_row[side].row_mut(row).iter_mut();
                    sums.zip(values).for_each(|(sum, value)| *sum += share * value);
                }
                for (i, value) in values.iter().enumerate() {
                    let term = weight * value;
                    means[i] += term;
                    crosses[i] += weight * term;
                    squares[i] += term * term;
                }
                squared_weights += weight * weight;
            }
        }
    }
    let centred =
        |i: usize| squares[i] + means[i] * (means[i] * squared_weights - 2.0 * crosses[i]);
    Ok(PairedValues { by_row, pair_squares: (0..width).map(centred).collect() })
}

/// Lays each table's shuffled rows around a circle, as arcs of their weights, and pairs what meets.
///
/// The second circle is turned at random, so the expected weight of a pair is the product of its
/// rows'. It runs backwards, so that two equal tables have each pair both ways round, which cancels.
fn draw_pairs(weights: [&[f64]; 2], mut rng: rng::Rng) -> Vec<Pair> {
    let turn: f64 = rng.random();
    let [first, mut second] = weights.map(|weights| {
        let mut order: Vec<_> = (0..weights.len()).collect();
        order.shuffle(&mut rng.clone());
        order.into_iter().map(|row| (row, weights[row])).collect::<Vec<_>>()
    });
    second.reverse();
    let (mut start, mut before) = (0, turn);
    while start + 1 < second.len() && before >= second[start].1 {
        (start, before) = (start + 1, before - second[start].1);
    }
    second.rotate_left(start);
    // Equal arcs are turned by whole rows, which halves the pairs.
    if first.iter().chain(&second).any(|arc| arc.1 != first[0].1) {
        let (row, weight) = second[0];
        second[0].1 = weight - before.min(weight);
        second.push((row, before.min(weight)));
    }
    let (mut pairs, mut arcs) = (Vec::new(), [first, second]);
    let mut next = [0, 0];
    while next[0] < arcs[0].len() && next[1] < arcs[1].len() {
        let [a, b] = [0, 1].map(|side| arcs[side][next[side]]);
        let weight = a.1.min(b.1);
        pairs.extend((weight > 0.0).then_some(Pair { rows: [a.0, b.0], weight }));
        for side in 0..2 {
            let left = &mut arcs[side][next[side]].1;
            *left -= weight;
            next[side] += usize::from(*left <= 0.0);
        }
    }
    pairs
}

/// For some pairs, the rows on the way from each end to the other, one player at a time.
struct Chains<'a> {
    tables: [Weighted<'a>; 2],
    players: &'a Players,
    pairs: &'a [Pair],
    /// The players in which each pair differs, in a random order.
    orders: Vec<Vec<usize>>,
    /// The index of each pair's first row, and the total.
    starts: Vec<usize>,
}

impl<'a> Chains<'a> {
    fn new(
        tables: [Weighted<'a>; 2],
        players: &'a Players,
        pairs: &'a [Pair],
        (round, seed): (u64, u64),
        job: &Job,
    ) -> Self {
        let order = |&Pair { rows: [a, b], .. }: &Pair| {
            let differing = players.differing(tables[0].rows.row(a), tables[1].rows.row(b));
            let mut order: Vec<_> = differing.collect();
            order.shuffle(&mut rng::stream(seed, &[round, a.min(b) as u64, a.max(b) as u64]));
            order
        };
        let orders: Vec<_> = job.parallel(|| pairs.par_iter().map(order).collect());
        let mut starts = vec![0];
        for (pair, order) in orders.iter().enumerate() {
            starts.push(starts[pair] + 2 * order.len().saturating_sub(1));
        }
        Self { tables, players, pairs, orders, starts }
    }

    /// Writes the rows from index `first` on.
    fn write(&self, first: usize, cells: &mut [f64]) {
        let width = self.players.of_column().len();
        let mut pair = self.starts.partition_point(|&start| start <= first) - 1;
        for (written, index) in (first..first + cells.len() / width).enumerate() {
            while self.starts[pair + 1] <= index {
                pair += 1;
            }
            let (order, within) = (&self.orders[pair], index - self.starts[pair]);
            let side = usize::from(within >= order.len() - 1);
            let step = within - side * (order.len() - 1);
            let end = |side: usize| self.tables[side].rows.row(self.pairs[pair].rows[side]);
            let at = written * width;
            let switched = if written == 0 || step == 0 {
                cells[at..at + width].copy_from_slice(end(side));
                &order[..=step]
            } else {
                cells.copy_within(at - width..at, at);
                &order[step..=step]
            };
            for &column in switched.iter().flat_map(|&player| self.players.columns(player)) {
                cells[at + column] = end(1 - side)[column];
            }
        }
    }

    /// Pairs × players × outputs, given the outputs of both tables' own rows.
    fn values(
        &self,
        model: &dyn Model,
        ends: &[Matrix; 2],
        units: f64,
        job: &Job,
    ) -> Result<Vec<f64>> {
        let count = self.starts[self.pairs.len()];
        let between = predict_batched(model, count, units, job, |i, cells| self.write(i, cells))?;
        let outputs = model.outputs();
        let (between, width) = (Rows::new(&between, outputs), self.players.count() * outputs);
        let mut values = vec![0.0; self.pairs.len() * width];
        for (pair, values) in values.chunks_exact_mut(width).enumerate() {
            let (order, rows) = (&self.orders[pair], self.pairs[pair].rows);
            let after = |side: usize, steps: usize| match steps {
                0 => ends[side].row(rows[side]),
                _ if steps == order.len() => ends[1 - side].row(rows[1 - side]),
                _ => between.row(self.starts[pair] + side * (order.len() - 1) + steps - 1),
            };
            for (step, &player) in order.iter().enumerate() {
                for (k, value) in values[player * outputs..][..outputs].iter_mut().enumerate() {
                    let change = |side| after(side, step + 1)[k] - after(side, step)[k];
                    *value = (change(1) - change(0)) / 2.0;
                }
            }
        }
        Ok(values)
    }
}

/// Adds a row, with its weight, to some sums.
type AddRow<'a> = &'a (dyn Fn(&mut [f64], &[f64], f64) + Sync);

/// Each column's weighted mean, and the sums of the second, third and fourth powers of
/// weight × (value − mean): four rows. The weights sum to 1.
pub fn moments(values: Rows<'_>, weights: &[f64], job: &Job) -> Result<Matrix> {
    require!(weights.len() == values.len(), "Each row needs a weight.");
    let width = values.width();
    let total = |add: AddRow<'_>, length: usize| {
        let tasks = values.cells().par_chunks(TASK_ROWS * width).zip(weights.par_chunks(TASK_ROWS));
        let sum = |(cells, weights): (&[f64], &[f64])| {
            let mut sums = vec![0.0; length];
            cells.chunks_exact(width).zip(weights).for_each(|(row, &w)| add(&mut sums, row, w));
            sums
        };
        let parts: Vec<_> = job.parallel(|| tasks.map(sum).collect());
        (0..length).map(|i| parts.iter().map(|part| part[i]).sum()).collect::<Vec<f64>>()
    };
    let add_values = |sums: &mut [f64], row: &[f64], weight: f64| {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
    };
    let means = total(&add_values, width);
    let add_powers = |sums: &mut [f64], row: &[f64], weight: f64| {
        let (squares, rest) = sums.split_at_mut(width);
        let (cubes, fourths) = rest.split_at_mut(width);
        let sums = squares.iter_mut().zip(cubes).zip(fourths);
        for (((square, cube), fourth), (value, mean)) in sums.zip(row.iter().zip(&means)) {
            let term = weight * (value - mean);
            *square += term * term;
            *cube += term * term * term;
            *fourth += (term * term) * (term * term);
        }
    };
    let powers = total(&add_powers, 3 * width);
    Ok(Matrix::new([means, powers].concat(), width))
}

/// For the trees that a model ends in, if it has any: the estimated cycles of TreeSHAP, and of
/// predicting one row.
pub fn tree_shap_cycles(
    model: &dyn Model,
    rows: usize,
    background: usize,
    job: &Job,
) -> Result<Option<(f64, f64)>> {
    let trees = model.transformed().map_or(model, |model| model.last()).trees();
    let Some(trees) = trees else { return Ok(None) };
    // Each level of a tree takes about four cycles.
    let levels = trees.ensemble().trees().iter().map(|tree| (tree.nodes.len() as f64).log2());
    Ok(Some((Costs::of(trees, rows, background, job)?.exact, 4.0 * levels.sum::<f64>())))
}
