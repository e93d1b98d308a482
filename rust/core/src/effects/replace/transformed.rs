//! Replacements behind a transform, made in the last model's features.
//!
//! A row with all groups replaced at once gives the new features of every group, so each row and
//! each replacement is transformed once. Only the groups that a derived feature depends on are
//! predicted through the transform.

use super::{Perturbation, PerturbedOutputs, Sink, black_box};
use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::models::model::Model;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;

/// The max features, or outputs, that are held at a time.
const BLOCK_CELLS: usize = 1 << 22;

/// Some groups, by their indices and as lists of columns.
#[derive(Default)]
struct Groups {
    indices: Vec<usize>,
    columns: Vec<Vec<usize>>,
}

/// Passes the outputs of all rows to `take`.
pub fn run(
    input: &Perturbation,
    model: &Transformed,
    units_per_row: f64,
    job: &Job,
    take: Sink,
) -> Result<()> {
    let (own_features, [mut native, mut derived]) =
        (model.own_features(), <[Groups; 2]>::default());
    for (index, columns) in input.groups.iter().enumerate() {
        let features: Option<Vec<_>> = columns.iter().map(|&c| own_features[c].clone()).collect();
        let (groups, columns) = match features {
            Some(features) => (&mut native, features.concat()),
            None => (&mut derived, columns.clone()),
        };
        if !columns.is_empty() {
            groups.indices.push(index);
            groups.columns.push(columns);
        }
    }
    let (count, outputs) = (input.n_replacements, model.outputs());
    let widest = model.dependencies().len().max(model.inputs()).max(input.groups.len() * outputs);
    let size = (BLOCK_CELLS / (count * widest)).max(1);
    for first in (0..input.rows.len()).step_by(size) {
        let indices: Vec<_> = (first..input.rows.len().min(first + size)).collect();
        let rows = input.rows.slice(first..first + indices.len());
        let (edited, features) = (edited_rows(input, &indices), model.last_features(rows, job)?);
        // A group without features leaves the outputs as they are.
        let baseline = model.last().predict_borrowed(features.view(), job)?;
        let repeated =
            baseline.chunks(outputs).flat_map(|row| row.repeat(input.groups.len() * count));
        let mut block = PerturbedOutputs { rows: indices, variants: repeated.collect(), baseline };
        let units = units_per_row * rows.len() as f64;
        if !native.indices.is_empty() {
            let new = model.last_features(edited.view(), job)?;
            native.perturb(input, [features.view(), new.view()], &mut block, |input, take| {
                input.run(model.last(), 0.0, job, take)
            })?;
        }
        if !derived.indices.is_empty() {
            derived.perturb(input, [rows, edited.view()], &mut block, |input, take| {
                black_box::run(input, model, 0.0, job, take)
            })?;
        }
        take(&block);
        job.advance(units)?;
    }
    Ok(())
}

/// For each of some rows and each of its replacements, the row with all groups replaced.
fn edited_rows(input: &Perturbation, indices: &[usize]) -> Matrix {
    let repeated = indices.iter().flat_map(|&row| std::iter::repeat_n(row, input.n_replacements));
    let (mut edited, columns) = (input.rows.select(repeated), input.groups.concat());
    for (index, values) in input.replacements_of(indices, 0).view().iter().enumerate() {
        let row = edited.row_mut(index);
        columns.iter().zip(values).for_each(|(&column, &value)| row[column] = value);
    }
    edited
}

impl Groups {
    /// Has `run` replace these groups in `rows` from `edited`, and writes the outputs to `block`.
    fn perturb(
        &self,
        input: &Perturbation,
        [rows, edited]: [Rows<'_>; 2],
        block: &mut PerturbedOutputs,
        run: impl FnOnce(&Perturbation, Sink) -> Result<()>,
    ) -> Result<()> {
        let (count, columns) = (input.n_replacements, self.columns.concat());
        let write_replacements = |row: usize, values: &mut [f64]| {
            for (values, index) in values.chunks_exact_mut(columns.len()).zip(row * count..) {
                let edited = edited.row(index);
                values.iter_mut().zip(&columns).for_each(|(value, &c)| *value = edited[c]);
            }
        };
        let part = Perturbation {
            rows,
            groups: &self.columns,
            write_replacements: &write_replacements,
            needs_baseline: true,
            ..*input
        };
        let outputs = block.baseline.len() / rows.len();
        let (per_group, groups) = (count * outputs, input.groups.len());
        run(&part, &mut |found| {
            let by_row = found.variants.chunks_exact(self.indices.len() * per_group);
            for ((&row, variants), own) in
                found.rows.iter().zip(by_row).zip(found.baseline.chunks(outputs))
            {
                // Each kernel rounds its own way, and a variant that changes nothing must equal
                // the baseline to the bit.
                let baseline = &block.baseline[row * outputs..][..outputs];
                for (&group, variants) in self.indices.iter().zip(variants.chunks(per_group)) {
                    let cells = &mut block.variants[(row * groups + group) * per_group..];
                    let unchanged = own.iter().zip(baseline).cycle();
                    for ((cell, &variant), (&own, &baseline)) in
                        cells.iter_mut().zip(variants).zip(unchanged)
                    {
                        *cell = if variant == own { baseline } else { variant };
                    }
                }
            }
        })
    }
}
