//! Evaluates strata of draws: predicts their coalitions together, then solves them in parallel.
//!
//! A batch holds about half a million coalition values, whatever the number of games. Results come
//! back in the order of the strata, so sums do not depend on the threads.

use rayon::prelude::*;

use super::estimator::Estimator;
use super::sampler::{CoalitionBatch, Draw, Games, Sample};
use crate::Result;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::runtime::masked::predict_masked;

/// The number of coalition values and results at which a batch is full.
const BATCH_CELLS: usize = 1 << 19;
/// Up to this many values, waking the workers takes longer than solving the games.
const SERIAL_CELLS: usize = 1 << 13;

/// Independent draws that estimate the same part of one row's values.
pub struct Stratum {
    /// The fraction of the background that it represents.
    pub weight: f64,
    /// A factor on its variance, to cover strata that cannot estimate theirs.
    pub variance_scale: f64,
    /// At least one. Permutations need two to estimate a variance.
    pub draws: Vec<Draw>,
    /// Whether each draw has a reference of its own, so that its values are needed too.
    pub samples_references: bool,
}

impl Stratum {
    pub fn row(&self) -> usize {
        self.draws[0].row
    }

    pub fn is_single_permutation(&self) -> bool {
        matches!(self.draws[..], [Draw { estimator: Estimator::Permutation, .. }])
    }

    /// The number of independent samples: permutations, or KernelSHAP's pairs of coalitions.
    pub fn samples(&self) -> usize {
        match &self.draws[0].estimator {
            Estimator::KernelShap(design) => design.masks().len(),
            _ => self.draws.len(),
        }
    }
}

impl Games<'_> {
    /// Passes the mean of each stratum to `collect`. A whole row counts as `units` of progress.
    pub(super) fn evaluate(
        &self,
        model: &dyn Model,
        strata: impl Iterator<Item = Stratum>,
        units: f64,
        job: &Job,
        mut collect: impl FnMut(&Stratum, &Sample),
    ) -> Result<()> {
        let (players, outputs) = (&self.explainer.players, model.outputs());
        let overhead = 2 * self.order.cells(players.count()) + 32;
        let mut strata = strata.peekable();
        while strata.peek().is_some() {
            let (mut group, mut starts, mut rows) = (Vec::new(), Vec::new(), 0);
            let cells = |rows: usize, strata: usize| (rows + strata * overhead) * outputs;
            while cells(rows, group.len()) < BATCH_CELLS
                && let Some(stratum) = strata.next()
            {
                starts.push(rows);
                rows += stratum.draws.iter().map(Draw::model_rows).sum::<usize>();
                group.push(stratum);
            }
            let done = units * group.iter().map(|stratum| stratum.weight).sum::<f64>();
            let draws = group.iter().flat_map(|stratum| &stratum.draws);
            let values = if model.masked_predictor().is_some() {
                predict_masked(model, draws.map(|draw| self.masked_rows(draw)), players, done, job)?
            } else {
                let mut batch = CoalitionBatch::new();
                draws.for_each(|draw| batch.push(draw, draw.model_rows()));
                batch.predict(model, done, job, |draw, i, to, slots| {
                    self.write(draw, i, to, slots)
                })?
            };
            let mean = |(stratum, start)| self.mean(stratum, &values[start * outputs..]);
            let means: Vec<Sample> = if cells(rows, group.len()) <= SERIAL_CELLS {
                group.iter().zip(&starts).map(mean).collect()
            } else {
                job.parallel(|| group.par_iter().zip(&starts).with_min_len(4).map(mean).collect())
            };
            group.iter().zip(&means).for_each(|(stratum, mean)| collect(stratum, mean));
        }
        Ok(())
    }

    /// Averages a stratum's draws, whose values are at the start of `coalition_values`.
    fn mean(&self, stratum: &Stratum, mut coalition_values: &[f64]) -> Sample {
        let outputs = self.explainer.base_values.len();
        let mut solve = |draw: &Draw, with_variances| {
            let values = coalition_values.split_off(..draw.model_rows() * outputs);
            self.solve(draw, values.expect("each draw was predicted"), with_variances)
        };
        if let [draw] = &stratum.draws[..] {
            return solve(draw, true);
        }
        let (mut mean, total) = (Sample::default(), stratum.draws.len() as f64);
        let scale = stratum.variance_scale / (total * (total - 1.0));
        for (draw, count) in stratum.draws.iter().zip(1..) {
            let values = solve(draw, false).values;
            mean.draws.extend(stratum.samples_references.then(|| values.clone()));
            mean.update_mean(values, count, scale);
        }
        mean
    }
}
