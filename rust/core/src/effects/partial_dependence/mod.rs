//! Partial dependence (Friedman, 2001) and ICE curves (Goldstein et al., 2015).
//!
//! A sweep sets some columns of all rows to each of some points, which gives rows × points outputs.
//! Their mean over the rows is partial dependence, each row is an ICE curve, and the mean over the
//! points is the output with the columns marginalised. A black-box model predicts every pair.
//! [`trees`] are traversed for sweeps of one or two columns, unless the points are so few that
//! predicting is faster. A [`linear`] model needs only its terms. Both also serve behind
//! a [transform](transformed), and as members of a [combination]. A linear model of [derived]
//! features is swept term by term. CatBoost's combinations are predicted by [reduced] models.

mod combination;
mod derived;
mod linear;
mod reduced;
mod transformed;
mod trees;

use super::{noise_floor, require_columns};
use crate::data::matrix::Rows;
use crate::models::linear::LinearTerms;
use crate::models::model::Model;
use crate::runtime::batching::{predict, predict_batched};
use crate::runtime::job::Job;
use crate::trees::statistics::Reducer;
use crate::{Result, require};

/// The max outputs in a block of rows.
const BLOCK_CELLS: usize = 1 << 19;

/// Some columns, and the points that they are set to.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    /// The columns.
    pub columns: &'a [usize],
    /// A row for each point, with a value for each of the columns.
    pub points: Rows<'a>,
    /// Each point's weight, summing to 1, if the mean over the points is wanted.
    pub weights: Option<&'a [f64]>,
}

/// The rows that are swept.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// The rows.
    pub rows: Rows<'a>,
    /// Each row's weight, summing to 1. By default they are equal.
    pub weights: Option<&'a [f64]>,
    /// Whether to return the ICE curves.
    pub individual: bool,
}

/// The result of a sweep. Parts that were not requested are empty.
#[derive(Debug, Default)]
pub struct SweepResult {
    /// Points × outputs: the mean over the rows.
    pub means: Vec<f64>,
    /// Rows × outputs: the mean over the points, less the row's own output.
    pub changes: Vec<f64>,
    /// Rows × points × outputs: the ICE curves.
    pub individual: Vec<f64>,
}

struct Block<'a> {
    first: usize,
    rows: Rows<'a>,
    weights: Vec<f64>,
    individual: bool,
}

impl<'a> Sample<'a> {
    fn block(&self, first: usize, size: usize) -> Block<'a> {
        let (count, individual) = (self.rows.len(), self.individual);
        let range = first..count.min(first + size);
        let equal = || vec![1.0 / count as f64; range.len()];
        let weights = self.weights.map_or_else(equal, |all| all[range.clone()].to_vec());
        Block { first, rows: self.rows.slice(range), weights, individual }
    }

    /// Runs the sweeps, each of which is a unit of progress.
    pub fn sweep(
        &self,
        model: &dyn Model,
        sweeps: &[Sweep],
        job: &Job,
    ) -> Result<Vec<SweepResult>> {
        let fits =
            |weights: Option<&[f64]>, rows: Rows| weights.is_none_or(|w| w.len() == rows.len());
        require!(fits(self.weights, self.rows), "Each row needs a weight.");
        for Sweep { columns, points, weights } in sweeps {
            require_columns(model, self.rows, *columns)?;
            let valid = points.width() == columns.len() && !points.is_empty();
            require!(valid && fits(*weights, *points), "The points do not fit their columns.");
        }
        if let Some(terms) = LinearTerms::of(model) {
            return linear::run(self, &terms, sweeps, job);
        }
        if let Some(linear) = model.linear() {
            return self.sweep(&linear.with_curves_as_features()?, sweeps, job);
        }
        if let Some(members) = model.combination().filter(|m| combination::is_worthwhile(m)) {
            return combination::run(self, members, sweeps, job);
        }
        if let Some(transformed) = model.transformed() {
            let exclusive = transformed.exclusive_features();
            let is_native =
                |sweep: &Sweep| sweep.columns.iter().all(|&column| exclusive[column].is_some());
            let native =
                |sweeps: &[Sweep]| transformed::run(self, transformed, &exclusive, sweeps, job);
            let others = |sweeps: &[Sweep]| match derived::Terms::of(transformed) {
                Some(terms) if !self.individual => terms.sweep(self, sweeps, job),
                _ => self.predict_sweeps(model, sweeps, job),
            };
            return sweep_each(sweeps, is_native, native, others);
        }
        let points: usize = sweeps.iter().map(|sweep| sweep.points.len()).sum();
        let has_offsets = model.trees_before_offsets().is_some();
        let trees = model.trees().or(model.trees_before_offsets());
        let trees = trees.filter(|trees| points > trees::break_even_points(trees));
        let is_native = |sweep: &Sweep| trees.is_some() && sweep.columns.len() <= 2;
        let native = |sweeps: &[Sweep]| {
            trees.map_or(Ok(Vec::new()), |trees| trees::run(self, trees, has_offsets, sweeps, job))
        };
        sweep_each(sweeps, is_native, native, |sweeps| self.predict_sweeps(model, sweeps, job))
    }

    fn predict_sweeps(
        &self,
        model: &dyn Model,
        sweeps: &[Sweep],
        job: &Job,
    ) -> Result<Vec<SweepResult>> {
        let points: usize = sweeps.iter().map(|sweep| sweep.points.len()).sum();
        let variants = self.rows.len() * points / sweeps.len().max(1);
        if let Some(model) = model.statistics().filter(|m| Reducer::is_worthwhile(m, variants)) {
            return reduced::run(self, model, sweeps, job);
        }
        let needs_baseline = sweeps.iter().any(|sweep| sweep.weights.is_some());
        let baseline =
            if needs_baseline { predict(model, self.rows, job)?.into_cells() } else { Vec::new() };
        sweeps.iter().map(|sweep| self.predict_all(model, sweep, &baseline, job)).collect()
    }

    fn predict_all(
        &self,
        model: &dyn Model,
        sweep: &Sweep,
        baseline: &[f64],
        job: &Job,
    ) -> Result<SweepResult> {
        let (points, outputs, width) = (sweep.points.len(), model.outputs(), self.rows.width());
        let mut result = SweepResult::empty(self, sweep, outputs);
        let size = (BLOCK_CELLS / (points * outputs)).max(1);
        for first in (0..self.rows.len()).step_by(size) {
            let block = self.block(first, size);
            let (rows, count) = (block.rows, block.rows.len());
            let units = count as f64 / self.rows.len() as f64;
            // A row's points come in turn, since models with branches predict similar rows faster.
            let predictions =
                predict_batched(model, count * points, units, job, |first, cells| {
                    let (mut row, mut point) = (first / points, first % points);
                    for cells in cells.chunks_exact_mut(width) {
                        cells.copy_from_slice(rows.row(row));
                        let values = sweep.columns.iter().zip(sweep.points.row(point));
                        values.for_each(|(&column, &value)| cells[column] = value);
                        (row, point) =
                            if point + 1 < points { (row, point + 1) } else { (row + 1, 0) };
                    }
                })?;
            let baseline = baseline.get(block.first * outputs..).unwrap_or_default();
            let baseline = &baseline[..baseline.len().min(count * outputs)];
            let cell = |row, point, k| predictions[(row * points + point) * outputs + k];
            result.append(SweepResult::of_cells(&block, sweep, baseline, outputs, cell));
        }
        Ok(result)
    }
}

