//! Sampled SHAP values with standard errors.
//!
//! A row is sampled in rounds. The first is just large enough to estimate the variance,
//! which determines the size of the next. A budget too small for that is spent at once,
//! and does not converge. Rounds are weighted by their model rows. Every choice depends on the row
//! alone.
//!
//! The references of a large background are sampled, and corrected by their [bins](super::bins),
//! until a round would cost about as much as covering them all.

use std::borrow::Cow;
use std::cell::RefCell;

use super::bins::{BINS, BinSums};
use super::black_box::BlackBoxExplainer;
use super::budget::{DesignCache, Planner};
use super::sampler::{Games, Sample, WeightedSums, add_scaled};
use super::strata::Stratum;
use super::{Explanation, Order};
use crate::data::matrix::Rows;
use crate::models::model::Model;
use crate::runtime::batching::predict;
use crate::runtime::job::Job;
use crate::{Result, require, runtime::rng};

/// The default limit on model rows for one explained row.
const DEFAULT_BUDGET: f64 = 500_000.0;
/// That limit grows up to this one, to leave room for a round that covers a large background.
const MAX_DEFAULT_BUDGET: f64 = 5_000_000.0;
/// It grows by this much for each reference, as the variance between references is sampled too.
const BUDGET_PER_REFERENCE: f64 = 1000.0;
/// The fewest sampled references from which the effects of their bins are estimated.
const MIN_BINNED_DRAWS: usize = 16 * BINS;
/// The norm of the standard errors that counts as converged, relative to the values' norm.
pub(super) const DEFAULT_TOLERANCE: f64 = 0.01;

/// Sampling to the default tolerance takes about this many model rows, so it saves little below.
const CHEAP_ROWS: f64 = 65_536.0;
/// The first round has at least this many pairs of draws, so that its errors can be trusted.
const FIRST_STRATA: f64 = 16.0;
/// The first round has at least this many model rows: fewer save little and are used less well.
const FIRST_ROWS: f64 = 10_000.0;
/// The first round covers the references if that takes up to this many times its usual model rows.
const COVERING_FACTOR: f64 = 2.5;
/// Draws that all agree must be this many times the sufficient ones, as a rare rule looks the same.
const AGREEING_FACTOR: f64 = 2.0;
/// The fraction of a row's progress that the first round counts for, if more may follow.
const FIRST_PROGRESS: f64 = 0.125;
/// Limits the rows that are planned at a time, each of which holds a count for every reference.
const BLOCK_CELLS: usize = 1 << 20;

/// How much to sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    /// The limit on model rows for one explained row. Without a tolerance, all are used.
    pub budget: Option<u64>,
    /// Sampling stops once the standard errors' norm is this fraction of the values' norm.
    pub tolerance: Option<f64>,
    /// Whether a row is enumerated straight away where that is about as cheap.
    pub prefer_exact: bool,
    /// The seed of the random streams.
    pub seed: u64,
}

/// Values that were sampled wherever enumeration cost too much.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// The values.
    pub explanation: Explanation,
    /// The standard error of each value: zero if it is exact, and NaN if unknown.
    pub standard_errors: Vec<f64>,
    /// Whether each row is within the tolerance, with enough draws for each background row.
    pub converged: Vec<bool>,
    /// Whether every row was enumerated.
    pub exact: bool,
}

/// One row's rounds so far.
struct RunningEstimate<'a> {
    planner: Planner<'a>,
    key: u64,
    /// What each output's values must add up to.
    totals: Vec<f64>,
    /// The model rows of the coming round; None when the row is done.
    next: Option<f64>,
    /// The limit on model rows over all rounds, and the number given to rounds so far.
    budget: f64,
    spent: f64,
    sums: RoundSums,
    /// The total weight of the rounds in `sums`.
    weight: f64,
    exact: bool,
    /// Whether there have been enough draws to estimate the variance.
    has_enough_draws: bool,
    /// Whether references are sampled, so that the values need not add up.
    samples_references: bool,
}

/// Sums over the rounds of one kind: with sampled references, with all, or enumerated.
struct RoundSums {
    strata: WeightedSums,
    /// Set if enough references are sampled.
    binned: Option<BinSums>,
}

