//! Divides one row's budget of model rows among the references.
//!
//! If the budget covers every reference, each gets model rows by its weight, its number of players
//! and the gap between the two predictions, and the best estimator for that many. The minimum is
//! one permutation, with a second for some references, whose disagreement estimates the error of
//! all. With a smaller budget the references are sampled: two from each stratum of similar
//! predictions.
//!
//! An interaction may exist against one reference alone, and only that one's draws can show it. So
//! if the budget allows, each reference first gets enough draws to estimate its variance.

use std::cell::RefCell;
use std::sync::Arc;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustc_hash::FxHashMap;

use super::black_box::{BlackBoxExplainer, enumeration_rows};
use super::estimator::Estimator;
use super::kernel_shap::{Design, MAX_PLAYERS};
use super::strata::Stratum;
use crate::runtime::rng::Rng;
use crate::uncertainty::MIN_PERMUTATIONS;

/// From this many pairs of coalitions for each player, KernelSHAP beats permutations.
const MIN_KERNEL_PAIRS: usize = 4;
/// The coalitions that each reference needs before its regression's residuals are trusted. A rule on
/// four features holds in 8 or more of them on average, and a rule on six in about 2 or more.
const MIN_COALITIONS: usize = 256;
/// A larger background needs no more model rows for its errors than this many references do.
const TRUSTED_REFERENCES: f64 = 256.0;
/// The size limit of one design: 2 MB. A larger allowance repeats it under other shuffles.
const MAX_DESIGN_CELLS: usize = 1 << 18;
const MAX_CACHED_CELLS: usize = 1 << 23;
/// The maximum number of draws in a stratum, whose coalition values are held at once.
const MAX_STRATUM_DRAWS: usize = 16;

/// The fraction of the budget that follows the gaps between the row's and the references' outputs.
/// A wide gap tends to be harder to attribute. A quarter saves about 10% of the rows; half, none.
const GAP_FRACTION: f64 = 0.25;

/// The minimum fraction, and number, of references that get a second permutation.
const REPEATED_FRACTION: f64 = 0.25;
const REPEATED_COUNT: f64 = 24.0;

/// A design depends on its size alone, so evicting one changes no result.
#[derive(Default)]
pub struct DesignCache {
    designs: FxHashMap<(usize, usize), Arc<Design>>,
    cells: usize,
}

impl DesignCache {
    fn get(&mut self, players: usize, pairs: usize) -> Arc<Design> {
        if self.cells > MAX_CACHED_CELLS {
            *self = Self::default();
        }
        let make = || {
            self.cells += players * pairs;
            Arc::new(Design::new(players, pairs))
        };
        self.designs.entry((players, pairs)).or_insert_with(make).clone()
    }
}

/// What is spent on the game against one reference.
#[derive(Clone, Copy)]
enum Allocation {
    Exact,
    /// One permutation, and a second with this probability.
    OneOrTwoPermutations {
        probability: f64,
    },
    Permutations {
        draws: usize,
    },
    KernelShap {
        pairs: usize,
        draws: usize,
    },
}

impl Allocation {
    /// The best use of about `allowance` model rows.
    fn within(allowance: f64, players: usize, max_exact_players: usize) -> Self {
        if players <= max_exact_players && enumeration_rows(players) <= allowance {
            return Self::Exact;
        }
        let pairs = (allowance / 2.0) as usize;
        let permutations = allowance / Estimator::Permutation.model_rows(players) as f64;
        if permutations < 2.0 {
            return Self::OneOrTwoPermutations { probability: permutations - 1.0 };
        }
        if players > MAX_PLAYERS || pairs < MIN_KERNEL_PAIRS * players {
            return Self::Permutations { draws: permutations as usize };
        }
        let draws = (pairs * players).div_ceil(MAX_DESIGN_CELLS);
        // Four leading bits keep the designs few, and waste less than an eighth.
        let dropped = (pairs / draws).ilog2().saturating_sub(3);
        Self::KernelShap { pairs: (pairs / draws) >> dropped << dropped, draws }
    }

    /// On average.
    fn model_rows(self, players: usize) -> f64 {
        let permutation = Estimator::Permutation.model_rows(players) as f64;
        match self {
            Self::Exact => enumeration_rows(players),
            Self::OneOrTwoPermutations { probability } => (1.0 + probability) * permutation,
            Self::Permutations { draws } => draws as f64 * permutation,
            Self::KernelShap { pairs, draws } => 2.0 * pairs as f64 * draws as f64,
        }
    }
}

/// The minimum that each reference gets.
#[derive(Clone, Copy)]
enum Minimum {
    /// One permutation, and for some a second.
    Covering,
    /// Enough draws to estimate its variance.
    Sufficient,
}

