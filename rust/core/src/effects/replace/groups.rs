//! Runs some groups of a perturbation on other rows or another model, and gathers their outputs.

use super::{Perturbation, PerturbedOutputs, Sink};
use crate::Result;
use crate::data::matrix::{Matrix, Rows};

/// Some groups, by their indices and as lists of columns.
#[derive(Default)]
pub struct Groups {
    pub indices: Vec<usize>,
    pub columns: Vec<Vec<usize>>,
}

impl PerturbedOutputs {
    /// The outputs of some rows if no replacement changed them.
    pub(super) fn unchanged(input: &Perturbation, rows: Vec<usize>, baseline: Vec<f64>) -> Self {
        let count = input.groups.len() * input.n_replacements;
        let repeated =
            baseline.chunks(baseline.len() / rows.len()).flat_map(|row| row.repeat(count));
        Self { rows, variants: repeated.collect(), baseline }
    }
}

/// For each of some rows and each of its replacements, the row with all groups replaced.
pub fn edited_rows(input: &Perturbation, indices: &[usize]) -> Matrix {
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
    pub fn perturb(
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
            for ((&row, variants), original) in
                found.rows.iter().zip(by_row).zip(found.baseline.chunks(outputs))
            {
                // Each kernel rounds its own way, and a variant that changes nothing must equal
                // the baseline to the bit.
                let baseline = &block.baseline[row * outputs..][..outputs];
                for (&group, variants) in self.indices.iter().zip(variants.chunks(per_group)) {
                    let cells = &mut block.variants[(row * groups + group) * per_group..];
                    let unchanged = original.iter().zip(baseline).cycle();
                    for ((cell, &variant), (&original, &baseline)) in
                        cells.iter_mut().zip(variants).zip(unchanged)
                    {
                        *cell = if variant == original { baseline } else { variant };
                    }
                }
            }
        })
    }
}
