//! Accumulated local effects (ALE; Apley and Zhu, 2020): the moments of the local differences.
//!
//! A row falls in a cell of a feature, or of a pair. The cell has four corners, which give two
//! differences: second minus first, and fourth minus third. That covers a bin's edges, a level's
//! two neighbours and a rectangle, as repeated corners cost nothing. The differences are summed by
//! cell, so memory does not grow with the rows.

use super::replace::{MAX_GROUPS, Perturbation};
use crate::data::matrix::{Rows, same};
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::{Result, require};

/// The corners of a cell.
pub const CORNERS: usize = 4;
/// The sums for a cell and an output: of 1, a, b, a², b², ab, a³, b³, a⁴ and b⁴, for the
/// differences a and b. For a pair, a is the second difference less the first.
pub const MOMENTS: usize = 10;

/// With weights, those sums are taken with each weight to the power of 0, 1, 2, 3 and 4.
const WEIGHT_POWERS: usize = 5;

/// A column, cut into cells.
pub struct Cells {
    column: usize,
    cuts: Vec<f64>,
    corners: Vec<[f64; CORNERS]>,
}

impl Cells {
    /// A value's cell is the number of `cuts` below it. The cell after those is for missing values.
    pub fn new(column: usize, cuts: Vec<f64>, corners: Vec<[f64; CORNERS]>) -> Result<Self> {
        require!(corners.len() == cuts.len() + 2, "Each cell needs its corners.");
        Ok(Self { column, cuts, corners })
    }

    fn of(&self, row: &[f64]) -> usize {
        let value = row[self.column];
        if value.is_nan() { self.cuts.len() + 1 } else { self.cuts.partition_point(|&c| c < value) }
    }
}

/// For each feature, cells × outputs × powers of the weights × [`MOMENTS`]. A feature is one column
/// or more, whose cells are crossed; no column is in two. Each feature is a unit of progress.
pub fn moments(
    model: &dyn Model,
    rows: Rows<'_>,
    weights: Option<&[f64]>,
    features: &[Vec<Cells>],
    job: &Job,
) -> Result<Vec<Vec<f64>>> {
    require!(weights.is_none_or(|w| w.len() == rows.len()), "Each row needs a weight.");
    let (outputs, powers) = (model.outputs(), weights.map_or(1, |_| WEIGHT_POWERS));
    let cells = |axes: &Vec<Cells>| axes.iter().map(|axis| axis.corners.len()).product::<usize>();
    let mut sums: Vec<_> =
        features.iter().map(|f| vec![0.0; cells(f) * outputs * powers * MOMENTS]).collect();
    for (features, sums) in features.chunks(MAX_GROUPS).zip(sums.chunks_mut(MAX_GROUPS)) {
        let columns = |axes: &Vec<Cells>| axes.iter().map(|axis| axis.column).collect();
        // A corner that always repeats the one before it reuses its replacement.
        let corners = || features.iter().flatten().flat_map(|axis| &axis.corners);
        let mut slot_of = [0; CORNERS];
        for c in 1..CORNERS {
            slot_of[c] =
                slot_of[c - 1] + usize::from(!corners().all(|cell| same(cell[c - 1], cell[c])));
        }
        let count = slot_of[CORNERS - 1] + 1;
        let write_replacements = |row: usize, values: &mut [f64]| {
            let width = values.len() / count;
            for (i, axis) in features.iter().flatten().enumerate() {
                let corners = axis.corners[axis.of(rows.row(row))].into_iter().zip(slot_of);
                corners.for_each(|(value, slot)| values[slot * width + i] = value);
            }
        };
        let input = Perturbation {
            rows,
            groups: &features.iter().map(columns).collect::<Vec<_>>(),
            n_replacements: count,
            write_replacements: &write_replacements,
            needs_baseline: false,
            keeps_ties: false,
        };
        input.run(model, features.len() as f64, job, &mut |block| {
            let by_row = block.variants.chunks_exact(features.len() * count * outputs);
            for (variants, &row) in by_row.zip(&block.rows) {
                let (weight, row) = (weights.map_or(1.0, |weights| weights[row]), rows.row(row));
                let by_feature = variants.chunks_exact(count * outputs);
                for ((predicted, axes), sums) in by_feature.zip(features).zip(&mut *sums) {
                    let cell = axes.iter().fold(0, |c, axis| c * axis.corners.len() + axis.of(row));
                    let sums = &mut sums.as_chunks_mut::<MOMENTS>().0[cell * outputs * powers..];
                    for (k, sums) in sums.chunks_exact_mut(powers).take(outputs).enumerate() {
                        let corners = slot_of.map(|slot| predicted[slot * outputs + k]);
                        let (a, b) = (corners[1] - corners[0], corners[3] - corners[2]);
                        let (a, b) = if axes.len() > 1 { (b - a, b) } else { (a, b) };
                        let (aa, bb) = (a * a, b * b);
                        let mut terms =
                            [1.0, a, b, aa, bb, a * b, aa * a, bb * b, aa * aa, bb * bb];
                        for sums in sums {
                            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                            terms = terms.map(|term| term * weight);
                        }
                    }
                }
            }
        })?;
    }
    Ok(sums)
}
