//! Rounds of boosting: a step for each term in turn, until the held-out rows gain no more.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::bags::{BAGS, Bags};
use super::histogram::{Cell, Grid, Pass, PendingStep, apply};
use super::loss::{Margins, RowLoss};
use super::step::{StepFinder, StepRule, TermKind};
use super::training::TrainingRows;
use crate::runtime::job::Watch;

/// The learning rate starts low, so that related features share their common effect, and grows.
const FIRST_RATE: f32 = 0.03;
const RATE_GROWTH: f32 = 1.1;
const LAST_RATE: f32 = 0.15;

/// Boosting stops when this many rounds lower the held-out loss by less than this share.
const CHECK_ROUNDS: usize = 8;
const TOLERANCE: f32 = 1e-4;

/// A term that would gain less than this share of the best gain takes no step for some rounds.
const MIN_GAIN_SHARE: f32 = 0.005;
const REST_ROUNDS: usize = 4;

/// The share of its remaining progress that a stage reports in each round.
const ROUND_PROGRESS: f64 = 0.02;

/// A term while it is fitted.
pub(super) struct Term<'a> {
    pub grid: Grid<'a>,
    pub kind: TermKind,
    /// For each output, the score of each cell.
    pub scores: Vec<Vec<Bags>>,
    /// For each output, the gain at the last visit, and the round of the next.
    visits: Vec<(f32, usize)>,
    /// The sum of its steps' gains.
    pub gain: f32,
}

impl<'a> Term<'a> {
    pub fn new(grid: Grid<'a>, kind: TermKind, outputs: usize) -> Self {
        let scores = vec![vec![Bags::ZERO; grid.len()]; outputs];
        Self { grid, kind, scores, visits: vec![(0.0, 0); outputs], gain: 0.0 }
    }
}

/// Sums over the rows of each cell of a term, for one output, divided by the dispersion.
#[derive(Clone)]
pub(super) struct Evidence {
    pub gradients: Vec<f64>,
    /// The Fisher information.
    pub information: Vec<f64>,
    /// The length beyond which a Newton step overshoots.
    pub max_step: f64,
}

/// The state of a fit.
pub(super) struct Booster<'a, M> {
    margins: M,
    outputs: usize,
    rows: &'a TrainingRows,
    /// Keeps the penalties above zero when the rows are fitted exactly.
    min_dispersion: f32,
    simd: Level,
    watch: &'a Watch,
}

impl<'a, M: Margins> Booster<'a, M> {
    pub fn new(
        margins: M,
        outputs: usize,
        rows: &'a TrainingRows,
        simd: Level,
        watch: &'a Watch,
    ) -> Self {
        let mut booster = Self { margins, outputs, rows, min_dispersion: 1e-6, simd, watch };
        booster.min_dispersion = 1e-4 * booster.dispersion();
        booster
    }

    /// The variance of a gradient for each unit of Hessian: Pearson's estimate, on held-out rows.
    fn dispersion(&mut self) -> f32 {
        let (mut squares, mut hessian) = (0.0, 0.0);
        for output in 0..self.outputs {
            self.margins.select(output);
            let (loss, states) = self.margins.parts();
            for (row, (state, &fold)) in states.iter().zip(&self.rows.folds).enumerate() {
                let derivatives = loss.derivatives(state, row);
                squares += f64::from(derivatives.gradient.0[fold as usize]).powi(2);
                hessian += f64::from(derivatives.hessian.0[fold as usize]);
            }
        }
        ((squares / hessian) as f32).max(self.min_dispersion)
    }

