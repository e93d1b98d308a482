//! Rounds of draws, spread over the [levels](super::level) so that the tolerance costs least.
//!
//! The estimate is that of a *base* level plus the differences of all later ones. A confident
//! classifier makes small samples so noisy that a later base is cheaper, so the base is chosen by
//! the variances seen. Levels are added only while the last one still changes the values.

use rayon::prelude::*;

use super::games::{CHUNK_CELLS, Games};
use super::level::{GROWTH, Level};
use super::moments::{Constrained, Moments, RowSpread};
use super::strata::SortedRows;
use super::{SageOptions, SageValues, exact};
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::runtime::masked::Coalitions;
use crate::runtime::rng::stream;
use crate::{Result, require};

/// By default, the standard errors' norm is this fraction of the values', or of the row errors'.
/// The second adds 0.5% to the whole error, and spares a weak model a precision that means nothing.
const TOLERANCE: f64 = 0.01;
const ROW_TOLERANCE: f64 = 0.1;
/// Exact values are worth this many times the model rows that sampling would still take.
const EXACT_COST_FACTOR: f64 = 2.0;
/// The default limit on pairs of a row and a reference, for a native model and for a costly one.
const MAX_PAIRS: [usize; 2] = [1 << 21, 1 << 19];
/// The pairs that those two tolerances usually take, for other losses and for a quadratic one.
const TYPICAL_PAIRS: [f64; 2] = [500_000.0, 200_000.0];
const TYPICAL_PAIRS_PER_ROW: [f64; 2] = [300.0, 64.0];
/// The levels that are always sampled, if the background has that many.
const FIRST_LEVELS: usize = 4;
/// The pairs in a level's first round.
const FIRST_PAIRS: usize = 2048;
/// The fewest strata in a round of a level, and in all rounds of the base level.
const MIN_STRATA: usize = 8;
const MIN_BASE_STRATA: usize = 128;
/// The most strata in a round of a level, and in a batch.
const MAX_STRATA: usize = 1 << 20;
const BATCH_STRATA: usize = 2048;
/// The strata from which a level tells how much the rows differ.
const SPREAD_STRATA: usize = 64;
/// A round has at most this many times the pairs of all before it.
const MAX_GROWTH: f64 = 12.0;
/// Rounds aim at this share of the allowed variance, so that one more is seldom needed.
const AIM: f64 = 0.85;
/// The bias of the last level as a multiple of its difference, if it falls with 1 / size.
const REMAINING_BIAS: f64 = 1.0 / (GROWTH - 1) as f64;

/// The sums over all draws of one level. Each round is weighted by its number of strata.
struct LevelSums {
    level: Level,
    /// The pairs in a stratum.
    cost: usize,
    strata: usize,
    values: Moments,
    difference: Moments,
    spread: RowSpread,
}

/// The estimate from one base level.
struct Estimate {
    values: Vec<f64>,
    variances: Vec<f64>,
    row_errors: Vec<f64>,
    /// The sum of variances that the tolerance allows.
    allowed: f64,
    /// Whether a further level would change the values by a notable part of that.
    is_biased: bool,
    /// The further strata of each level that would meet the tolerance.
    needed: Vec<f64>,
}

struct Sampler<'a> {
    games: &'a Games<'a>,
    rows: SortedRows,
    options: SageOptions,
    /// The known sum of the values.
    total: f64,
    levels: Vec<LevelSums>,
}

