//! One boosting step for one term, in all bags.
//!
//! Each bag fits its own training rows. The rows that the bags hold out, which are all rows once,
//! then say which learner to follow and how far. A term whose step would not help them stays as it
//! is, so each term stops early on its own.
//!
//! The constants were chosen by held-out loss on ten public tables and on pure noise.

use fearless_simd::{Level, dispatch};

use super::bags::{BAGS, Bags, Derivatives};
use super::histogram::{Cell, Grid};
use super::learners::{Learner, Stumps};

const NUMERIC_LEARNERS: [Learner; 3] =
    [Learner::Stumps(None), Learner::Stumps(Some(1)), Learner::Stumps(Some(4))];
const CATEGORY_LEARNERS: [Learner; 3] =
    [Learner::Cells(2.0), Learner::Cells(16.0), Learner::Cells(128.0)];
const PAIR_LEARNERS: [Learner; 3] =
    [Learner::Stumps(None), Learner::Stumps(Some(2)), Learner::Cells(16.0)];

/// The share of a step that the held-out rows must confirm, in terms that can fit much noise.
const MIN_CONFIRMED: f32 = 0.3;
/// The ridge penalty of a numeric feature's missing values, as a multiple of the dispersion.
const MISSING_PENALTY: f32 = 30.0;
/// The events, expected or unexpected, that the rows which a step moves must hold. A few rows
/// without any event confirm every step, so their score would otherwise fall without end.
pub(super) const MIN_EVENTS: f32 = 0.5;
/// The most that a learner's direction is stretched to fit the training rows.
const MAX_STRETCH: f32 = 10.0;

/// What a term's cells are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TermKind {
    /// Ordered bins and then the missing values, with the sign of a monotone constraint or 0.
    Numeric(f32),
    Category,
    /// With whether each axis has levels, which are sorted by their scores.
    Pair([bool; 2]),
}

/// What is particular to one term's steps.
#[derive(Clone, Copy)]
pub(super) struct StepRule {
    learners: &'static [Learner],
    /// The table that stumps cut. Any cell after it holds missing values.
    shape: [usize; 2],
    /// Whether the table's rows, and its columns, are levels sorted by their scores.
    sorted: [bool; 2],
    /// 1 if the scores must rise, −1 if they must fall, and otherwise 0.
    monotone: f32,
    /// The share of a step that the held-out rows must confirm.
    min_confirmed: f32,
    /// The standard errors taken off the held-out slope of stumps, and of a step for each cell.
    stump_margin: f32,
    cell_margin: f32,
    /// The variance of a gradient for each unit of Hessian. It is also the ridge penalty.
    dispersion: f32,
    /// The most that the constant, and the learner, each change a margin.
    max_step: f32,
}

impl StepRule {
    pub fn new(kind: TermKind, grid: Grid<'_>, dispersion: f32, max_step: f32) -> Self {
        let rule = Self {
            learners: &CATEGORY_LEARNERS,
            shape: grid.shape,
            sorted: [false; 2],
            monotone: 0.0,
            min_confirmed: MIN_CONFIRMED,
            stump_margin: 0.0,
            cell_margin: 0.0,
            dispersion,
            max_step: max_step / 2.0,
        };
        match kind {
            TermKind::Category => rule,
            TermKind::Numeric(monotone) => Self {
                learners: &NUMERIC_LEARNERS,
                shape: [1, grid.len() - 1],
                monotone,
                min_confirmed: 0.0,
                ..rule
            },
            TermKind::Pair(sorted) => {
                Self { learners: &PAIR_LEARNERS, sorted, cell_margin: 0.5, ..rule }
            }
        }
    }

    /// The rule by which one of many pairs is ranked. The more there are, the more it must show.
    pub fn for_ranking(self, candidates: usize) -> Self {
        let stump_margin = 0.45 * (candidates as f32 / 20.0).ln().max(0.0);
        Self { learners: &PAIR_LEARNERS[..2], stump_margin, ..self }
    }
}

/// Finds steps, and holds their buffers.
#[derive(Default)]
pub(super) struct StepFinder {
    stumps: Stumps,
    candidate: Vec<Bags>,
    best: Vec<Bags>,
}

impl StepFinder {
    /// Returns by how much a full step would lower the held-out loss, and `rate` times that step.
    pub fn find(
        &mut self,
        simd: Level,
        cells: &mut [Cell],
        rule: &StepRule,
        scores: &[Bags],
        rate: f32,
    ) -> (f32, &[Bags]) {
        let gain = dispatch!(simd, _ => {
            let constant = centre(cells, 1, rule);
            remove_effects_of_levels(cells, rule);
            let (gain, length) = self.choose(cells, rule, scores);
            // Shortening the whole step, rather than clipping it, keeps a monotone shape so.
            let limit = Bags::splat(rule.max_step) / longest(&self.best);
            let length = Bags::splat(rate * length).min(limit);
            for direction in &mut self.best {
                *direction = constant + *direction * length;
            }
            gain
        });
        (gain, &self.best)
    }

