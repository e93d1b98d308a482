//! Replacements for trees on target statistics, from only the trees that read each group.

use super::groups::{Groups, edited_rows};
use super::{Perturbation, PerturbedOutputs, Sink, black_box};
use crate::Result;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::trees::statistics::{Reducer, StatisticsModel};

/// The max cells of edited rows, or outputs, that are held at a time.
const BLOCK_CELLS: usize = 1 << 22;

/// Passes the outputs of all rows to `take`.
pub fn run(
    input: &Perturbation,
    model: &StatisticsModel,
    units_per_row: f64,
    job: &Job,
    take: Sink,
) -> Result<()> {
    let widest = model.inputs().max(input.groups.len() * model.outputs());
    let size = (BLOCK_CELLS / (input.n_replacements * widest)).max(1);
    for first in (0..input.rows.len()).step_by(size) {
        let indices: Vec<_> = (first..input.rows.len().min(first + size)).collect();
        let rows = input.rows.slice(first..first + indices.len());
        let (edited, reducer) = (edited_rows(input, &indices), Reducer::new(model, rows, job)?);
        let mut block = PerturbedOutputs::unchanged(input, indices, reducer.outputs());
        let units = units_per_row / input.groups.len() as f64;
        for (index, columns) in input.groups.iter().enumerate() {
            let (reduced, rows) = reducer.reduce(columns, job)?;
            let group = Groups { indices: vec![index], columns: vec![columns.clone()] };
            group.perturb(input, [rows.view(), edited.view()], &mut block, |input, take| {
                black_box::run(input, &reduced, units, job, take)
            })?;
        }
        take(&block);
    }
    Ok(())
}