impl RoundSums {
    fn new(explainer: &BlackBoxExplainer) -> Self {
        let strata = WeightedSums::new(explainer.players.count(), explainer.base_values.len());
        Self { strata, binned: None }
    }

    /// Adds the mean of a stratum in a round that has this weight.
    fn add(&mut self, games: &Games, round_weight: f64, stratum: &Stratum, mean: &Sample) {
        let (sums, weight) = (&mut self.strata, round_weight * stratum.weight);
        if !mean.variances.is_empty() {
            sums.floor.add_players(stratum.draws[0].players.iter().copied());
            sums.floor.add_game(&mean.values, weight / stratum.samples() as f64);
        }
        if stratum.is_single_permutation() {
            // The references with two draws represent this one, but may lack its interactions.
            sums.floor.add_bounds(mean.variances.iter().map(|variance| weight * weight * variance));
            add_scaled(&mut sums.values, &mean.values, weight);
        } else {
            sums.add(mean, weight, weight * weight);
        }
        if let Some(binned) = &mut self.binned {
            for (draw, values) in stratum.draws.iter().zip(&mean.draws) {
                binned.add_game(games.explainer.bins(), (draw.reference, 1.0), values);
            }
        }
    }
}

impl<'a> RunningEstimate<'a> {
    fn new(planner: Planner<'a>, key: u64, prediction: &[f64], sampling: Sampling) -> Result<Self> {
        let (exact, covering, stratum) =
            (planner.exact_rows(), planner.covering_rows(), planner.stratum_rows());
        let (explainer, trusted) = (planner.explainer(), planner.trusted_rows());
        let for_references = BUDGET_PER_REFERENCE * explainer.weights.len() as f64;
        let default = for_references.max(2.5 * covering).clamp(DEFAULT_BUDGET, MAX_DEFAULT_BUDGET);
        // The row's prediction counts as one of its model rows.
        let default = default.max(FIRST_STRATA * stratum + 1.0);
        let budget = sampling.budget.map_or(default, |budget| budget as f64) - 1.0;
        let min_rows = stratum.min(covering) + 1.0;
        require!(
            budget + 1.0 >= min_rows,
            "A budget of {} model rows is too small: a row needs at least {min_rows}.",
            budget + 1.0
        );
        let first = if sampling.budget.is_some() && sampling.tolerance.is_none() {
            budget
        } else {
            // Covering the references removes the variance between them, which is most of it.
            let covers = covering <= budget.min(COVERING_FACTOR * trusted);
            let first = if covers { trusted.max(covering) } else { trusted };
            let first = first.max(FIRST_STRATA * stratum).max(FIRST_ROWS);
            let cheap = sampling.prefer_exact && exact <= CHEAP_ROWS.max(2.0 * first).min(budget);
            if cheap { exact } else { first.min(budget) }
        };
        let (mut sums, samples_references) =
            (RoundSums::new(explainer), first < covering.min(exact));
        if samples_references {
            sums.strata.floor.add_players(planner.players());
            let is_binned = 2 * (first / stratum) as usize >= MIN_BINNED_DRAWS;
            sums.binned =
                is_binned.then(|| BinSums::new(explainer.players.count(), prediction.len()));
        }
        Ok(Self {
            has_enough_draws: first >= trusted.min(exact),
            samples_references,
            planner,
            key,
            totals: explainer.totals(prediction),
            next: Some(first),
            budget,
            spent: 0.0,
            sums,
            weight: 0.0,
            exact: false,
        })
    }

    /// Starts a round of `rows` model rows, and returns its weight. One of a better kind replaces
    /// those before it.
    fn start_round(&mut self, rows: f64) -> f64 {
        self.spent += rows;
        self.exact = rows >= self.planner.exact_rows();
        if self.exact || (self.samples_references && rows >= self.planner.covering_rows()) {
            (self.sums, self.weight) = (RoundSums::new(self.planner.explainer()), 0.0);
            self.samples_references = false;
        }
        let weight = if self.exact { 1.0 } else { rows };
        self.weight += weight;
        weight
    }

