//! Partial dependence of a linear model of derived features, such as products, term by term.
//!
//! A sweep changes the terms of the features of one swept column, and those of the derivations that
//! read a swept column. The mean of the latter is that of one [pattern](crate::models::mixes), with
//! the points as rows and the rows as background.

use super::transformed::features_at_points;
use super::{Block, Sample, Sweep, SweepResult, drop_rounding};
use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::data::players::Players;
use crate::models::linear::{DerivedTerms, LinearTerms, check_finite};
use crate::models::mixes::Arguments;
use crate::models::model::Model;
use crate::models::transformed::{Argument, Transformed};
use crate::runtime::batching::predict;
use crate::runtime::job::Job;

/// The max features that are held at a time.
const BLOCK_CELLS: usize = 1 << 22;

/// A linear model without a link, behind a transform.
pub struct Terms<'a> {
    model: &'a Transformed,
    linear: LinearTerms<'a>,
    derived: Vec<DerivedTerms>,
}

/// What some terms add to the margins when a sweep's points replace the values of some rows.
struct SweptTerms {
    /// Points × margins: the weighted sum over the rows.
    of_points: Vec<f64>,
    /// Rows × margins: the mean over the points, if those have weights.
    of_rows: Vec<f64>,
    /// Rows × margins: the terms of the rows as they are.
    unchanged: Vec<f64>,
}

impl<'a> Terms<'a> {
    /// Returns None for another model, or if a feature of several columns has no derivation.
    pub fn of(model: &'a Transformed) -> Option<Self> {
        let linear = LinearTerms::of(model.last()).filter(|terms| terms.head().is_identity())?;
        let players = Players::new((0..model.inputs()).collect()).ok()?;
        let derived = DerivedTerms::of(linear.model(), model, &players).ok()?;
        let mut arguments = derived.iter().flat_map(|terms| &terms.derivation.arguments);
        let reads_inputs = arguments.all(|argument| matches!(argument, Argument::Input(_)));
        reads_inputs.then_some(Self { model, linear, derived })
    }

    /// Gives no ICE curves.
    pub fn sweep(&self, sample: &Sample, sweeps: &[Sweep], job: &Job) -> Result<Vec<SweepResult>> {
        let outputs = self.model.outputs();
        let mut results: Vec<_> =
            sweeps.iter().map(|sweep| SweepResult::empty(sample, sweep, outputs)).collect();
        let size = (BLOCK_CELLS / self.model.dependencies().len()).max(1);
        for first in (0..sample.rows.len()).step_by(size).filter(|_| !sweeps.is_empty()) {
            let block = sample.block(first, size);
            let features = self.model.last_features(block.rows, job)?;
            let baseline = check_finite(self.linear.margins(features.view()))?;
            let mut cached = vec![None; self.derived.len()];
            for (result, sweep) in results.iter_mut().zip(sweeps) {
                let mut sum = self.single_terms(sweep, &block, features.view(), job)?;
                for (terms, cached) in self.derived.iter().zip(&mut cached) {
                    if terms.players.iter().any(|column| sweep.columns.contains(column)) {
                        sum.add(&derived_terms(terms, sweep, &block, cached, job)?);
                    }
                }
                result.append(sum.into_result(&baseline, &block.weights)?);
                job.advance(block.rows.len() as f64 / sample.rows.len() as f64)?;
            }
        }
        Ok(results)
    }

