//! One draw: a row's values along a permutation and its reverse, against a sample of references.
//!
//! The loss of a sample's mean output is too high, by a term in 1 / size. For a quadratic loss that
//! is the whole bias, and two independent samples remove it. Other losses take multilevel Monte
//! Carlo (Giles, 2015): many draws have 4 references, and ever fewer have 16, 64 and so on. Each of
//! those measures what its sample changes against the mean of its four quarters, which varies little.
//!
//! A sample has one reference from each of as many strata of similar predictions.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::games::{Games, Pair, PairOutputs};
use crate::importance::RowMetric;
use crate::models::loss::Loss;
use crate::runtime::rng::Rng;
use crate::shapley::sampler::add_scaled;

/// The size of the smallest sample, and the ratio of each size to the one before.
pub const GROWTH: usize = 4;

/// The references of a draw.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    /// Two independent samples of two, for a quadratic loss.
    Unbiased,
    /// A sample of this size.
    Sample(usize),
    /// All references.
    Whole {
        /// The sample size of the level before, or 0.
        previous: usize,
    },
}

/// A reference's weight in the draw's mean, and then in that of each of its parts.
type Weights = [f64; 1 + GROWTH];

/// A row with a permutation and its references.
pub struct Draw {
    pub row: usize,
    pub pairs: Vec<Pair>,
    weights: Vec<Weights>,
    /// The used players, in the order in which they join.
    order: Vec<usize>,
}

/// The values of one draw, for each used player.
pub struct DrawValues {
    pub values: Vec<f64>,
    /// Those less an estimate of the level before; empty in the first level.
    pub difference: Vec<f64>,
}

impl Level {
    pub fn first(games: &Games) -> Self {
        match Self::after(0, games) {
            Self::Sample(_) if games.data.metric.is_quadratic() => Self::Unbiased,
            level => level,
        }
    }

    /// The next level, if this one has a bias.
    pub fn next(self, games: &Games) -> Option<Self> {
        if let Self::Sample(size) = self { Some(Self::after(size, games)) } else { None }
    }

    fn after(previous: usize, games: &Games) -> Self {
        let size = GROWTH * previous.max(1);
        if 2 * size < games.references() { Self::Sample(size) } else { Self::Whole { previous } }
    }

    /// The most pairs in a draw.
    pub fn pairs(self, games: &Games) -> usize {
        match self {
            Self::Unbiased => 4,
            Self::Sample(size) => size,
            Self::Whole { .. } => games.references(),
        }
    }

    /// The number of smaller samples that a draw is compared with, and their size.
    fn parts(self) -> (usize, usize) {
        match self {
            Self::Unbiased => (2, 2),
            Self::Sample(GROWTH) | Self::Whole { previous: 0 } => (0, 0),
            Self::Sample(size) => (GROWTH, size / GROWTH),
            Self::Whole { previous } => (GROWTH, previous),
        }
    }

    /// Draws a permutation and references for a row.
    pub fn draw(self, games: &Games, row: usize, rng: &mut Rng) -> Draw {
        let mut order = games.used.clone();
        order.shuffle(rng);
        let (mut pairs, mut weights) = (Vec::new(), Vec::new());
        let mut references = self.references(games, rng);
        references.sort_by_key(|&(reference, _)| reference);
        for copies in references.chunk_by(|a, b| a.0 == b.0) {
            pairs.push(games.pair(row, copies[0].0, &order));
            weights.push(std::array::from_fn(|i| copies.iter().map(|copy| copy.1[i]).sum()));
        }
        Draw { row, pairs, weights, order }
    }