    /// The sums so far. Those of sampled references are corrected, and made to add up.
    fn corrected_sums(&self) -> Cow<'_, WeightedSums> {
        if !self.samples_references {
            return Cow::Borrowed(&self.sums.strata);
        }
        let (mut sums, weight) = (self.sums.strata.clone(), self.weight);
        let sum = |cells: &[f64]| cells.iter().sum::<f64>();
        if let Some(binned) = &self.sums.binned {
            // These variances take no credit for the strata, so those of the strata may be lower.
            let (values, variances) = binned.estimate(self.planner.explainer().bins());
            if sum(&variances) * weight * weight < sum(&sums.variances) {
                sums.values = values.iter().map(|value| value * weight).collect();
                sums.variances = variances.iter().map(|v| v * weight * weight).collect();
            }
        }
        let totals: Vec<_> = self.totals.iter().map(|total| total * weight).collect();
        let gaps = close_gap(&mut sums.values, &sums.variances, &totals);
        if self.sums.binned.is_none() || !is_expected_gap(&gaps, sum(&sums.variances)) {
            sums.floor.add_gaps(&gaps);
        }
        Cow::Owned(sums)
    }

    /// The fewest model rows that are worth a round.
    fn min_round(&self) -> f64 {
        let planner = &self.planner;
        let rows = match self.samples_references {
            true => planner.trusted_rows() / 4.0,
            false => planner.covering_rows(),
        };
        rows.max(FIRST_STRATA * planner.stratum_rows())
    }

    /// Sizes the next round. Observed variances fall as one over the model rows, and their lower
    /// bounds as one over the square.
    fn next_round(&self, tolerance: f64) -> Option<f64> {
        let (left, min_rows) = (self.budget - self.spent, self.min_round());
        if self.exact || left < min_rows {
            return None;
        }
        let sums = self.corrected_sums();
        let ratio = |variances: &[f64]| variance_ratio(&sums.values, variances, tolerance);
        let reported = sums.reported_variances(self.has_enough_draws);
        let growth = ratio(&sums.variances).max(ratio(&reported).sqrt());
        let mut total = if growth > 1.0 { 1.05 * growth * self.weight } else { 0.0 };
        if sums.floor.lacks_variance(&sums.variances) {
            total = total.max(AGREEING_FACTOR * self.planner.trusted_rows());
        }
        let wanted = (total - self.weight).clamp(min_rows, left);
        let is_near = |rows: f64| rows <= left.min(1.5 * wanted);
        let (exact, covering) = (self.planner.exact_rows(), self.planner.covering_rows());
        let sampled = if self.samples_references && is_near(covering) { covering } else { wanted };
        let rows = if is_near(exact) { exact } else { sampled };
        (total > self.weight).then_some(rows)
    }

    /// Appends the row's results.
    fn finish(&self, tolerance: f64, estimate: &mut Estimate) {
        let (sums, weight) = (self.corrected_sums(), self.weight);
        let variances = sums.reported_variances(self.has_enough_draws);
        let is_precise = variance_ratio(&sums.values, &variances, tolerance) <= 1.0;
        estimate.converged.push(self.has_enough_draws && is_precise);
        estimate.explanation.values.extend(sums.values.iter().map(|value| value / weight));
        estimate.standard_errors.extend(variances.iter().map(|v| v.sqrt() / weight));
        estimate.exact &= self.exact;
    }
}

/// The ratio of the variances' sum to what the tolerance allows; infinite if unknown.
fn variance_ratio(values: &[f64], variances: &[f64], tolerance: f64) -> f64 {
    let noise: f64 = variances.iter().sum();
    let signal: f64 = values.iter().map(|value| value * value).sum();
    match noise {
        0.0 => 0.0,
        _ if noise.is_nan() => f64::INFINITY,
        _ => noise / (tolerance * tolerance * signal),
    }
}

/// Whether the gaps to the known sums are within four standard errors, given their total variance.
/// A wider gap comes from something that was not drawn.
pub(super) fn is_expected_gap(gaps: &[f64], variance: f64) -> bool {
    gaps.iter().map(|gap| gap * gap).sum::<f64>() <= 16.0 * variance
}

