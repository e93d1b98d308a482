//! Partial dependence of a meta-estimator, from sweeps of its members.
//!
//! The means of a weighted sum are the sums of its members' means. Behind a step or a link, the
//! members' ICE curves are combined cell by cell.

use super::{Sample, Sweep, SweepResult, drop_rounding};
use crate::Result;
use crate::models::combination::Combination;
use crate::models::link::Selection;
use crate::models::model::Model;
use crate::runtime::batching::predict;
use crate::runtime::job::Job;

/// The max outputs of a member that are held at a time.
const BLOCK_CELLS: usize = 1 << 21;
/// Sweeps of up to this many points in all share the first traversal of each row.
const GROUP_POINTS: usize = 2048;

/// Whether some member has a faster way than predicting, and none is trees that give labels: a
/// sweep sums their leaves in another order, which could break a tie the other way.
pub fn is_worthwhile(model: &Combination) -> bool {
    let mut pending: Vec<_> = model.members().collect();
    let mut has_structure = false;
    while let Some(member) = pending.pop() {
        pending.extend(member.combination().into_iter().flat_map(Combination::members));
        pending.extend(member.transformed().map(|model| model.last() as &dyn Model));
        let selection = member.trees().map(|trees| trees.head().selection());
        if matches!(selection, Some(Selection::Label(_))) {
            return false;
        }
        has_structure |= selection.is_some() || member.statistics().is_some();
    }
    has_structure
}

pub fn run(
    sample: &Sample,
    model: &Combination,
    sweeps: &[Sweep],
    job: &Job,
) -> Result<Vec<SweepResult>> {
    let needs_baseline = sweeps.iter().any(|sweep| sweep.weights.is_some());
    let baseline = match needs_baseline {
        true => predict(model, sample.rows, job)?.into_cells(),
        false => Vec::new(),
    };
    let (step, head) = model.step_and_head();
    if step.is_none() && head.affine().is_some() && !sample.individual {
        return sum_of_members(sample, model, sweeps, &baseline, job);
    }
    let (mut results, mut rest) = (Vec::new(), sweeps);
    while !rest.is_empty() {
        let mut points = 0;
        let fits = |sweep: &&Sweep| {
            points += sweep.points.len();
            points <= GROUP_POINTS
        };
        let group;
        (group, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
        results.extend(cell_by_cell(sample, model, group, &baseline, job)?);
    }
    Ok(results)
}

/// Sweeps each member, and combines the `count` rows that `rows_of` takes from its results. They
/// follow a row of zeros, which gives the intercepts.
fn combine_sweeps(
    sample: &Sample,
    model: &Combination,
    (sweeps, count): (&[Sweep], usize),
    rows_of: impl Fn(SweepResult) -> Vec<f64>,
    job: &Job,
) -> Result<Vec<f64>> {
    let share = 1.0 / model.members().count() as f64;
    model.combine(1 + count, job, |member| {
        let mut cells = Vec::with_capacity((1 + count) * member.outputs());
        cells.resize(member.outputs(), 0.0);
        let results = job.scaled(share, |job| sample.sweep(member, sweeps, job))?;
        results.into_iter().for_each(|result| cells.extend(rows_of(result)));
        Ok(cells)
    })
}

fn sum_of_members(
    sample: &Sample,
    model: &Combination,
    sweeps: &[Sweep],
    baseline: &[f64],
    job: &Job,
) -> Result<Vec<SweepResult>> {
    let changed = |sweep: &Sweep| if sweep.weights.is_some() { sample.rows.len() } else { 0 };
    let count = sweeps.iter().map(|sweep| sweep.points.len() + changed(sweep)).sum();
    let rows_of = |result: SweepResult| [result.means, result.changes].concat();
    let cells = combine_sweeps(sample, model, (sweeps, count), rows_of, job)?;
    let outputs = model.outputs();
    let (intercepts, cells) = cells.split_at(outputs);
    let mut cells = cells.iter().copied();
    let of_sweep = |sweep: &Sweep| {
        let means = cells.by_ref().take(sweep.points.len() * outputs).collect();
        let changes = cells.by_ref().take(changed(sweep) * outputs).zip(intercepts.iter().cycle());
        let mut changes: Vec<_> = changes.map(|(cell, intercept)| cell - intercept).collect();
        drop_rounding(&mut changes, baseline, outputs);
        SweepResult { means, changes, individual: Vec::new() }
    };
    Ok(sweeps.iter().map(of_sweep).collect())
}

fn cell_by_cell(
    sample: &Sample,
    model: &Combination,
    sweeps: &[Sweep],
    baseline: &[f64],
    job: &Job,
) -> Result<Vec<SweepResult>> {
    let outputs = model.outputs();
    let mut results: Vec<_> =
        sweeps.iter().map(|sweep| SweepResult::empty(sample, sweep, outputs)).collect();
    let unweighted: Vec<_> = sweeps.iter().map(|&sweep| Sweep { weights: None, ..sweep }).collect();
    let points: usize = sweeps.iter().map(|sweep| sweep.points.len()).sum();
    let widest = model.members().map(Model::outputs).fold(outputs, usize::max);
    let size = (BLOCK_CELLS / (points * widest)).max(1);
    for first in (0..sample.rows.len()).step_by(size) {
        let block = sample.block(first, size);
        let count = block.rows.len();
        let part = Sample { rows: block.rows, weights: None, individual: true };
        let cells = job.scaled(count as f64 / sample.rows.len() as f64, |job| {
            combine_sweeps(&part, model, (&unweighted, count * points), |r| r.individual, job)
        })?;
        let baseline = baseline.get(first * outputs..(first + count) * outputs).unwrap_or_default();
        let mut rest = &cells[outputs..];
        for (result, sweep) in results.iter_mut().zip(sweeps) {
            let (of_sweep, points) = (rest, sweep.points.len());
            rest = &rest[count * points * outputs..];
            let cell = |row, point, k| of_sweep[(row * points + point) * outputs + k];
            result.append(SweepResult::of_cells(&block, sweep, baseline, outputs, cell));
        }
    }
    Ok(results)
}
