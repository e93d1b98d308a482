//! Partial dependence behind a transform, from sweeps of the last model's features.
//!
//! The rows and the points are transformed once. Trees are swept in one or two columns, so the
//! features of a column that has several, such as a one-hot code, are first folded into one.

use std::cmp::Ordering;

use super::{Sample, Sweep, SweepResult};
use crate::Result;
use crate::data::matrix::{Distinct, Matrix, Rows};
use crate::models::model::Model;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;
use crate::trees::TreeModel;
use crate::trees::import::{Source, fold_pipeline};

/// The max features that are held at a time.
const BLOCK_CELLS: usize = 1 << 22;
/// The max size of the table of a folded column: its distinct values times its features.
const FOLDED_CELLS: usize = 1 << 20;

/// A sweep of features.
#[derive(Clone)]
struct FeatureSweep<'a> {
    features: Vec<usize>,
    points: Matrix,
    weights: Option<&'a [f64]>,
}

/// Runs sweeps of columns that no derived feature depends on. `exclusive_features` has each column's.
pub fn run<'a>(
    sample: &Sample,
    model: &Transformed,
    exclusive_features: &[Option<Vec<usize>>],
    sweeps: &[Sweep<'a>],
    job: &Job,
) -> Result<Vec<SweepResult>> {
    let empty = |sweep| SweepResult::empty(sample, sweep, model.outputs());
    let mut results: Vec<_> = sweeps.iter().map(empty).collect();
    if sweeps.is_empty() || sample.rows.is_empty() {
        return Ok(results);
    }
    let features_of = |&column: &usize| exclusive_features[column].clone().unwrap_or_default();
    let mut sets: Vec<_> = sweeps.iter().flat_map(|s| s.columns).map(features_of).collect();
    sets.retain(|features| features.len() > 1);
    sets.sort_unstable();
    sets.dedup();
    let is_moving = |sweep: &Sweep| sweep.columns.iter().any(|c| !features_of(c).is_empty());
    let moving: Vec<_> = sweeps.iter().filter(|sweep| is_moving(sweep)).collect();
    let to_features = |sweep: &&Sweep<'a>| {
        let features: Vec<_> = sweep.columns.iter().flat_map(features_of).collect();
        let points = features_at_points(sweep, &features, model, sample.rows.slice(0..1), job)?;
        Ok(FeatureSweep { features, points, weights: sweep.weights })
    };
    let moving: Vec<_> = moving.iter().map(to_features).collect::<Result<_>>()?;

    let size = (BLOCK_CELLS / model.dependencies().len()).max(1);
    for first in (0..sample.rows.len()).step_by(size) {
        let block = sample.block(first, size);
        let (mut rows, mut moving) = (model.last_features(block.rows, job)?, moving.clone());
        let outputs = model.outputs();
        let baseline = match moving.len() < sweeps.len() {
            true => model.last().predict_borrowed(rows.view(), job)?,
            false => Vec::new(),
        };
        let trees = model.last().trees().filter(|_| !sets.is_empty());
        let folded = trees.map(|trees| fold(trees, &sets, &mut rows, &mut moving)).transpose()?;
        let last = folded.as_ref().map_or(model.last(), |trees| trees);
        let moving: Vec<_> = moving.iter().map(FeatureSweep::as_sweep).collect();
        let part = Sample { rows: rows.view(), weights: Some(&block.weights), ..*sample };
        let share = block.rows.len() as f64 / sample.rows.len() as f64;
        let mut found = job.scaled(share, |job| part.sweep(last, &moving, job))?.into_iter();
        for (result, sweep) in results.iter_mut().zip(sweeps) {
            let unchanged = |row, _, output| baseline[row * outputs + output];
            result.append(match is_moving(sweep) {
                true => found.next().expect("each sweep of features has a result"),
                false => SweepResult::of_cells(&block, sweep, &baseline, outputs, unchanged),
            });
        }
        job.advance(share * (sweeps.len() - moving.len()) as f64)?;
    }
    Ok(results)
}

