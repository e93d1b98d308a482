//! The values of a column at which the output of trees can change.

use crate::Result;
use crate::data::matrix::Rows;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::trees::perturb::splits;
use crate::trees::{Predicate, Split};

/// For each column, ascending values such that the output is constant up to the first, from above
/// each up to the next, and above the last. `None` unless the model is made of trees on its columns.
pub fn thresholds(model: &dyn Model) -> Option<Vec<Vec<f64>>> {
    let mut by_column = vec![Vec::new(); model.inputs()];
    collect(model, &mut by_column)?;
    for thresholds in &mut by_column {
        thresholds.sort_unstable_by(f64::total_cmp);
        thresholds.dedup();
    }
    Some(by_column)
}

fn collect(model: &dyn Model, by_column: &mut [Vec<f64>]) -> Option<()> {
    if let Some(combination) = model.combination() {
        return combination.members().try_for_each(|member| collect(member, by_column));
    }
    let mut add = |split: &Split| {
        // Features beyond the columns are statistics of categories, whose points are their levels.
        let Some(thresholds) = by_column.get_mut(split.feature as usize) else { return };
        match &split.predicate {
            Predicate::AtMost(threshold) => thresholds.push(*threshold),
            Predicate::Within(spans) => {
                thresholds.extend(spans.iter().flat_map(|span| [span.low.next_down(), span.high]));
            }
        }
    };
    let trees = match model.statistics() {
        Some(statistics) => {
            statistics.conditions().for_each(&mut add);
            statistics.transformed()?.last().trees()?
        }
        None => model.trees()?,
    };
    splits(trees.ensemble().trees()).for_each(add);
    Some(())
}

/// Whether a column's points are known to be the same to the model as those before them.
///
/// That is known for trees behind a transform that gives the column features of its own. Each of
/// `rows` is one row with a point in that column.
pub fn repeats(model: &dyn Model, column: usize, rows: Rows<'_>, job: &Job) -> Result<Vec<bool>> {
    let mut repeats = vec![false; rows.len()];
    let Some(model) = model.transformed() else { return Ok(repeats) };
    let of_column = model.exclusive_features().into_iter().nth(column).flatten();
    let (Some(of_column), Some(thresholds)) = (of_column, thresholds(model.last())) else {
        return Ok(repeats);
    };
    let features = model.features(rows, job)?;
    let bin = |row: usize, feature: usize| {
        let value = features.row(row)[feature];
        (!value.is_nan()).then(|| thresholds[feature].partition_point(|&cut| cut < value))
    };
    for (row, repeats) in repeats.iter_mut().enumerate().skip(1) {
        *repeats = of_column.iter().all(|&feature| bin(row, feature) == bin(row - 1, feature));
    }
    Ok(repeats)
}