/// Runs some of the sweeps together by `native`, and the rest by `others`.
fn sweep_each(
    sweeps: &[Sweep],
    is_native: impl Fn(&Sweep) -> bool,
    native: impl FnOnce(&[Sweep]) -> Result<Vec<SweepResult>>,
    others: impl FnOnce(&[Sweep]) -> Result<Vec<SweepResult>>,
) -> Result<Vec<SweepResult>> {
    let (read, rest): (Vec<_>, Vec<_>) = sweeps.iter().copied().partition(&is_native);
    let mut results = [native(&read)?, others(&rest)?].map(|results| results.into_iter());
    let next = |sweep| results[usize::from(!is_native(sweep))].next();
    Ok(sweeps.iter().filter_map(next).collect())
}

/// Sets those changes to 0 that are only rounding errors of the `baseline`. Both are rows × outputs.
fn drop_rounding(changes: &mut [f64], baseline: &[f64], outputs: usize) {
    let rounding = noise_floor(baseline, outputs);
    for (change, &rounding) in changes.iter_mut().zip(rounding.iter().cycle()) {
        *change = if change.abs() > rounding { *change } else { 0.0 };
    }
}

impl SweepResult {
    /// The result of no rows, with room for all rows.
    fn empty(sample: &Sample, sweep: &Sweep, outputs: usize) -> Self {
        let (points, cells) = (sweep.points.len(), sample.rows.len() * outputs);
        Self {
            means: vec![0.0; points * outputs],
            changes: Vec::with_capacity(if sweep.weights.is_some() { cells } else { 0 }),
            individual: Vec::with_capacity(if sample.individual { cells * points } else { 0 }),
        }
    }

    /// A block's part of the result, from `cell(row, point, output)` and the `baseline` outputs.
    fn of_cells(
        block: &Block,
        sweep: &Sweep,
        baseline: &[f64],
        outputs: usize,
        cell: impl Fn(usize, usize, usize) -> f64,
    ) -> Self {
        let points = sweep.points.len();
        let mut result = Self { means: vec![0.0; points * outputs], ..Self::default() };
        for (row, weight) in block.weights.iter().enumerate() {
            for (point, means) in result.means.chunks_exact_mut(outputs).enumerate() {
                means.iter_mut().zip(0..).for_each(|(m, k)| *m += weight * cell(row, point, k));
            }
            for point in (0..points).take_while(|_| block.individual) {
                result.individual.extend((0..outputs).map(|k| cell(row, point, k)));
            }
        }
        if let Some(weights) = sweep.weights {
            let change = |(i, baseline): (usize, &f64)| {
                let (row, k) = (i / outputs, i % outputs);
                let terms =
                    weights.iter().zip(0..).map(|(w, point)| w * (cell(row, point, k) - baseline));
                terms.sum::<f64>()
            };
            result.changes = baseline.iter().enumerate().map(change).collect();
            drop_rounding(&mut result.changes, baseline, outputs);
        }
        result
    }

    /// Adds the next block's part.
    fn append(&mut self, block: Self) {
        self.means.iter_mut().zip(block.means).for_each(|(sum, part)| *sum += part);
        self.changes.extend(block.changes);
        self.individual.extend(block.individual);
    }
}
