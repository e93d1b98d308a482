//! Tables as row-major `f64` matrices.
//!
//! A missing value is NaN and a category is its code: 0, 1, 2, ...

mod column;
mod source;
mod sparse;

use std::ops::Range;

pub use column::{Column, Number};
pub use source::{ColumnSet, Layout, Source, ValueRange};
pub use sparse::{STORED_ZERO, Sparse};

/// A matrix that owns its cells.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    cells: Vec<f64>,
    width: usize,
}

/// A borrowed matrix.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    cells: &'a [f64],
    width: usize,
}

impl Matrix {
    /// Takes whole rows of `width` cells; `width` is at least 1.
    pub fn new(cells: Vec<f64>, width: usize) -> Self {
        assert!(width > 0 && cells.len().is_multiple_of(width), "cells must form whole rows");
        Self { cells, width }
    }

    /// A matrix of zeros.
    pub fn zeros(rows: usize, width: usize) -> Self {
        Self::new(vec![0.0; rows * width], width)
    }

    /// Borrows the matrix.
    pub fn view(&self) -> Rows<'_> {
        Rows { cells: &self.cells, width: self.width }
    }

    /// One row.
    #[inline]
    pub fn row(&self, index: usize) -> &[f64] {
        self.view().row(index)
    }

    /// One row, to write to.
    #[inline]
    pub fn row_mut(&mut self, index: usize) -> &mut [f64] {
        &mut self.cells[index * self.width..][..self.width]
    }

    /// All cells, row after row, to write to.
    pub fn cells_mut(&mut self) -> &mut [f64] {
        &mut self.cells
    }

    /// All cells, row after row.
    pub fn into_cells(self) -> Vec<f64> {
        self.cells
    }
}

impl<'a> Rows<'a> {
    /// Borrows whole rows of `width` cells; `width` is at least 1.
    pub fn new(cells: &'a [f64], width: usize) -> Self {
        assert!(width > 0 && cells.len().is_multiple_of(width), "cells must form whole rows");
        Self { cells, width }
    }

    /// The number of rows.
    #[inline]
    pub fn len(self) -> usize {
        self.cells.len() / self.width
    }

    /// Whether there are no rows.
    pub fn is_empty(self) -> bool {
        self.cells.is_empty()
    }

    /// The number of columns.
    #[inline]
    pub fn width(self) -> usize {
        self.width
    }

    /// All cells, row after row.
    #[inline]
    pub fn cells(self) -> &'a [f64] {
        self.cells
    }

    /// One row.
    #[inline]
    pub fn row(self, index: usize) -> &'a [f64] {
        &self.cells[index * self.width..][..self.width]
    }

    /// A range of rows.
    #[inline]
    pub fn slice(self, rows: Range<usize>) -> Self {
        Self { cells: &self.cells[rows.start * self.width..rows.end * self.width], ..self }
    }

    /// The rows in order.
    pub fn iter(self) -> std::slice::ChunksExact<'a, f64> {
        self.cells.chunks_exact(self.width)
    }

    /// One column, top to bottom.
    pub fn column(self, index: usize) -> impl ExactSizeIterator<Item = f64> + 'a {
        self.iter().map(move |row| row[index])
    }

    /// A copy of the chosen rows.
    pub fn select(self, rows: impl IntoIterator<Item = usize>) -> Matrix {
        let rows = rows.into_iter();
        let mut cells = Vec::with_capacity(rows.size_hint().0 * self.width);
        rows.for_each(|index| cells.extend_from_slice(self.row(index)));
        Matrix::new(cells, self.width)
    }

    /// A copy of the chosen columns, of which there is at least one.
    pub fn select_columns(self, columns: &[usize]) -> Matrix {
        let mut cells = Vec::with_capacity(self.len() * columns.len());
        self.iter().for_each(|row| cells.extend(columns.iter().map(|&column| row[column])));
        Matrix::new(cells, columns.len())
    }

    /// A copy with a row for each column. There must be at least one row.
    pub fn transposed(self) -> Matrix {
        Matrix::new(self.by_column(), self.len())
    }

    /// A copy of the cells, column after column.
    pub fn by_column(self) -> Vec<f64> {
        // A tile of rows stays in the first-level cache while its columns are written out.
        const TILE: usize = 64;
        let rows = self.len();
        let mut columns = vec![0.0; self.cells.len()];
        for first in (0..rows).step_by(TILE) {
            let tile = self.slice(first..rows.min(first + TILE));
            for (index, column) in columns.chunks_exact_mut(rows).enumerate() {
                column[first..]
                    .iter_mut()
                    .zip(tile.column(index))
                    .for_each(|(to, from)| *to = from);
            }
        }
        columns
    }
}

/// Whether two cells are the same to a model: exactly equal, or both missing.
#[inline]
pub fn same(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

/// A hash under which rows of [`same`] cells are equal. It is fixed across runs and machines.
#[inline]
pub fn fingerprint(row: &[f64]) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    // Each cell is hashed separately, so the multiplications do not wait for each other.
    let hashes = row.iter().zip(1u64..).map(|(&cell, position)| {
        let bits = if cell.is_nan() { u64::MAX } else { (cell + 0.0).to_bits() };
        let salt = position.wrapping_mul(ODD);
        let product = u128::from(bits ^ salt) * u128::from(salt.rotate_left(32) | 1);
        product as u64 ^ (product >> 64) as u64
    });
    hashes.fold(0, u64::wrapping_add)
}

/// The distinct rows of a matrix.
#[derive(Debug)]
pub struct Distinct {
    /// The index of each distinct row's first occurrence, in order.
    pub firsts: Vec<usize>,
    /// For each row, its index in `firsts`, as from `numpy.unique(return_inverse=True)`.
    pub inverse: Vec<usize>,
}

impl Distinct {
    /// Finds them in one pass.
    pub fn of(rows: Rows<'_>) -> Self {
        let mut seen = rustc_hash::FxHashMap::with_capacity_and_hasher(rows.len(), <_>::default());
        let mut firsts = Vec::new();
        let inverse = rows.iter().enumerate().map(|(index, row)| {
            let i = *seen.entry(fingerprint(row)).or_insert(firsts.len());
            let earlier = firsts.get(i).map(|&first| rows.row(first));
            if earlier.is_some_and(|earlier| earlier.iter().zip(row).all(|(&a, &b)| same(a, b))) {
                return i;
            }
            firsts.push(index);
            firsts.len() - 1
        });
        Self { inverse: inverse.collect(), firsts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinct_rows_treat_all_nans_as_equal_and_both_zeros_as_equal() {
        let cells = [f64::NAN, 0.0, 1.0, 0.0, -f64::NAN, -0.0, 0.0, 1.0];
        let distinct = Distinct::of(Rows::new(&cells, 2));
        assert_eq!((distinct.firsts, distinct.inverse), (vec![0, 1, 3], vec![0, 1, 0, 2]));
    }

    #[test]
    fn columns_hold_the_same_cells_across_tiles() {
        let cells: Vec<f64> = (0..450).map(f64::from).collect();
        let rows = Rows::new(&cells, 3);
        let expected: Vec<f64> = (0..3).flat_map(|index| rows.column(index)).collect();
        assert_eq!(rows.transposed().into_cells(), expected);
    }
}