/// The sampled values of the used players, of which there are at least two.
///
/// Unless sampling was asked for, they are enumerated after all if that proves to be cheaper.
pub fn estimate(
    games: &Games,
    model: &dyn Model,
    options: SageOptions,
    job: &Job,
) -> Result<SageValues> {
    let [baseline_loss, loss] = games.mean_losses();
    let all = std::iter::successors(Some(Level::first(games)), |level| level.next(games));
    let levels = all.take(FIRST_LEVELS).map(|level| LevelSums::new(level, games)).collect();
    let rows = SortedRows::new(games);
    let mut sampler = Sampler { games, rows, options, total: baseline_loss - loss, levels };
    let budget = sampler.budget(model.is_costly())?;
    let (mut base, mut progress_left) = (0, 1.0);
    let mut round = sampler.first_round(budget);
    let first_pairs = sampler.pairs(|i, _| round[i] as f64);
    let mut share = (first_pairs / sampler.typical_pairs().min(budget)).min(0.9);
    let (estimate, converged) = loop {
        sampler.sample(&round, model, share * progress_left, job)?;
        progress_left *= 1.0 - share;
        let (current, spent) =
            (sampler.estimate(base), sampler.pairs(|_, sums| sums.strata as f64));
        let has_enough = sampler.levels[base].strata >= MIN_BASE_STRATA;
        let is_close = current.variances.iter().sum::<f64>() <= current.allowed;
        if has_enough && is_close {
            break (current, true);
        }
        let cheapest;
        (base, cheapest) = sampler.cheapest_base();
        let needed = sampler.pairs(|i, _| cheapest.needed[i]);
        if sampler.can_enumerate_within((EXACT_COST_FACTOR * needed).min(budget - spent)) {
            return exact::enumerate(games, model, progress_left, job);
        }
        round = sampler.next_round(&cheapest, spent, budget - spent);
        if round.iter().all(|&strata| strata == 0) {
            break (cheapest, false);
        }
        share = 0.9 * (sampler.pairs(|i, _| round[i] as f64) / needed.min(budget - spent)).min(1.0);
    };
    job.advance(progress_left)?;
    Ok(SageValues {
        standard_errors: estimate.variances.iter().map(|variance| variance.sqrt()).collect(),
        row_errors: estimate.row_errors,
        values: estimate.values,
        baseline_loss,
        is_exact: false,
        converged,
    })
}

impl LevelSums {
    fn new(level: Level, games: &Games) -> Self {
        let (players, cost) = (games.used.len(), 2 * level.pairs(games));
        let (values, difference) = (Moments::new(players), Moments::new(players));
        Self { level, cost, strata: 0, values, difference, spread: RowSpread::new(players) }
    }
}

