//! Replacements behind a transform, made in the last model's features.
//!
//! A row with all groups replaced at once gives the new features of every group, so each row and
//! each replacement is transformed once. Only the groups that a derived feature depends on are
//! predicted through the transform.

use super::groups::{Groups, edited_rows};
use super::{Perturbation, PerturbedOutputs, Sink, black_box};
use crate::Result;
use crate::models::model::Model;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;

/// The max features, or outputs, that are held at a time.
const BLOCK_CELLS: usize = 1 << 22;

/// Passes the outputs of all rows to `take`.
pub fn run(
    input: &Perturbation,
    model: &Transformed,
    units_per_row: f64,
    job: &Job,
    take: Sink,
) -> Result<()> {
    let (exclusive_features, [mut native, mut derived]) =
        (model.exclusive_features(), <[Groups; 2]>::default());
    for (index, columns) in input.groups.iter().enumerate() {
        let features: Option<Vec<_>> =
            columns.iter().map(|&c| exclusive_features[c].clone()).collect();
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
        let mut block = PerturbedOutputs::unchanged(input, indices, baseline);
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
