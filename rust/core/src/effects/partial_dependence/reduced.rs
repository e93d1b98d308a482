//! Partial dependence of trees on target statistics, from only the trees that read a sweep.

use super::{Sample, Sweep, SweepResult};
use crate::Result;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::trees::statistics::{Reducer, StatisticsModel};

/// The max cells of the rows that are copied at a time.
const BLOCK_CELLS: usize = 1 << 22;

/// Predicts each sweep with a reduced model.
pub fn run(
    sample: &Sample,
    model: &StatisticsModel,
    sweeps: &[Sweep],
    job: &Job,
) -> Result<Vec<SweepResult>> {
    let empty = |sweep| SweepResult::empty(sample, sweep, model.outputs());
    let mut results: Vec<_> = sweeps.iter().map(empty).collect();
    let size = (BLOCK_CELLS / model.inputs()).max(1);
    for first in (0..sample.rows.len()).step_by(size) {
        let block = sample.block(first, size);
        let reducer = Reducer::new(model, block.rows, job)?;
        let (baseline, share) =
            (reducer.outputs(), block.rows.len() as f64 / sample.rows.len() as f64);
        for (result, sweep) in results.iter_mut().zip(sweeps) {
            let (reduced, rows) = reducer.reduce(sweep.columns, job)?;
            let part = Sample { rows: rows.view(), weights: Some(&block.weights), ..*sample };
            let predict = |job: &Job| part.predict_all(&reduced, sweep, &baseline, job);
            result.append(job.scaled(share, predict)?);
        }
    }
    Ok(results)
}
