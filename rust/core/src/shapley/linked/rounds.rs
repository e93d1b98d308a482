//! How much one row is sampled, and its values and standard errors so far.
//!
//! The first round enumerates the small games and draws twice for each other one. Later rounds add
//! blocks of references until all are used, and then draws. The values of a row have a known sum,
//! so the estimates are corrected by their regression on the error of that sum.

use std::ops::Range;

use super::game::NARROW_PLAYERS;
use super::pairs::Effort;
use super::references::References;
use super::sampling::DRAW_COALITIONS;
use super::sums::{Deviations, Spread, Sums};
use crate::shapley::Sampling;
use crate::shapley::estimate::{DEFAULT_TOLERANCE, is_expected_gap};
use crate::shapley::sampler::add_scaled;
use crate::trees::derived::outcomes::{BLOCK_ROWS, Mask};
use crate::uncertainty::{VarianceFloor, error_inflation};

/// The default limit on the drawn coalitions of one row: about half a second.
const DEFAULT_BUDGET: u64 = 1 << 22;
/// Enumerating this many coalitions for one row takes about 2 ms, so sampling would gain little.
const CHEAP_COALITIONS: usize = 1 << 21;
/// The number of coalitions that are enumerated in the time of one draw.
const COALITIONS_PER_DRAW: usize = 1 << 12;
/// The fewest draws of all games together, so that their variance can be trusted.
const MIN_ROW_DRAWS: usize = 64;
/// While no draw has moved the output, sampling goes on up to this many for each game.
const MIN_AGREEING_DRAWS: usize = 8;

/// Work on some blocks, given by their positions in the order of use.
#[derive(Clone)]
pub struct Round {
    pub blocks: Range<usize>,
    pub effort: Effort,
}

/// What all rows of a call share.
pub struct Plan<'a> {
    references: &'a References,
    /// The blocks, in the order of use.
    pub order: Vec<usize>,
    /// The players that the model uses.
    used: &'a [usize],
    optional_weight: f64,
    /// The most players whose table fits in memory.
    max_enumerated: usize,
    /// The limit on a row's draws over all games.
    max_draws: usize,
    tolerance: f64,
    uses_whole_budget: bool,
    pub first: Round,
}

impl<'a> Plan<'a> {
    /// Without `sampling`, every game is enumerated.
    pub fn new(
        references: &'a References,
        used: &'a [usize],
        max_enumerated: usize,
        sampling: Option<Sampling>,
    ) -> Self {
        let Sampling { budget, tolerance, seed, .. } = sampling.unwrap_or_default();
        let mut plan = Self {
            references,
            order: references.order(seed),
            used,
            optional_weight: references.optional_weight(),
            max_enumerated,
            max_draws: (budget.unwrap_or(DEFAULT_BUDGET) / DRAW_COALITIONS as u64) as usize,
            tolerance: tolerance.unwrap_or(DEFAULT_TOLERANCE),
            uses_whole_budget: budget.is_some() && tolerance.is_none(),
            first: Round {
                blocks: 0..references.blocks.len(),
                effort: Effort { max_enumerated, draws: 0 },
            },
        };
        if sampling.is_some() {
            let count = references.weights.len();
            let cheap = (CHEAP_COALITIONS / count).max(COALITIONS_PER_DRAW).ilog2() as usize;
            // A few wider games are worth it, if they make every result exact.
            let is_nearly_cheap = used.len() <= NARROW_PLAYERS.max(cheap + 2);
            let max_enumerated =
                max_enumerated.min(if is_nearly_cheap { used.len() } else { cheap });
            let effort = Effort { max_enumerated, draws: MIN_ROW_DRAWS.div_ceil(count).max(2) };
            plan.first = Round { blocks: 0..references.min_blocks(), effort };
        }
        plan
    }
}

/// Values with their variances, for each player and output.
pub struct RowResult {
    pub values: Vec<f64>,
    pub variances: Vec<f64>,
    pub is_exact: bool,
    pub has_converged: bool,
}

/// One row's rounds so far.
pub struct RowRounds {
    pub next: Option<Round>,
    /// The number of finished rounds.
    pub count: u64,
    /// For each block that was used, the references whose games were not enumerated.
    sampled: Vec<Mask>,
    sums: Sums,
    /// The number of games that were not enumerated, and of their coalitions.
    games: (usize, f64),
    /// The index and the values of each optional block that was used.
    optional: Vec<(usize, Vec<f64>)>,
    /// The draws of each sampled game, and the degrees of freedom of their variance.
    draws: usize,
    freedom: usize,
}

impl RowRounds {
    pub fn new(plan: &Plan<'_>, sums: Sums) -> Self {
        let (draws, next) = (plan.first.effort.draws, Some(plan.first.clone()));
        let (sampled, optional, freedom) = (Vec::new(), Vec::new(), draws.max(2) - 1);
        Self { next, count: 0, sampled, sums, games: (0, 0.0), optional, draws, freedom }
    }