/// Makes values from sampled references add up, by moving the least certain ones most. Returns each
/// output's gap.
fn close_gap(values: &mut [f64], variances: &[f64], totals: &[f64]) -> Vec<f64> {
    let outputs = totals.len();
    let by_player = |cells: &[f64]| -> Vec<f64> {
        cells.chunks(outputs).map(|cells| cells.iter().map(|cell| cell.abs()).sum()).collect()
    };
    let candidates = [by_player(variances), by_player(values), vec![1.0; values.len() / outputs]];
    let weights = candidates.iter().find(|weights| weights.iter().any(|&weight| weight > 0.0));
    let weights = weights.expect("equal weights are positive");
    let sum: f64 = weights.iter().sum();
    let close = |(output, total): (usize, &f64)| {
        let gap = total - values.iter().skip(output).step_by(outputs).sum::<f64>();
        let cells = values.iter_mut().skip(output).step_by(outputs);
        cells.zip(weights).for_each(|(value, weight)| *value += gap * weight / sum);
        gap
    };
    totals.iter().enumerate().map(close).collect()
}

impl BlackBoxExplainer {
    /// Estimates the SHAP values of the rows. `keys` select their random streams.
    pub fn estimate(
        &self,
        model: &dyn Model,
        rows: Rows<'_>,
        keys: &[u64],
        sampling: Sampling,
        job: &Job,
    ) -> Result<Estimate> {
        self.check_width(rows)?;
        require!(keys.len() == rows.len(), "Each row needs a key.");
        let cells = self.players.count() * model.outputs();
        let predictions = predict(model, rows, job)?;
        let (order, simd) = (Order::Values, job.simd());
        let games = Games { explainer: self, rows, predictions: &predictions, order, simd };
        let mut estimate = Estimate {
            explanation: Explanation {
                values: Vec::with_capacity(rows.len() * cells),
                base_values: self.base_values.clone(),
                predictions: predictions.view().cells().to_vec(),
            },
            standard_errors: Vec::with_capacity(rows.len() * cells),
            converged: Vec::with_capacity(rows.len()),
            exact: true,
        };
        let designs = RefCell::default();
        let block = (BLOCK_CELLS / (self.weights.len() * rows.width().div_ceil(16) + cells)).max(1);
        for first in (0..rows.len()).step_by(block) {
            let indices = first..rows.len().min(first + block);
            let start = |row| {
                let planner = Planner::new(self, row, rows.row(row), predictions.row(row));
                RunningEstimate::new(planner, keys[row], predictions.row(row), sampling)
            };
            let mut states = indices.map(start).collect::<Result<Vec<_>>>()?;
            sample(&mut states, first, &games, model, sampling, &designs, job)?;
            let tolerance = sampling.tolerance.unwrap_or(DEFAULT_TOLERANCE);
            states.iter().for_each(|state| state.finish(tolerance, &mut estimate));
        }
        Ok(estimate)
    }
}

/// Runs rounds until all rows of a block, which starts at row `first`, are done.
fn sample(
    states: &mut [RunningEstimate],
    first: usize,
    games: &Games,
    model: &dyn Model,
    sampling: Sampling,
    designs: &RefCell<DesignCache>,
    job: &Job,
) -> Result<()> {
    let tolerance = sampling.tolerance.unwrap_or(DEFAULT_TOLERANCE);
    for round in 0.. {
        let (mut plans, mut sums, mut is_last) = (Vec::new(), Vec::new(), true);
        for state in states.iter_mut() {
            let weight = state.next.map_or(0.0, |rows| state.start_round(rows));
            is_last &= state.exact || state.spent >= state.budget;
            plans.extend(state.next.map(|rows| (&state.planner, rows, state.key)));
            sums.push((weight, &mut state.sums));
        }
        if plans.is_empty() {
            break;
        }
        let progress = match round {
            0 if is_last => 1.0,
            0 => FIRST_PROGRESS,
            1 => 1.0 - FIRST_PROGRESS,
            _ => 0.0,
        };
        let strata = plans.iter().flat_map(|&(planner, rows, key)| {
            planner.strata(rows, rng::stream(sampling.seed, &[key, round]), designs)
        });
        games.evaluate(model, strata, progress, job, |stratum, mean| {
            let (weight, sums) = &mut sums[stratum.row() - first];
            sums.add(games, *weight, stratum, mean);
        })?;
        for state in states.iter_mut().filter(|state| state.next.is_some()) {
            state.next = state.next_round(tolerance);
            if round == 0 && state.next.is_none() {
                job.advance(1.0 - progress)?;
            }
        }
    }
    Ok(())
}