/// Some features of a sweep's points, set into any one `row`.
pub fn features_at_points(
    sweep: &Sweep,
    features: &[usize],
    model: &Transformed,
    row: Rows<'_>,
    job: &Job,
) -> Result<Matrix> {
    let (size, mut cells) = ((BLOCK_CELLS / model.dependencies().len()).max(1), Vec::new());
    for points in sweep.points.cells().chunks(size * sweep.columns.len()) {
        let points = Rows::new(points, sweep.columns.len());
        let mut rows = row.select(std::iter::repeat_n(0, points.len()));
        for (index, point) in points.iter().enumerate() {
            let row = rows.row_mut(index);
            sweep.columns.iter().zip(point).for_each(|(&column, &value)| row[column] = value);
        }
        cells
            .extend(model.features(rows.view(), job)?.view().select_columns(features).into_cells());
    }
    Ok(Matrix::new(cells, features.len()))
}

impl FeatureSweep<'_> {
    fn as_sweep(&self) -> Sweep<'_> {
        Sweep { columns: &self.features, points: self.points.view(), weights: self.weights }
    }

    /// The positions of some features among the sweep's, if it has them.
    fn positions(&self, features: &[usize]) -> Option<Vec<usize>> {
        let start = self.features.iter().position(|&feature| feature == features[0])?;
        Some((start..start + features.len()).collect())
    }
}

/// Replaces each set of features with a code for their values, in the place of its first feature.
fn fold(
    model: &TreeModel,
    sets: &[Vec<usize>],
    rows: &mut Matrix,
    sweeps: &mut [FeatureSweep],
) -> Result<TreeModel> {
    let mut sources: Vec<_> = (0..model.inputs() as u32).map(Source::plain).collect();
    for features in sets {
        let mut values = rows.view().select_columns(features).into_cells();
        for sweep in sweeps.iter() {
            let points = sweep.positions(features).map(|p| sweep.points.view().select_columns(&p));
            values.extend(points.into_iter().flat_map(Matrix::into_cells));
        }
        let (levels, codes) = sorted_levels(Rows::new(&values, features.len()));
        if levels.view().cells().len() > FOLDED_CELLS {
            continue;
        }
        let starts: Vec<_> = (0..levels.view().len()).map(|code| code as f64).collect();
        for (index, &feature) in features.iter().enumerate() {
            let values: Vec<_> = levels.view().column(index).chain([f64::NAN]).collect();
            sources[feature] = Source::steps(features[0] as u32, &starts, &values)?;
        }
        let mut codes = codes.into_iter();
        let mut write_codes = |matrix: &mut Matrix, column: usize| {
            let rows = 0..matrix.view().len();
            rows.zip(&mut codes).for_each(|(row, code)| matrix.row_mut(row)[column] = code);
        };
        write_codes(rows, features[0]);
        for sweep in sweeps.iter_mut() {
            let Some(positions) = sweep.positions(features) else { continue };
            write_codes(&mut sweep.points, positions[0]);
            let folded = positions[0] + 1..positions[0] + features.len();
            let kept: Vec<_> = (0..sweep.features.len()).filter(|i| !folded.contains(i)).collect();
            sweep.points = sweep.points.view().select_columns(&kept);
            sweep.features.drain(folded);
        }
    }
    let ensemble = fold_pipeline(model.ensemble(), model.inputs(), &sources)?;
    TreeModel::new(ensemble.into(), model.head().clone())
}

/// The distinct rows, sorted so that each column has long runs, and each row's index among them.
fn sorted_levels(rows: Rows<'_>) -> (Matrix, Vec<f64>) {
    let Distinct { firsts, inverse } = Distinct::of(rows);
    let compare = |&a: &usize, &b: &usize| {
        let pairs = rows.row(firsts[a]).iter().zip(rows.row(firsts[b]));
        pairs.map(|(a, b)| a.total_cmp(b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut order: Vec<_> = (0..firsts.len()).collect();
    order.sort_unstable_by(compare);
    let mut codes = vec![0.0; order.len()];
    order.iter().enumerate().for_each(|(code, &level)| codes[level] = code as f64);
    let levels = rows.select(order.iter().map(|&level| firsts[level]));
    (levels, inverse.into_iter().map(|level| codes[level]).collect())
}