    /// The references of a block that this round needs, given all that it has.
    pub fn references(&self, position: usize, all: Mask) -> Mask {
        let is_wanted = self.next.as_ref().is_some_and(|round| round.blocks.contains(&position));
        if is_wanted { self.sampled.get(position).copied().unwrap_or(all) } else { 0 }
    }

    /// Adds the games of a block.
    pub fn add(&mut self, plan: &Plan<'_>, position: usize, sums: &Sums) {
        if position == self.sampled.len() {
            self.sampled.push(sums.references);
            self.games = (self.games.0 + sums.games, self.games.1 + sums.coalitions);
            if position >= plan.references.required && self.draws > 0 {
                self.optional.push((plan.order[position], sums.values(self.draws)));
            }
        }
        self.sums.add(sums);
    }

    /// The players of the widest game that was not enumerated.
    pub fn widest(&self) -> usize {
        self.sums.widest
    }

    /// Ends a round, and plans the next. `totals` is what each output's values must add up to.
    pub fn finish_round(&mut self, plan: &Plan<'_>, totals: &[f64]) {
        self.count += 1;
        let result = self.result(plan, totals);
        self.next = None;
        if result.is_exact || (result.has_converged && !plan.uses_whole_budget) {
            return;
        }
        let growth = match variance_ratio(&result, plan.tolerance) {
            _ if plan.uses_whole_budget => f64::INFINITY,
            ratio if ratio.is_nan() => MIN_AGREEING_DRAWS as f64 / self.draws as f64,
            ratio => 1.05 * ratio,
        };
        if growth > 1.0 {
            let has_all = self.sampled.len() == plan.references.blocks.len();
            self.next = if has_all {
                self.more_draws(plan, growth)
            } else {
                self.more_blocks(plan, growth)
            };
        }
    }

    fn more_blocks(&self, plan: &Plan<'_>, growth: f64) -> Option<Round> {
        let References { blocks, required, .. } = plan.references;
        let (taken, optional) = (self.optional.len() as f64, (blocks.len() - required) as f64);
        // Without replacement, the variance is in proportion to 1 / taken − 1 / optional.
        let wanted = 1.0 / ((1.0 / taken - 1.0 / optional) / growth + 1.0 / optional);
        // Near the whole background, the rest is worth its exact result.
        let wanted = if 1.25 * wanted >= optional { optional } else { wanted.max(1.1 * taken) };
        let affordable = plan.max_draws / (self.draws * BLOCK_ROWS);
        let end = affordable.min(required + wanted.ceil() as usize);
        let effort = plan.first.effort;
        (end > self.sampled.len()).then_some(Round { blocks: self.sampled.len()..end, effort })
    }

    fn more_draws(&mut self, plan: &Plan<'_>, growth: f64) -> Option<Round> {
        let ((games, coalitions), blocks) = (self.games, 0..self.sampled.len());
        let wanted = ((growth * self.draws as f64).ceil() as usize).min(plan.max_draws / games);
        let draws = wanted.checked_sub(self.draws).filter(|&draws| draws > 0)?;
        let is_cheaper = coalitions <= 1.5 * (draws * games) as f64 * COALITIONS_PER_DRAW as f64;
        if is_cheaper && self.sums.widest <= plan.max_enumerated {
            self.sums.keep_enumerated();
            self.games.0 = 0;
            return Some(Round {
                blocks,
                effort: Effort { max_enumerated: plan.max_enumerated, draws: 0 },
            });
        }
        self.draws += draws;
        self.freedom += draws - 1;
        Some(Round { blocks, effort: Effort { draws, ..plan.first.effort } })
    }

    /// The values so far.
    pub fn result(&self, plan: &Plan<'_>, totals: &[f64]) -> RowResult {
        let mut values = self.sums.values(self.draws);
        let has_all = self.sampled.len() == plan.references.blocks.len();
        if has_all && (self.games.0 == 0 || self.draws == 0) {
            return RowResult {
                values,
                variances: Vec::new(),
                is_exact: true,
                has_converged: true,
            };
        }
        let (outputs, mut spread) = (totals.len(), Spread::zeros(values.len()));
        let mut floor = VarianceFloor::new(values.len() / outputs, outputs);
        let is_sampled = |&player: &usize| !has_all || self.sums.is_sampled[player];
        let players: Vec<_> = plan.used.iter().copied().filter(is_sampled).collect();
        let (scale, samples) = match has_all {
            true => (1.0, self.draws * DRAW_COALITIONS / 2),
            false => (self.extrapolate(plan, &mut values, &mut spread), 1),
        };
        spread.add(&self.sums.spread, scale / (self.draws * self.freedom) as f64);
        floor.add_players(players.iter().copied());
        let norms: Vec<_> = self.sums.largest.iter().map(|norm| norm.sqrt()).collect();
        floor.add_game(&norms, scale / samples as f64);
        let variances = close_gaps(&mut values, &spread, (&players, totals), &mut floor);
        let variances = floor.apply(&variances, true);
        let mut result = RowResult { values, variances, is_exact: false, has_converged: false };
        result.has_converged = variance_ratio(&result, plan.tolerance) <= 1.0;
        result
    }

