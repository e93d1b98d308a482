//! Permutation feature importance: how much a metric worsens when a feature is permuted.
//!
//! In each repeat, every row takes one feature's values at a time from the row that the permutation
//! assigns to it. All features use the same permutations.

mod metrics;
mod ranking;
mod row_metric;

use rayon::prelude::*;

pub use metrics::{Metric, Scorer};
pub use row_metric::RowMetric;

use crate::data::matrix::Rows;
use crate::effects::replace::Perturbation;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::{Result, require};

/// For each repeat, a permutation of the row indices.
#[derive(Clone, Copy)]
pub struct Permutations<'a> {
    indices: &'a [u32],
    rows: usize,
}

/// The predictions for the original and the permuted rows.
pub struct PermutedOutputs {
    /// Rows × outputs.
    pub original: Vec<f64>,
    /// Features × repeats × rows × outputs.
    pub variants: Vec<f64>,
}

/// A metric before and after permuting.
pub struct Scores {
    /// The metric of the original rows.
    pub baseline: f64,
    /// Features × repeats.
    pub scores: Vec<f64>,
    /// Features × rows: what each row, as itself and as a source of permuted values, adds to the
    /// sum over the repeats of baseline minus score. These are nearly independent, so their squares
    /// sum to its variance.
    pub influences: Vec<f64>,
}

impl<'a> Permutations<'a> {
    /// Takes permutations of `rows` rows, repeat after repeat.
    pub fn new(indices: &'a [u32], rows: usize) -> Result<Self> {
        let fits = rows > 0 && !indices.is_empty() && indices.len().is_multiple_of(rows);
        let in_bounds = indices.iter().all(|&source| (source as usize) < rows);
        require!(fits && in_bounds, "A shuffle must name one of the {rows} rows for each of them.");
        Ok(Self { indices, rows })
    }

    /// The number of repeats.
    pub fn repeats(self) -> usize {
        self.indices.len() / self.rows
    }

    /// Predicts the rows with each feature permuted, and reports `units` of progress.
    pub fn predict(
        self,
        model: &dyn Model,
        (rows, features): (Rows<'_>, &[Vec<usize>]),
        keeps_ties: bool,
        units: f64,
        job: &Job,
    ) -> Result<PermutedOutputs> {
        require!(rows.len() == self.rows, "The shuffles do not fit the rows.");
        let (outputs, repeats) = (model.outputs(), self.repeats());
        let columns = features.concat();
        let write_replacements = |row: usize, cells: &mut [f64]| {
            let indices = self.indices[row..].iter().step_by(self.rows);
            for (cells, &source) in cells.chunks_exact_mut(columns.len()).zip(indices) {
                let source = rows.row(source as usize);
                cells.iter_mut().zip(&columns).for_each(|(cell, &column)| *cell = source[column]);
            }
        };

        let perturbation = Perturbation {
            rows,
            groups: features,
            n_replacements: repeats,
            write_replacements: &write_replacements,
            needs_baseline: true,
            keeps_ties,
        };
        let (count, cells) = (features.len() * repeats, self.rows * outputs);
        let (mut original, mut variants) = (vec![0.0; cells], vec![0.0; count * cells]);
        perturbation.run(model, units, job, &mut |batch| {
            scatter(&batch.baseline, &batch.rows, &mut original, [self.rows, outputs]);
            scatter(&batch.variants, &batch.rows, &mut variants, [self.rows, outputs]);
        })?;
        Ok(PermutedOutputs { original, variants })
    }

    /// Scores the predictions of [`Self::predict`], of which `base` are for the original rows.
    pub fn score(self, scorer: &Scorer, base: Rows, variants: &[f64], job: &Job) -> Result<Scores> {
        let (rows, cells) = (self.rows, base.cells().len());
        let per_feature = self.repeats() * cells;
        let fits = base.len() == rows && variants.len().is_multiple_of(per_feature);
        require!(fits, "The outputs do not fit the shuffles.");
        scorer.check(base)?;
        let mut before = vec![0.0; rows];
        let baseline = scorer.score(base, &mut before);
        let features = variants.len() / per_feature;
        let mut scores = vec![baseline; features * self.repeats()];
        let mut influences = vec![0.0; features * rows];
        job.watched(|watch| {
            let sums = scores.par_chunks_mut(self.repeats()).zip(influences.par_chunks_mut(rows));
            sums.zip(variants.par_chunks(per_feature)).for_each(|((scores, sums), variants)| {
                let mut after = vec![0.0; rows];
                let repeats = variants.chunks(cells).zip(self.indices.chunks(rows)).zip(scores);
                for ((outputs, indices), score) in repeats.take_while(|_| !watch.stopped()) {
                    if outputs == base.cells() {
                        continue;
                    }
                    *score = scorer.score(Rows::new(outputs, base.width()), &mut after);
                    for (row, &source) in indices.iter().enumerate() {
                        let change = before[row] - after[row];
                        sums[row] += change;
                        sums[source as usize] += change;
                    }
                }
            });
        })?;
        Ok(Scores { baseline, scores, influences })
    }
}

/// Copies some rows' outputs, for one or more variants each, to one table for each variant.
fn scatter(by_row: &[f64], rows: &[usize], by_variant: &mut [f64], [count, outputs]: [usize; 2]) {
    let stride = by_row.len() / rows.len();
    // Tiles of rows stay in the cache meanwhile.
    for (tile, rows) in by_row.chunks(64 * stride).zip(rows.chunks(64)) {
        for (variant, all) in by_variant.chunks_exact_mut(count * outputs).enumerate() {
            for k in 0..outputs {
                let from = tile[variant * outputs + k..].iter().step_by(stride);
                from.zip(rows).for_each(|(from, row)| all[row * outputs + k] = *from);
            }
        }
    }
}