    /// Leaves the best direction in `self.best`, and returns its gain and the length to go.
    #[inline(always)]
    fn choose(&mut self, cells: &[Cell], rule: &StepRule, scores: &[Bags]) -> (f32, f32) {
        let (mut best, mut are_fitted) = ((0.0, 0.0), false);
        self.best.clear();
        self.best.resize(cells.len(), Bags::ZERO);
        self.candidate.resize(cells.len(), Bags::ZERO);
        for &learner in rule.learners {
            let (first, penalty, margin) = match learner {
                Learner::Cells(penalty) => (0, penalty, rule.cell_margin),
                Learner::Stumps(squarings) => {
                    if !std::mem::replace(&mut are_fitted, true) {
                        self.stumps.fit(cells, rule.shape, rule.dispersion);
                    }
                    self.stumps.mean(squarings, &mut self.candidate);
                    (rule.shape[0] * rule.shape[1], MISSING_PENALTY, rule.stump_margin)
                }
            };
            for (direction, cell) in self.candidate[first..].iter_mut().zip(&cells[first..]) {
                *direction = cell.train.newton_step(penalty * rule.dispersion);
            }
            fit_length(cells, rule.dispersion, &mut self.candidate);
            if rule.monotone != 0.0 {
                keep_monotone(cells, rule, scores, &mut self.candidate);
            }
            let (mut slope, mut curvature) = (Bags::ZERO, Bags::ZERO);
            for (Cell { held_out, .. }, &direction) in cells.iter().zip(&self.candidate) {
                slope += held_out.gradient * direction;
                curvature += held_out.hessian * direction * direction;
            }
            let curvature = curvature.sum();
            let slope = slope.sum() - margin * (rule.dispersion * curvature).sqrt();
            let confirmed = (slope / (curvature + 1e-30)).min(1.0);
            let length = (confirmed - rule.min_confirmed) / (1.0 - rule.min_confirmed);
            let gain = length * length * curvature / 2.0;
            if length > 0.0 && gain > best.0 {
                let size = longest(&self.candidate).sum() / BAGS as f32;
                if (curvature / size).max(slope) / size >= MIN_EVENTS * rule.dispersion {
                    best = (gain, length);
                    std::mem::swap(&mut self.best, &mut self.candidate);
                }
            }
        }
        best
    }
}

/// The largest change that a direction makes to a cell, in each bag.
#[inline(always)]
fn longest(direction: &[Bags]) -> Bags {
    let mut longest = Bags::splat(1e-30);
    for &value in direction {
        longest = longest.max(value.max(Bags::ZERO - value));
    }
    longest
}

/// Takes each level's own effect out of a pair's gradients. The order of the levels has seen the
/// held-out rows, which would therefore confirm a trend along it, even in noise.
#[inline(always)]
fn remove_effects_of_levels(cells: &mut [Cell], rule: &StepRule) {
    let width = rule.shape[1];
    if rule.sorted[0] {
        for row in cells.chunks_mut(width) {
            centre(row, 1, rule);
        }
    }
    for column in (0..width).filter(|_| rule.sorted[1]) {
        centre(&mut cells[column..], width, rule);
    }
}

/// Returns the best constant step for every `stride`th cell, and updates their gradients to what
/// they would be after it.
#[inline(always)]
fn centre(cells: &mut [Cell], stride: usize, rule: &StepRule) -> Bags {
    let mut total = Derivatives::default();
    for cell in cells.iter().step_by(stride) {
        total = total + cell.train;
    }
    let constant = total.newton_step(rule.dispersion).clamp(-rule.max_step, rule.max_step);
    for Cell { train, held_out } in cells.iter_mut().step_by(stride) {
        train.gradient = train.gradient - train.hessian * constant;
        held_out.gradient = held_out.gradient - held_out.hessian * constant;
    }
    constant
}

/// Centres a direction, and scales it to where each bag's training loss is least.
#[inline(always)]
fn fit_length(cells: &[Cell], penalty: f32, direction: &mut [Bags]) {
    let [mut weight, mut sum, mut squares, mut slope, mut gradient] = [Bags::ZERO; 5];
    for (Cell { train, .. }, &value) in cells.iter().zip(&*direction) {
        weight += train.hessian;
        sum += train.hessian * value;
        squares += train.hessian * value * value;
        slope += train.gradient * value;
        gradient += train.gradient;
    }
    let mean = sum / (weight + penalty);
    let curvature = (squares - sum * mean).max(Bags::splat(1e-30));
    let length = ((slope - gradient * mean) / curvature).clamp(0.0, MAX_STRETCH);
    for value in direction {
        *value = (*value - mean) * length;
    }
}

/// Changes a direction so that it ends at the nearest monotone shape, by pooling adjacent violators.
fn keep_monotone(cells: &[Cell], rule: &StepRule, scores: &[Bags], direction: &mut [Bags]) {
    // The weight, the mean and the end of each pool.
    let mut pools: Vec<(f32, f32, usize)> = Vec::new();
    for bag in 0..BAGS {
        let now = |bin: usize| scores[bin].0[bag];
        for (bin, cell) in cells[..rule.shape[1]].iter().enumerate() {
            let mut weight = cell.train.hessian.0[bag] + 1e-6 * rule.dispersion;
            let mut mean = now(bin) + direction[bin].0[bag];
            while let Some((other_weight, other, _)) =
                pools.pop_if(|pool| rule.monotone * (pool.1 - mean) > 0.0)
            {
                weight += other_weight;
                mean += (other - mean) * other_weight / weight;
            }
            pools.push((weight, mean, bin + 1));
        }
        let mut start = 0;
        for (_, mean, end) in pools.drain(..) {
            (start..end).for_each(|bin| direction[bin].0[bag] = mean - now(bin));
            start = end;
        }
    }
}
