//! Post-stratification of sampled references, on each player's own column.
//!
//! A player's value against a reference mostly follows the reference's cell in that player's
//! column. How often each range of cells occurs in the whole background is known. So the mean value
//! in each range is a control variate, which removes most of the variance between references.

use super::sampler::add_scaled;
use crate::data::matrix::Rows;
use crate::data::players::Players;

/// The number of ranges of a column.
pub const BINS: usize = 32;
/// The number of references from which a column's quantiles are taken.
const QUANTILE_ROWS: usize = 2048;
/// A bin's effect is shrunk as if it had this many more references of no effect. So a bin that was
/// hardly drawn keeps most of its variance.
const PRIOR_REFERENCES: f64 = 4.0;

/// The bin of each reference for each player, by the quantiles of the player's first column.
pub struct Bins {
    players: usize,
    of_references: Vec<u8>,
    /// For each player and bin, its fraction of the references' weight.
    shares: Vec<f64>,
}

impl Bins {
    pub fn new(references: Rows<'_>, weights: &[f64], players: &Players) -> Self {
        let step = references.len().div_ceil(QUANTILE_ROWS);
        let edges_of = |player| {
            let column = players.columns(player)[0];
            let mut cells: Vec<_> = references.column(column).step_by(step).collect();
            cells.retain(|cell| !cell.is_nan());
            cells.sort_by(f64::total_cmp);
            let quantile = |bin: usize| cells.get((bin + 1) * cells.len() / (BINS - 1)).copied();
            let edges: [f64; BINS - 2] = std::array::from_fn(|bin| quantile(bin).unwrap_or(0.0));
            (column, edges)
        };
        let edges: Vec<_> = (0..players.count()).map(edges_of).collect();
        let (players, total) = (players.count(), weights.iter().sum::<f64>());
        let (mut of_references, mut shares) = (Vec::new(), vec![0.0; players * BINS]);
        for (row, weight) in references.iter().zip(weights) {
            for (&(column, ref edges), shares) in edges.iter().zip(shares.chunks_exact_mut(BINS)) {
                let bin = match row[column] {
                    cell if cell.is_nan() => BINS - 1,
                    cell => edges.partition_point(|&edge| edge < cell),
                };
                of_references.push(bin as u8);
                shares[bin] += weight / total;
            }
        }
        Self { players, of_references, shares }
    }

    /// For each player, the position of a reference's bin among those of all players.
    pub fn of(&self, reference: usize) -> impl Iterator<Item = usize> {
        let bins = &self.of_references[reference * self.players..][..self.players];
        bins.iter().enumerate().map(|(player, &bin)| player * BINS + usize::from(bin))
    }

    /// Subtracts a reference's `effects` times its weight from values by player and output.
    pub fn subtract(&self, effects: &[f64], (reference, weight): (usize, f64), values: &mut [f64]) {
        let outputs = values.len() / self.players;
        for (values, bin) in values.chunks_exact_mut(outputs).zip(self.of(reference)) {
            add_scaled(values, &effects[bin * outputs..], -weight);
        }
    }
}

/// Sums over the games of one row against sampled references.
#[derive(Clone)]
pub struct BinSums {
    /// The number of references.
    pub count: usize,
    /// For each player and bin.
    weights: Vec<f64>,
    /// For each player, bin and output.
    values: Vec<f64>,
    /// For each player and output.
    squares: Vec<f64>,
}

impl BinSums {
    pub fn new(players: usize, outputs: usize) -> Self {
        let zeros = |each| vec![0.0; players * each];
        Self {
            count: 0,
            weights: zeros(BINS),
            values: zeros(BINS * outputs),
            squares: zeros(outputs),
        }
    }

    /// Adds the values against a reference, which are already multiplied by its weight.
    pub fn add_game(&mut self, bins: &Bins, (reference, weight): (usize, f64), values: &[f64]) {
        let outputs = values.len() / bins.players;
        for (values, bin) in values.chunks_exact(outputs).zip(bins.of(reference)) {
            self.weights[bin] += weight;
            add_scaled(&mut self.values[bin * outputs..], values, 1.0);
        }
        self.squares.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * value);
        self.count += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        add_scaled(&mut self.weights, &other.weights, 1.0);
        add_scaled(&mut self.values, &other.values, 1.0);
        add_scaled(&mut self.squares, &other.squares, 1.0);
    }

    /// For each player, bin and output: how far the bin's values are from the background's mean.
    pub fn effects(&self, bins: &Bins) -> Vec<f64> {
        let (outputs, mut effects) = (self.squares.len() / bins.players, self.values.clone());
        let total: f64 = self.weights[..BINS].iter().sum();
        let prior = PRIOR_REFERENCES * total / self.count as f64;
        for cell in 0..self.squares.len() {
            let cells = Self::cells(cell, outputs);
            let mean = cells.clone().map(|(_, i)| self.values[i]).sum::<f64>() / total;
            let mut centre = 0.0;
            for (bin, i) in cells.clone() {
                let weight = self.weights[bin];
                effects[i] = (self.values[i] - weight * mean) / (weight + prior);
                centre += bins.shares[bin] * effects[i];
            }
            cells.for_each(|(_, i)| effects[i] -= centre);
        }
        effects
    }

    /// The corrected mean of games of weight 1 and its variance, for each player and output.
    pub fn estimate(&self, bins: &Bins) -> (Vec<f64>, Vec<f64>) {
        let (outputs, count) = (self.squares.len() / bins.players, self.count as f64);
        let effects = self.effects(bins);
        let of_cell = |(cell, &squares): (usize, &f64)| {
            let (mut sum, mut squares) = (0.0, squares);
            for (bin, i) in Self::cells(cell, outputs) {
                let fitted = self.weights[bin] * effects[i];
                sum += self.values[i] - fitted;
                squares -= effects[i] * (2.0 * self.values[i] - fitted);
            }
            // Each fitted effect shrinks the residuals, and adds as much to the mean's variance.
            let freedom = count - 2.0 * BINS as f64;
            (sum / count, (squares - sum * sum / count).max(0.0) / (count * freedom))
        };
        self.squares.iter().enumerate().map(of_cell).unzip()
    }

    /// The positions of a player's bins in `weights`, and those for one of its outputs in `values`.
    fn cells(cell: usize, outputs: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        let first = cell / outputs * BINS;
        (first..first + BINS).map(move |bin| (bin, bin * outputs + cell % outputs))
    }
}