    /// The terms of the features that depend on just one column, which is swept.
    fn single_terms(
        &self,
        sweep: &Sweep,
        block: &Block,
        features: Rows<'_>,
        job: &Job,
    ) -> Result<SweptTerms> {
        let is_swept = |&feature: &usize| match self.model.dependencies()[feature][..] {
            [input] => sweep.columns.contains(&input),
            _ => false,
        };
        let swept: Vec<_> = (0..features.width()).filter(is_swept).collect();
        let margins = |count: usize, value: &dyn Fn(usize, usize) -> f64| -> Vec<f64> {
            let cells = (0..count).flat_map(|row| (0..self.model.outputs()).map(move |k| (row, k)));
            let term = |row, i: usize, k| self.linear.term(swept[i], value(row, i), k);
            cells.map(|(row, k)| (0..swept.len()).map(|i| term(row, i, k)).sum()).collect()
        };
        let points = (!swept.is_empty())
            .then(|| features_at_points(sweep, &swept, self.model, block.rows.slice(0..1), job));
        let points = points.transpose()?.map_or(Vec::new(), Matrix::into_cells);
        let at_points = margins(sweep.points.len(), &|point, i| points[point * swept.len() + i]);
        let (total, count) = (block.weights.iter().sum::<f64>(), block.rows.len());
        let mean = sweep.weights.map(|weights| weighted_sum(&at_points, weights));
        Ok(SweptTerms {
            of_points: at_points.iter().map(|term| total * term).collect(),
            of_rows: mean.unwrap_or_default().repeat(count),
            unchanged: margins(count, &|row, i| features.row(row)[swept[i]]),
        })
    }
}

/// The terms of a derivation. `cached` keeps the rows' arguments and terms between sweeps.
fn derived_terms(
    terms: &DerivedTerms,
    sweep: &Sweep,
    block: &Block,
    cached: &mut Option<(Arguments, Vec<f64>)>,
    job: &Job,
) -> Result<SweptTerms> {
    let columns: Vec<_> = terms.argument_players.iter().map(|&i| terms.players[i]).collect();
    let (arguments, unchanged) = match cached {
        Some(known) => known,
        None => {
            let values = block.rows.select_columns(&columns);
            let unchanged = predict(terms, values.view(), job)?.into_cells();
            cached.insert((Arguments::of(values.view()), unchanged))
        }
    };
    let (mut points, mut pattern) = (Matrix::zeros(sweep.points.len(), columns.len()), 0_usize);
    for (argument, column) in columns.iter().enumerate() {
        if let Some(swept) = sweep.columns.iter().position(|other| other == column) {
            pattern |= 1 << terms.argument_players[argument];
            let values = sweep.points.column(swept).enumerate();
            values.for_each(|(point, value)| points.row_mut(point)[argument] = value);
        }
    }
    let (points, arguments) = (&Arguments::of(points.view()), &*arguments);
    let mean = |pattern: usize, sides: [&Arguments; 2], weights: &[f64]| {
        let means = job.scaled(0.0, |job| terms.means(&[pattern], (sides, 0), weights, job));
        means.map(|mut means| means.remove(0))
    };
    let of_rows = sweep.weights.map(|weights| mean(!pattern, [arguments, points], weights));
    Ok(SweptTerms {
        of_points: mean(pattern, [points, arguments], &block.weights)?,
        of_rows: of_rows.transpose()?.unwrap_or_default(),
        unchanged: unchanged.clone(),
    })
}

impl SweptTerms {
    fn add(&mut self, other: &Self) {
        let sums = [&mut self.of_points, &mut self.of_rows, &mut self.unchanged];
        let others = [&other.of_points, &other.of_rows, &other.unchanged];
        for (sums, terms) in sums.into_iter().zip(others) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
    }

    /// A block's part of the result, given its rows' margins and weights.
    fn into_result(self, baseline: &[f64], weights: &[f64]) -> Result<SweepResult> {
        let rest: Vec<_> = baseline.iter().zip(&self.unchanged).map(|(all, t)| all - t).collect();
        let rest = weighted_sum(&rest, weights);
        let means = self.of_points.iter().zip(rest.iter().cycle()).map(|(term, rest)| term + rest);
        let changes = self.of_rows.iter().zip(&self.unchanged).map(|(new, old)| new - old);
        let mut changes: Vec<_> = changes.collect();
        drop_rounding(&mut changes, baseline, rest.len());
        Ok(SweepResult { means: check_finite(means.collect())?, changes, individual: Vec::new() })
    }
}

/// The weighted sum of rows, of which there is one for each weight.
fn weighted_sum(cells: &[f64], weights: &[f64]) -> Vec<f64> {
    let rows = Rows::new(cells, cells.len() / weights.len());
    (0..rows.width()).map(|k| rows.column(k).zip(weights).map(|(v, w)| v * w).sum()).collect()
}