    /// References with their weights. One may occur several times.
    fn references(self, games: &Games, rng: &mut Rng) -> Vec<(usize, Weights)> {
        let (background, (parts, part_size)) = (&games.background, self.parts());
        let weights = |in_mean: f64, part: usize| {
            let mut weights = Weights::default();
            weights[0] = in_mean;
            if parts > 0 {
                weights[1 + part] = 1.0 / part_size as f64;
            }
            weights
        };
        let (size, in_mean) = match self {
            Self::Whole { previous } => (GROWTH * previous, 0.0),
            _ => (self.pairs(games), 1.0 / self.pairs(games) as f64),
        };
        let (mut references, mut shift) = (Vec::with_capacity(size), 0);
        for i in 0..size {
            // Neighbouring strata are dealt to the parts at random, so each part is distributed as
            // a sample of the level before.
            if i % GROWTH == 0 {
                shift = rng.random_range(0..GROWTH);
            }
            let (stratum, strata, part) = match self {
                Self::Unbiased => (i % 2, 2, i / 2),
                _ => (i, size, (i + shift) % GROWTH),
            };
            let reference = background.sample_reference(stratum, strata, rng.random());
            references.push((reference, weights(in_mean, part)));
        }
        if let Self::Whole { .. } = self {
            let alone = |in_mean| std::array::from_fn(|i| if i == 0 { in_mean } else { 0.0 });
            references.extend(background.weights.iter().copied().map(alone).enumerate());
        }
        references
    }

    /// The values of a draw whose first pair has this index in `outputs`.
    pub fn solve(
        self,
        games: &Games,
        draw: &Draw,
        outputs: &PairOutputs,
        first: usize,
    ) -> DrawValues {
        let (parts, part_size) = self.parts();
        let cells = 2 * (draw.order.len() + 1) * games.outputs();
        let (mut means, mut steps) = (vec![0.0; (1 + parts) * cells], Vec::with_capacity(cells));
        for (i, (pair, weights)) in draw.pairs.iter().zip(&draw.weights).enumerate() {
            write_steps(games, &draw.order, pair, outputs.of(first + i), &mut steps);
            for (mean, &weight) in means.chunks_exact_mut(cells).zip(weights) {
                if weight > 0.0 {
                    add_scaled(mean, &steps, weight);
                }
            }
        }
        let size = if let Self::Sample(size) = self { size as f64 } else { f64::INFINITY };
        let mut values = vec![0.0; draw.order.len()];
        add_values(games, draw, (&means[..cells], size), 1.0, &mut values);
        let mut difference = if parts > 0 { values.clone() } else { Vec::new() };
        for part in means[cells..].chunks_exact(cells) {
            add_values(games, draw, (part, part_size as f64), -1.0 / parts as f64, &mut difference);
        }
        if self == Self::Unbiased {
            // Half the sample has twice the bias.
            add_scaled(&mut values, &std::mem::take(&mut difference), 1.0);
        }
        DrawValues { values, difference }
    }
}

/// Writes a pair's outputs after 0, 1, 2, ... steps: with the players so far, and with the rest.
fn write_steps(
    games: &Games,
    order: &[usize],
    pair: &Pair,
    (empty, between): (&[f64], &[f64]),
    steps: &mut Vec<f64>,
) {
    let (full, size) = (games.data.predictions.row(pair.row), 2 * empty.len());
    steps.clear();
    steps.extend(empty.iter().chain(full));
    let mut joined = 0;
    for player in order {
        if pair.players.get(joined) != Some(player) {
            steps.extend_from_within(steps.len() - size..);
            continue;
        }
        match between.get(joined * size..(joined + 1) * size) {
            Some(both) => steps.extend_from_slice(both),
            None => steps.extend(full.iter().chain(empty)),
        }
        joined += 1;
    }
}

/// Adds `scale` times the values that follow from the mean steps of a sample of some size.
fn add_values(
    games: &Games,
    draw: &Draw,
    (steps, size): (&[f64], f64),
    scale: f64,
    values: &mut [f64],
) {
    // A small sample can give the true class no probability at all. Its loss is capped, which the
    // next level corrects like any other bias.
    let [baseline, full] = games.losses[draw.row];
    let is_capped = matches!(games.data.metric, RowMetric::Loss(Loss::Log { .. }));
    let cap = if is_capped { baseline.max(full) + (2.0 * size).ln() } else { f64::INFINITY };
    let mut gaps = steps.chunks_exact(2 * games.outputs()).map(|step| {
        let (so_far, rest) = step.split_at(games.outputs());
        games.loss(draw.row, so_far).min(cap) - games.loss(draw.row, rest).min(cap)
    });
    let mut previous = gaps.next().expect("there is a step 0");
    for (&player, gap) in draw.order.iter().zip(gaps) {
        values[games.position(player)] += scale * (previous - gap) / 2.0;
        previous = gap;
    }
}