/// One explained row's games, and what they would cost.
pub struct Planner<'a> {
    explainer: &'a BlackBoxExplainer,
    row: usize,
    cells: &'a [f64],
    differing: Vec<usize>,
    /// For each number of players, how many games have it.
    games_by_size: Vec<usize>,
    /// A factor on each reference's part of the budget.
    gap_factors: Vec<f64>,
}

impl<'a> Planner<'a> {
    /// Compares the row at index `row`, with these cells and outputs, with each reference.
    pub fn new(
        explainer: &'a BlackBoxExplainer,
        row: usize,
        cells: &'a [f64],
        outputs: &[f64],
    ) -> Self {
        let differing = explainer.differing_counts(cells);
        let mut games_by_size = vec![0; differing.iter().max().map_or(1, |widest| widest + 1)];
        differing.iter().for_each(|&players| games_by_size[players] += 1);
        let gap = |other: &[f64]| other.iter().zip(outputs).map(|(a, b)| (a - b).abs()).sum();
        let gaps: Vec<f64> = explainer.outputs.view().iter().map(gap).collect();
        let mean: f64 = gaps.iter().zip(&explainer.weights).map(|(gap, weight)| gap * weight).sum();
        let excess = |gap: &f64| if mean.is_normal() { gap / mean - 1.0 } else { 0.0 };
        let gap_factors = gaps.iter().map(|gap| 1.0 + GAP_FRACTION * excess(gap)).collect();
        Self { explainer, row, cells, differing, games_by_size, gap_factors }
    }

