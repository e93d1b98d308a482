//! Weighted sums of the games of one row, with what their standard errors need.

use crate::shapley::bins::{BinSums, Bins};
use crate::shapley::sampler::add_scaled;
use crate::trees::derived::outcomes::Mask;

/// The mean of independent draws, and their deviations from it, by Welford's update.
#[derive(Default)]
pub struct Deviations {
    /// The next draw: for each player and output.
    pub draw: Vec<f64>,
    pub count: usize,
    pub means: Vec<f64>,
    pub squares: Vec<f64>,
    /// The products of each value's deviation with that of the sum over players.
    pub products: Vec<f64>,
    /// For each output.
    sum_deviations: Vec<f64>,
}

impl Deviations {
    pub fn reset(&mut self, players: usize, outputs: usize) {
        self.count = 0;
        self.sum_deviations.resize(outputs, 0.0);
        for cells in [&mut self.draw, &mut self.means, &mut self.squares, &mut self.products] {
            cells.clear();
            cells.resize(players * outputs, 0.0);
        }
    }

    /// Adds `draw`, and overwrites it.
    #[inline(always)]
    pub fn add_draw(&mut self) {
        self.count += 1;
        let (share, outputs) = (1.0 / self.count as f64, self.sum_deviations.len());
        for ((value, mean), square) in
            self.draw.iter_mut().zip(&mut self.means).zip(&mut self.squares)
        {
            *value -= *mean;
            *mean += *value * share;
            *square += *value * *value * (1.0 - share);
        }
        for (output, sum) in self.sum_deviations.iter_mut().enumerate() {
            *sum = self.draw[output..].iter().step_by(outputs).sum::<f64>() * (1.0 - share);
        }
        let deviations = self.draw.iter().zip(self.sum_deviations.iter().cycle());
        self.products.iter_mut().zip(deviations).for_each(|(product, (a, b))| *product += a * b);
    }
}

/// Sums of independent estimates of variance, for each player and output.
#[derive(Clone, Default)]
pub struct Spread {
    pub variances: Vec<f64>,
    /// The covariances with the sum over players.
    pub covariances: Vec<f64>,
    /// Estimates of the variances' own variances.
    pub uncertainties: Vec<f64>,
}

impl Spread {
    pub fn zeros(cells: usize) -> Self {
        let zeros = vec![0.0; cells];
        Self { variances: zeros.clone(), covariances: zeros.clone(), uncertainties: zeros }
    }

    /// Adds `scale` times the squares and products of one of the draws' cells to `cell`.
    #[inline(always)]
    pub fn add_cell(&mut self, cell: usize, (draws, from): (&Deviations, usize), scale: f64) {
        let variance = scale * draws.squares[from];
        self.variances[cell] += variance;
        self.covariances[cell] += scale * draws.products[from];
        // This is unbiased for normal draws.
        self.uncertainties[cell] += 2.0 * variance * variance / (draws.count + 1) as f64;
    }

    pub fn add(&mut self, other: &Self, scale: f64) {
        add_scaled(&mut self.variances, &other.variances, scale);
        add_scaled(&mut self.covariances, &other.covariances, scale);
        add_scaled(&mut self.uncertainties, &other.uncertainties, scale * scale);
    }
}

/// Sums over some games, each times its reference's weight.
#[derive(Clone, Default)]
pub struct Sums {
    /// The values of the enumerated games.
    pub enumerated: Vec<f64>,
    /// The values of all draws of the other games. Without sampling it is empty, like `spread`.
    pub sampled: Vec<f64>,
    /// The squared deviations of those draws.
    pub spread: Spread,
    /// Whether each player is in a sampled game.
    pub is_sampled: Vec<bool>,
    /// For each output, the largest squared norm of one game's values.
    pub largest: Vec<f64>,
    /// The positions in their block of the references whose games were not enumerated.
    pub references: Mask,
    /// The number of those games, their coalitions, and the players of the widest.
    pub games: usize,
    pub coalitions: f64,
    pub widest: usize,
    /// The games of references that have bins.
    pub binned: Option<BinSums>,
    /// The values of the current game. Without sampling it is empty.
    game: Vec<f64>,
}