impl Sampler<'_> {
    /// The limit on pairs.
    fn budget(&self, is_costly: bool) -> Result<f64> {
        let Some(budget) = self.options.budget else {
            return Ok(MAX_PAIRS[usize::from(is_costly)] as f64);
        };
        let minimum = self.rows_per_pair() * self.pairs(|_, _| MIN_STRATA as f64);
        require!(budget as f64 >= minimum, "budget must be at least {minimum} model rows here.");
        Ok(budget as f64 / self.rows_per_pair())
    }

    /// About how many pairs the whole estimate takes. The first round's progress rests on it.
    fn typical_pairs(&self) -> f64 {
        let kind = usize::from(self.games.data.metric.is_quadratic());
        let rows = self.games.data.rows.len() as f64;
        let sampled = match self.options.tolerance {
            Some(tolerance) => TYPICAL_PAIRS[kind] * (TOLERANCE / tolerance).powi(2),
            None => TYPICAL_PAIRS[kind].min(TYPICAL_PAIRS_PER_ROW[kind] * rows),
        };
        match self.can_enumerate_within(sampled) {
            true => exact::model_rows(self.games) / self.rows_per_pair(),
            false => sampled,
        }
    }

    /// The most model rows that a sampled pair takes.
    fn rows_per_pair(&self) -> f64 {
        2.0 * self.games.used.len() as f64
    }

    /// Whether enumeration is allowed, and costs no more than sampling this many pairs.
    fn can_enumerate_within(&self, pairs: f64) -> bool {
        self.options.exact.is_none()
            && self.games.used.len() <= exact::MAX_PLAYERS
            && exact::model_rows(self.games) <= pairs * self.rows_per_pair()
    }

    /// The pairs in some number of strata of each level.
    fn pairs(&self, strata: impl Fn(usize, &LevelSums) -> f64) -> f64 {
        self.levels.iter().enumerate().map(|(i, sums)| strata(i, sums) * sums.cost as f64).sum()
    }

    /// The strata of each level in the first round.
    fn first_round(&self, budget: f64) -> Vec<usize> {
        let further = |sums: &LevelSums| {
            ((FIRST_PAIRS / sums.cost).clamp(MIN_STRATA, MIN_BASE_STRATA) - MIN_STRATA) as f64
        };
        let room = budget - self.pairs(|_, _| MIN_STRATA as f64);
        let scale = (room / self.pairs(|_, sums| further(sums))).min(1.0);
        self.levels.iter().map(|sums| MIN_STRATA + (scale * further(sums)) as usize).collect()
    }

    /// The strata of each level in a later round, with at most `room` pairs. It may add a level.
    fn next_round(&mut self, estimate: &Estimate, spent: f64, room: f64) -> Vec<usize> {
        let last = self.levels[self.levels.len() - 1].level;
        if let Some(level) = last.next(self.games).filter(|_| estimate.is_biased) {
            let sums = LevelSums::new(level, self.games);
            if (MIN_STRATA * sums.cost) as f64 <= room {
                let mut round = vec![0; self.levels.len()];
                round.push(MIN_STRATA);
                self.levels.push(sums);
                return round;
            }
        }
        // Small rounds would be many, and each another chance to stop on a variance that is too low.
        let is_small = self.pairs(|i, _| estimate.needed[i]) < spent / 8.0;
        let wanted = |i: usize, sums: &LevelSums| {
            let strata = estimate.needed[i] + if is_small { sums.strata as f64 / 8.0 } else { 0.0 };
            if strata > 0.0 { strata.max(MIN_STRATA as f64) } else { 0.0 }
        };
        let scale = (room.min(MAX_GROWTH * spent) / self.pairs(wanted)).min(1.0);
        let strata = |(i, sums)| ((scale * wanted(i, sums)) as usize).min(MAX_STRATA);
        self.levels.iter().enumerate().map(strata).collect()
    }

    /// Draws a round with these numbers of strata, and reports `units` of progress.
    fn sample(&mut self, round: &[usize], model: &dyn Model, units: f64, job: &Job) -> Result<()> {
        let (games, rows, seed) = (self.games, &self.rows, self.options.seed);
        let units_per_pair = units / self.pairs(|i, _| round[i] as f64);
        let pair_cells = 2 * games.used.len() * games.outputs();
        for (sums, &count) in self.levels.iter_mut().zip(round).filter(|(_, count)| **count > 0) {
            let (level, cost) = (sums.level, sums.cost);
            let size = (CHUNK_CELLS / (cost * pair_cells)).clamp(1, BATCH_STRATA);
            for strata in rows.strata(count).chunks(size) {
                let first = 2 * sums.strata;
                let draw = |i: usize| {
                    let rng = &mut stream(seed, &[cost as u64, (first + i) as u64]);
                    level.draw(games, rows.draw(&strata[i / 2], rng), rng)
                };
                let draws: Vec<_> =
                    job.parallel(|| (0..2 * strata.len()).into_par_iter().map(draw).collect());
                let (mut pairs, mut firsts) = (Vec::new(), Vec::new());
                for draw in &draws {
                    firsts.push(pairs.len());
                    pairs.extend(&draw.pairs);
                }
                let units = units_per_pair * (cost * strata.len()) as f64;
                let outputs = games.predict(model, &pairs, Coalitions::Prefixes, units, job)?;
                let solve = |(draw, first)| level.solve(games, draw, &outputs, first);
                let found: Vec<_> =
                    job.parallel(|| draws.par_iter().zip(firsts).map(solve).collect());
                for (i, [a, b]) in found.as_chunks::<2>().0.iter().enumerate() {
                    let weight = strata[i].weight * count as f64;
                    sums.values.add_stratum([&a.values, &b.values], weight);
                    sums.difference.add_stratum([&a.difference, &b.difference], weight);
                    for (draw, found) in draws[2 * i..].iter().zip([a, b]) {
                        sums.spread.add(&found.values, weight / 2.0 * games.data.weights[draw.row]);
                    }
                }
                sums.strata += strata.len();
            }
        }
        Ok(())
    }

    /// Whether the last level has a bias, which is then extrapolated from its difference.
    fn is_truncated(&self) -> bool {
        matches!(self.levels[self.levels.len() - 1].level, Level::Sample(_))
    }

    /// The base level from which the tolerance takes the fewest further pairs.
    fn cheapest_base(&self) -> (usize, Estimate) {
        let bases = 0..self.levels.len() - usize::from(self.is_truncated());
        let cost = |estimate: &Estimate| self.pairs(|i, _| estimate.needed[i]);
        let estimates = bases.map(|base| (base, self.estimate(base)));
        estimates.min_by(|a, b| cost(&a.1).total_cmp(&cost(&b.1))).expect("there is a level")
    }

    /// The standard errors of `values` that come from the choice of rows.
    fn row_errors(&self, values: &[f64]) -> Vec<f64> {
        // Larger samples of references add less of their own noise to the rows' spread.
        let largest = self.levels.iter().rfind(|sums| sums.strata >= SPREAD_STRATA);
        let sums = largest.unwrap_or(&self.levels[0]);
        sums.spread.errors(values, sums.strata as f64)
    }

    fn estimate(&self, base: usize) -> Estimate {
        let (players, last) = (self.games.used.len(), self.levels.len() - 1);
        let term = |i: usize| {
            let sums = &self.levels[i];
            let scale = if i == last && self.is_truncated() { 1.0 + REMAINING_BIAS } else { 1.0 };
            (if i == base { &sums.values } else { &sums.difference }, scale / sums.strata as f64)
        };
        let mut sum = Moments::new(players);
        (base..=last).map(term).for_each(|(moments, scale)| sum.add(moments, scale));
        let Constrained { values, mut variances, shares, unexplained } =
            sum.constrained(self.total);
        let sampled: f64 = variances.iter().sum();
        let squared_norm: f64 = values.iter().map(|value| value * value).sum();
        let row_errors = self.row_errors(&values);
        let of_rows: f64 = row_errors.iter().map(|error| error * error).sum();
        let allowed = match self.options.tolerance {
            Some(tolerance) => tolerance.powi(2) * squared_norm,
            None => (TOLERANCE.powi(2) * squared_norm).max(ROW_TOLERANCE.powi(2) * of_rows),
        };

        // The extrapolation of the bias is trusted no further than its own size.
        let mut bias = unexplained;
        if self.is_truncated() {
            let LevelSums { difference, strata, .. } = &self.levels[last];
            let scale = (REMAINING_BIAS / *strata as f64).powi(2);
            for (variance, (value, noise)) in variances.iter_mut().zip(difference.estimates()) {
                *variance += scale * value * value;
                bias += scale * (value * value - 2.0 * noise);
            }
        }
        // Draws that agree do not prove that all would, so an error allows for one that does not.
        let floor =
            squared_norm / (players as f64 * (2.0 * self.levels[base].strata as f64).powi(2));
        variances
            .iter_mut()
            .for_each(|variance| *variance = variance.max(floor) + unexplained / 4.0);

        // The cost is least when a level's strata follow the root of its variance over its cost.
        let residual = |(moments, scale): (&Moments, f64)| {
            scale * scale * moments.residual_variances(&shares).sum::<f64>()
        };
        let inflation = sampled / residual((&sum, 1.0)).max(f64::MIN_POSITIVE);
        let deviation = |i: usize| match i < base {
            true => 0.0,
            false => (inflation * residual(term(i)) * self.levels[i].strata as f64).sqrt(),
        };
        let effort = self.pairs(|i, sums| deviation(i) / (sums.cost as f64).sqrt());
        let aim = (AIM * allowed).max(sampled / 1e12).max(f64::MIN_POSITIVE);
        let needed = |(i, sums): (usize, &LevelSums)| {
            let strata = deviation(i) / (sums.cost as f64).sqrt() * effort / aim;
            let minimum = if i == base { MIN_BASE_STRATA } else { 0 };
            (strata.max(minimum as f64) - sums.strata as f64).max(0.0)
        };
        let needed = self.levels.iter().enumerate().map(needed).collect();
        Estimate { values, variances, row_errors, allowed, is_biased: bias > allowed / 8.0, needed }
    }
}