    pub fn explainer(&self) -> &'a BlackBoxExplainer {
        self.explainer
    }

    fn widest(&self) -> usize {
        self.games_by_size.len() - 1
    }

    /// Each number of players that occurs, with its number of games.
    fn sizes(&self) -> impl Iterator<Item = (usize, f64)> {
        let sizes = self.games_by_size.iter().enumerate().filter(|(_, games)| **games > 0);
        sizes.map(|(players, &games)| (players, games as f64))
    }

    /// The model rows of the exact values; infinite if a game would not fit in memory.
    pub fn exact_rows(&self) -> f64 {
        let fits = self.widest() <= self.explainer.max_exact_players();
        let rows = self.sizes().map(|(players, games)| games * enumeration_rows(players));
        if fits { rows.sum() } else { f64::INFINITY }
    }

    /// The fewest model rows that cover every reference.
    pub fn covering_rows(&self) -> f64 {
        self.min_rows(Minimum::Covering)
    }

    /// The fewest model rows that give every reference enough draws to estimate its variance.
    pub fn sufficient_rows(&self) -> f64 {
        self.min_rows(Minimum::Sufficient)
    }

    /// The fewest model rows whose errors are trusted. In a large background, the draws of many
    /// light references together show what those of one heavy reference would.
    pub fn trusted_rows(&self) -> f64 {
        self.sufficient_rows() * (TRUSTED_REFERENCES / self.differing.len() as f64).min(1.0)
    }

    /// The players that are in some game.
    pub fn players(&self) -> impl Iterator<Item = usize> {
        let BlackBoxExplainer { players, references, .. } = self.explainer;
        let mut differs = vec![false; players.count()];
        for reference in references.view().iter() {
            players.differing(self.cells, reference).for_each(|player| differs[player] = true);
            if !differs.contains(&false) {
                break;
            }
        }
        (0..players.count()).filter(move |&player| differs[player])
    }

    /// The maximum number of model rows in one stratum of sampled references.
    pub fn stratum_rows(&self) -> f64 {
        2.0 * Estimator::Permutation.model_rows(self.widest().max(2)) as f64
    }

    /// The strata that make best use of `budget` model rows.
    pub fn strata<'b>(
        &'b self,
        budget: f64,
        mut rng: Rng,
        designs: &'b RefCell<DesignCache>,
    ) -> Box<dyn Iterator<Item = Stratum> + 'b> {
        if budget >= self.exact_rows() {
            return Box::new(self.explainer.exact_strata(self.row, self.cells));
        }
        if budget < self.covering_rows() {
            return Box::new(self.sample_references((budget / self.stratum_rows()) as usize, rng));
        }
        let minimum =
            if budget < self.sufficient_rows() { Minimum::Covering } else { Minimum::Sufficient };
        let intensity = self.intensity_for(budget, minimum);
        // Second permutations are assigned by systematic sampling, in order of cost, so that their
        // total is within one of its mean.
        let mut references: Vec<usize> = (0..self.differing.len()).collect();
        references.sort_by_key(|&reference| self.differing[reference]);
        let mut carry: f64 = rng.random();
        Box::new(references.into_iter().flat_map(move |reference| {
            let (estimator, draws, variance_scale) =
                match self.allocation(reference, intensity, minimum) {
                    Allocation::Exact => (Estimator::Exact, 1, 1.0),
                    Allocation::OneOrTwoPermutations { probability } => {
                        carry = carry.fract() + probability;
                        // Those with two draws also cover the variance of those with one.
                        (Estimator::Permutation, 1 + carry as usize, 2.0 / probability - 1.0)
                    }
                    Allocation::Permutations { draws } => (Estimator::Permutation, draws, 1.0),
                    Allocation::KernelShap { pairs, draws } => {
                        let design = designs.borrow_mut().get(self.differing[reference], pairs);
                        (Estimator::KernelShap(design), draws, 1.0)
                    }
                };
            // KernelSHAP estimates its variance from one draw; permutations need several.
            let is_kernel = matches!(estimator, Estimator::KernelShap(_));
            let parts = if is_kernel { draws } else { draws.div_ceil(MAX_STRATUM_DRAWS) };
            let mut rng = Rng::from_rng(&mut rng);
            (0..parts).map(move |part| {
                let size = (draws + part) / parts;
                let weight = self.explainer.weights[reference] * size as f64 / draws as f64;
                let references = std::iter::repeat_n(reference, size);
                Stratum { variance_scale, ..self.stratum(weight, references, &estimator, &mut rng) }
            })
        }))
    }

    /// `count` strata of equal weight, each with two references drawn by weight.
    fn sample_references(&self, count: usize, mut rng: Rng) -> impl Iterator<Item = Stratum> {
        (0..count).map(move |stratum| {
            let (a, b): (f64, f64) = (rng.random(), rng.random());
            let references = [a.min(b), a.max(b)]
                .map(|offset| self.explainer.sample_reference(stratum, count, offset));
            let (weight, references) = (1.0 / count as f64, references.into_iter());
            let stratum = self.stratum(weight, references, &Estimator::Permutation, &mut rng);
            Stratum { samples_references: true, ..stratum }
        })
    }

    fn stratum(
        &self,
        weight: f64,
        references: impl Iterator<Item = usize>,
        estimator: &Estimator,
        rng: &mut Rng,
    ) -> Stratum {
        let draws = references.map(|reference| {
            let mut draw = self.explainer.draw(self.row, self.cells, reference, estimator.clone());
            draw.players.shuffle(rng);
            draw
        });
        Stratum { weight, variance_scale: 1.0, draws: draws.collect(), samples_references: false }
    }

    fn allocation(&self, reference: usize, intensity: f64, minimum: Minimum) -> Allocation {
        let players = self.differing[reference];
        let (weight, factor) = (self.explainer.weights[reference], self.gap_factors[reference]);
        self.allocation_within(intensity * weight * factor * players as f64, players, minimum)
    }

    fn allocation_within(&self, allowance: f64, players: usize, minimum: Minimum) -> Allocation {
        let permutation = Estimator::Permutation.model_rows(players);
        let min_rows = match minimum {
            Minimum::Covering => {
                let repeated = REPEATED_COUNT / self.differing.len() as f64;
                (1.0 + repeated.clamp(REPEATED_FRACTION, 1.0)) * permutation as f64
            }
            Minimum::Sufficient if players > MAX_PLAYERS => (MIN_PERMUTATIONS * permutation) as f64,
            Minimum::Sufficient => MIN_COALITIONS.max(2 * MIN_KERNEL_PAIRS * players) as f64,
        };
        let allowance = allowance.clamp(min_rows, 1e18);
        Allocation::within(allowance, players, self.explainer.max_exact_players())
    }

    /// The maximum number of model rows at an intensity: rows for each unit of weight and player.
    fn rows_at(&self, intensity: f64, minimum: Minimum) -> f64 {
        let game = |(i, &players)| (self.allocation(i, intensity, minimum), players, 1.0);
        max_rows(self.differing.iter().enumerate().map(game))
    }

    /// The same at an intensity of 0, in a time that does not grow with the background.
    fn min_rows(&self, minimum: Minimum) -> f64 {
        let games = |(size, games)| (self.allocation_within(0.0, size, minimum), size, games);
        max_rows(self.sizes().map(games))
    }

    /// Nearly the highest intensity within the budget, by bisection of its logarithm.
    fn intensity_for(&self, budget: f64, minimum: Minimum) -> f64 {
        let (mut low, mut high) = (-2.0, 62.0);
        for _ in 0..13 {
            let middle: f64 = (low + high) / 2.0;
            let fits = self.rows_at(middle.exp2(), minimum) <= budget;
            *(if fits { &mut low } else { &mut high }) = middle;
        }
        low.exp2()
    }
}

/// The most model rows that allocations take, each given with its players and its number of games.
fn max_rows(allocations: impl Iterator<Item = (Allocation, usize, f64)>) -> f64 {
    let (mut rows, mut slack) = (0.0, 0);
    for (allocation, players, games) in allocations {
        rows += games * allocation.model_rows(players);
        if matches!(allocation, Allocation::OneOrTwoPermutations { .. }) {
            slack = slack.max(Estimator::Permutation.model_rows(players));
        }
    }
    rows + slack as f64
}