    /// Boosts until the held-out loss stops falling, and returns the number of rounds.
    pub fn boost(&mut self, terms: &mut [Term<'a>], max_rounds: usize, mut progress: f64) -> usize {
        terms.iter_mut().for_each(|term| term.visits.fill((0.0, 0)));
        let (mut finder, mut cells) = (StepFinder::default(), Vec::new());
        let (mut round, mut rate, mut recent, mut dispersion) = (0, FIRST_RATE, f32::MAX, 0.0);
        while round < max_rounds && !self.watch.stopped() {
            if round % CHECK_ROUNDS == 0 {
                dispersion = self.dispersion();
                if std::mem::take(&mut recent) < TOLERANCE * dispersion * self.rows.len() as f32 {
                    break;
                }
            }
            for output in 0..self.outputs {
                self.margins.select(output);
                let (loss, states) = self.margins.parts();
                let pass = Pass { loss, folds: &self.rows.folds, simd: self.simd };
                let gains = terms.iter().map(|term| term.visits[output].0);
                let enough = MIN_GAIN_SHARE * gains.fold(0.0, f32::max);
                let mut pending = None;
                let due = terms.iter_mut().filter(|term| term.visits[output].1 <= round);
                for term in due.take_while(|_| !self.watch.stopped()) {
                    let (grid, scores) = (term.grid, &mut term.scores[output]);
                    pass.run(states, pending.take().as_ref(), grid, &mut cells);
                    let rule = StepRule::new(term.kind, grid, dispersion, M::Loss::MAX_STEP);
                    let cells = &mut cells[..grid.len()];
                    let (gain, step) = finder.find(self.simd, cells, &rule, scores, rate);
                    term.visits[output] =
                        (gain, round + if gain > enough { 1 } else { REST_ROUNDS });
                    if gain > enough {
                        // A short step gains twice its share of a full one.
                        recent += 2.0 * rate * gain;
                        term.gain += 2.0 * rate * gain;
                        let mut changes = Vec::with_capacity(step.len());
                        dispatch!(self.simd, _ => for (score, &step) in scores.iter_mut().zip(step) {
                            *score += step;
                            changes.push(loss.change(step));
                        });
                        pending = Some(PendingStep { grid, changes });
                    }
                }
                if let Some(step) = pending {
                    dispatch!(self.simd, _ => apply::<M::Loss>(&step, 0, states));
                }
            }
            self.watch.advance(ROUND_PROGRESS * progress);
            progress *= 1.0 - ROUND_PROGRESS;
            (round, rate) = (round + 1, (rate * RATE_GROWTH).min(LAST_RATE));
        }
        self.watch.advance(progress);
        round
    }

    /// For each term and output, what the rows of each cell say of the fitted margins.
    pub fn evidence(&mut self, terms: &[Term<'_>]) -> Vec<Vec<Evidence>> {
        let (mut evidence, dispersion) = (vec![Vec::new(); terms.len()], self.dispersion());
        let scaled_mean = |bags: Bags| f64::from(bags.sum() / BAGS as f32 / dispersion);
        for output in 0..self.outputs {
            self.margins.select(output);
            let (loss, states) = self.margins.parts();
            let rows = states.iter().enumerate().map(|(row, state)| loss.derivatives(state, row));
            let (gradients, hessians): (Vec<_>, Vec<_>) =
                rows.map(|row| (scaled_mean(row.gradient), scaled_mean(row.hessian))).unzip();
            evidence.par_iter_mut().zip(terms).for_each(|(by_output, term)| {
                by_output.push(Evidence {
                    gradients: term.grid.sums(gradients.iter().copied()),
                    information: term.grid.sums(hessians.iter().copied()),
                    max_step: M::Loss::MAX_STEP.into(),
                });
            });
        }
        evidence
    }

    /// For each pair, by how much its first step would lower the held-out loss.
    pub fn gains(&mut self, grids: &[(Grid<'_>, TermKind)], progress: f64) -> Vec<f32> {
        let (mut gains, dispersion) = (vec![0.0; grids.len()], self.dispersion());
        let (watch, progress) = (self.watch, progress / (self.outputs * grids.len()) as f64);
        for output in 0..self.outputs {
            self.margins.select(output);
            let (loss, states) = self.margins.parts();
            let (pass, states) =
                (Pass { loss, folds: &self.rows.folds, simd: self.simd }, &*states);
            type Buffers = (StepFinder, Vec<Cell>);
            let add_gain =
                |(finder, cells): &mut Buffers,
                 (gain, &(grid, kind)): (&mut f32, &(Grid<'_>, _))| {
                    cells.clear();
                    cells.resize(grid.len(), Cell::default());
                    dispatch!(pass.simd, _ => pass.add(states, 0, grid, cells));
                    let rule = StepRule::new(kind, grid, dispersion, M::Loss::MAX_STEP);
                    *gain +=
                        finder.find(pass.simd, cells, &rule.for_ranking(grids.len()), &[], 0.0).0;
                    watch.advance(progress);
                };
            let tasks = gains.par_iter_mut().zip(grids).filter(|_| !watch.stopped());
            tasks.for_each_init(Default::default, add_gain);
        }
        gains
    }
}