impl Sums {
    /// Zeros for `cells` values of each output, which are the players if there is sampling.
    pub fn new(cells: usize, outputs: usize, has_sampling: bool) -> Self {
        let players = if has_sampling { cells } else { 0 };
        Self {
            enumerated: vec![0.0; cells * outputs],
            sampled: vec![0.0; players * outputs],
            spread: Spread::zeros(players * outputs),
            is_sampled: vec![false; players],
            largest: vec![0.0; outputs],
            game: vec![0.0; players * outputs],
            ..Self::default()
        }
    }

    /// Adds a weighted value of an enumerated game.
    #[inline(always)]
    pub fn add_enumerated(&mut self, cell: usize, value: f64) {
        self.enumerated[cell] += value;
        if let Some(current) = self.game.get_mut(cell) {
            *current = value;
        }
    }

    /// Ends the game against a reference with this weight, and perhaps an index in some bins.
    #[inline(always)]
    pub fn finish_game(&mut self, weight: f64, bins: Option<(&Bins, usize)>) {
        let (players, outputs) = (self.is_sampled.len(), self.largest.len());
        for (output, largest) in self.largest.iter_mut().enumerate() {
            let values = self.game.iter().skip(output).step_by(outputs);
            *largest = largest.max(values.map(|value| value * value).sum());
        }
        if let Some((bins, reference)) = bins.filter(|_| players > 0) {
            let binned = self.binned.get_or_insert_with(|| BinSums::new(players, outputs));
            binned.add_game(bins, (reference, weight), &self.game);
        }
        self.game.fill(0.0);
    }

    /// Records a game that is not enumerated.
    pub fn record_sampled(&mut self, reference: usize, players: usize) {
        self.references |= 1 << reference;
        self.games += 1;
        self.coalitions += 2f64.powi(players.min(100) as i32);
        self.widest = self.widest.max(players);
    }

    /// Adds the draws of a game with these players.
    pub fn add_sampled(
        &mut self,
        players: impl Iterator<Item = usize>,
        draws: &Deviations,
        weight: f64,
    ) {
        let outputs = self.largest.len();
        for (slot, player) in players.enumerate() {
            self.is_sampled[player] = true;
            for output in 0..outputs {
                let (cell, from) = (player * outputs + output, slot * outputs + output);
                let value = weight * draws.means[from];
                self.sampled[cell] += value * draws.count as f64;
                self.game[cell] = value;
                self.spread.add_cell(cell, (draws, from), weight * weight);
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        add_scaled(&mut self.enumerated, &other.enumerated, 1.0);
        add_scaled(&mut self.sampled, &other.sampled, 1.0);
        self.spread.add(&other.spread, 1.0);
        self.is_sampled.iter_mut().zip(&other.is_sampled).for_each(|(own, other)| *own |= other);
        self.largest.iter_mut().zip(&other.largest).for_each(|(own, &other)| *own = own.max(other));
        if let Some(binned) = &other.binned {
            let zeros = || BinSums::new(self.is_sampled.len(), self.largest.len());
            self.binned.get_or_insert_with(zeros).add(binned);
        }
        self.references |= other.references;
        self.games += other.games;
        self.coalitions += other.coalitions;
        self.widest = self.widest.max(other.widest);
    }

    /// The values, if each sampled game has had this many draws.
    pub fn values(&self, draws: usize) -> Vec<f64> {
        let mut values = self.enumerated.clone();
        add_scaled(&mut values, &self.sampled, 1.0 / draws.max(1) as f64);
        values
    }

    /// Forgets the sampled games.
    pub fn keep_enumerated(&mut self) {
        let empty = Self::new(self.is_sampled.len(), self.largest.len(), true);
        *self = Self { enumerated: std::mem::take(&mut self.enumerated), ..empty };
    }
}