    /// Scales the optional blocks that were used up to all, adds the variance between them, and
    /// returns the scale.
    fn extrapolate(&self, plan: &Plan<'_>, values: &mut [f64], spread: &mut Spread) -> f64 {
        let (taken, outputs) = (self.optional.len() as f64, self.sums.largest.len());
        let references = plan.references;
        let weight_of = |block| references.weights_of(block).iter().sum::<f64>();
        let weight: f64 = self.optional.iter().map(|&(block, _)| weight_of(block)).sum();
        let (scale, mut total) = (plan.optional_weight / weight, vec![0.0; values.len()]);
        self.optional.iter().for_each(|(_, block_values)| add_scaled(values, block_values, -1.0));
        let corrected = self.corrected_blocks(references);
        corrected.iter().for_each(|(_, block_values)| add_scaled(&mut total, block_values, 1.0));
        add_scaled(values, &total, scale);
        let mut residuals = Deviations::default();
        residuals.reset(values.len() / outputs, outputs);
        for (block, block_values) in corrected {
            residuals.draw = block_values;
            add_scaled(&mut residuals.draw, &total, -weight_of(block) / weight);
            residuals.add_draw();
        }
        let unused = 1.0 - taken / (plan.references.blocks.len() - plan.references.required) as f64;
        let factor = scale * scale * unused * taken / (taken - 1.0);
        (0..values.len()).for_each(|cell| spread.add_cell(cell, (&residuals, cell), factor));
        scale
    }

    /// The optional blocks that were used, less the effects of their references' bins.
    fn corrected_blocks(&self, references: &References) -> Vec<(usize, Vec<f64>)> {
        let mut blocks = self.optional.clone();
        let (Some(binned), Some(bins)) = (&self.sums.binned, &references.bins) else {
            return blocks;
        };
        let effects = binned.effects(bins);
        for (block, values) in &mut blocks {
            let (_, first) = references.bins_of(*block).expect("the block is optional");
            for (reference, &weight) in (first..).zip(references.weights_of(*block)) {
                bins.subtract(&effects, (reference, weight), values);
            }
        }
        blocks
    }
}

/// The ratio of the variances' sum to what the tolerance allows; NaN if they are unknown.
fn variance_ratio(result: &RowResult, tolerance: f64) -> f64 {
    let signal: f64 = result.values.iter().map(|value| value * value).sum();
    result.variances.iter().sum::<f64>() / (tolerance * tolerance * signal)
}

/// Makes the values add up to their totals, and returns their variances afterwards.
///
/// A player takes the same share of every output's gap, so that sums over outputs still hold.
fn close_gaps(
    values: &mut [f64],
    spread: &Spread,
    (players, totals): (&[usize], &[f64]),
    floor: &mut VarianceFloor,
) -> Vec<f64> {
    let outputs = totals.len();
    let sum = |cells: &[f64], output: usize| cells[output..].iter().step_by(outputs).sum::<f64>();
    let gaps: Vec<_> = (0..outputs).map(|k| totals[k] - sum(values, k)).collect();
    let gap_variances: Vec<_> = (0..outputs).map(|k| sum(&spread.covariances, k)).collect();
    let gap_variance: f64 = gap_variances.iter().sum();
    let is_measurable = gap_variance > 1e-12 * spread.variances.iter().sum::<f64>();
    let is_expected = is_measurable && is_expected_gap(&gaps, gap_variance);
    if !is_expected {
        floor.add_gaps(&gaps);
    }
    let mut variances = vec![0.0; values.len()];
    for &player in players {
        let cells = player * outputs..(player + 1) * outputs;
        let share = match is_expected {
            true => spread.covariances[cells.clone()].iter().sum::<f64>() / gap_variance,
            false => 1.0 / players.len() as f64,
        };
        for (k, cell) in cells.enumerate() {
            values[cell] += share * gaps[k];
            let before = spread.variances[cell];
            let after =
                before + share * (share * gap_variances[k] - 2.0 * spread.covariances[cell]);
            let kurtosis =
                if before > 0.0 { spread.uncertainties[cell] / (before * before) } else { 0.0 };
            variances[cell] = after.max(0.0) * error_inflation(0.0, kurtosis).powi(2);
        }
    }
    variances
}
