//! The terms of a linear model, summed over groups of columns.

use super::{LinearModel, check_finite, filled, term};
use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::models::link::Head;

impl LinearModel {
    /// What turns margins into outputs.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// The constant part of each margin.
    pub fn intercepts(&self) -> &[f64] {
        &self.intercepts
    }

    /// For each row, what each of `groups` groups of columns adds to each margin.
    pub fn grouped_terms(
        &self,
        rows: Rows<'_>,
        group_of: &[usize],
        groups: usize,
    ) -> Result<Matrix> {
        let margins = self.intercepts.len();
        let mut sums = Matrix::zeros(rows.len(), groups * margins);
        self.for_each_chunk(rows, |first, chunk| {
            for i in 0..chunk.rows.len() {
                let ((row, curves), sums) = (chunk.row(i), sums.row_mut(first + i));
                for (margin, weights) in self.weights.view().iter().enumerate() {
                    for (column, group) in group_of.iter().enumerate() {
                        let value = filled(row[column], self.fills[column]);
                        sums[group * margins + margin] += term(weights[column], value);
                    }
                }
                for (column, terms) in self.nonlinear_terms(row, curves) {
                    let sums = &mut sums[group_of[column] * margins..];
                    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                }
            }
        })?;
        Ok(Matrix::new(check_finite(sums.into_cells())?, groups * margins))
    }
}
