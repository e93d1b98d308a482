//! A piecewise linear function of vectors, for isotonic calibration.
//!
//! A grid over its range gives each argument the next knot, whose two slopes cover the whole cell.
//! Only the few cells with several knots need a search.

use fearless_simd::{f64x4, f64x8, prelude::*};

use crate::runtime::simd::Lanes;

/// The number of equal cells into which the curve's range is cut.
const GRID_CELLS: usize = 2048;
/// Adding this rounds to an integer, and leaves that in the lowest bits.
const ROUNDER: f64 = (1u64 << 52) as f64;

/// Its x and y, and the slopes to its left and to its right. The last is NaN if the next knot is in
/// the same cell.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Knot([f64; 4]);

/// A piecewise linear function that is constant beyond its ends.
pub(super) struct Curve {
    knots: Vec<Knot>,
    bounds: [f64; 2],
    cells_per_unit: f64,
    /// For each cell, the first knot that is not before it, and that knot's index.
    grid: Box<[Knot; GRID_CELLS]>,
    indices: Box<[u32; GRID_CELLS]>,
}

impl Curve {
    /// Takes ascending points, of which the first and the last differ.
    pub fn new(x: &[f64], y: &[f64]) -> Self {
        let last = x.len() - 1;
        let cells_per_unit = (GRID_CELLS - 1) as f64 / (x[last] - x[0]);
        let cells: Vec<_> =
            x.iter().map(|v| cell_of((v - x[0]) * cells_per_unit + ROUNDER)).collect();
        let slope_before = |i: usize| match i > 0 && i <= last && x[i] > x[i - 1] {
            true => (y[i] - y[i - 1]) / (x[i] - x[i - 1]),
            false => 0.0,
        };
        let knot = |i: usize| {
            let is_crowded = i < last && cells[i + 1] == cells[i];
            let right = if is_crowded { f64::NAN } else { slope_before(i + 1) };
            Knot([x[i], y[i], slope_before(i), right])
        };
        let first_from = |cell| cells.partition_point(|&own| own < cell).min(last);
        Self {
            knots: (0..=last).map(knot).collect(),
            bounds: [x[0], x[last]],
            cells_per_unit,
            grid: Box::new(std::array::from_fn(|cell| knot(first_from(cell)))),
            indices: Box::new(std::array::from_fn(|cell| first_from(cell) as u32)),
        }
    }

    /// Writes the curve's value at `argument(i)` to each `results[i]`.
    #[inline(always)]
    pub fn apply<S: Simd>(
        &self,
        simd: S,
        argument: impl Fn(usize) -> f64x8<S>,
        results: &mut [Lanes],
    ) {
        let (low, high) = (f64x8::splat(simd, self.bounds[0]), f64x8::splat(simd, self.bounds[1]));
        for (i, result) in results.iter_mut().enumerate() {
            let distance = argument(i).max(low).min(high) - low;
            (distance * self.cells_per_unit + ROUNDER).store_slice(&mut result.0);
        }
        let (grid, mut total) = (&*self.grid, low);
        for (i, result) in results.iter_mut().enumerate() {
            let mut pairs = [low; 4];
            for (pair, cells) in pairs.iter_mut().zip(result.0.as_chunks::<2>().0) {
                let first = f64x4::load_array(simd, grid[cell_of(cells[0])].0);
                let second = f64x4::load_array(simd, grid[cell_of(cells[1])].0);
                *pair = first.combine(second);
            }
            // Two rounds turn the eight knots into a vector for each of their fields.
            let (first, second) =
                (pairs[0].deinterleave(pairs[1]), pairs[2].deinterleave(pairs[3]));
            let ((x, left), (y, right)) =
                (first.0.deinterleave(second.0), first.1.deinterleave(second.1));
            let argument = argument(i).max(low).min(high);
            let value = argument.simd_lt(x).select(left, right).mul_add(argument - x, y);
            value.store_slice(&mut result.0);
            total += value;
        }
        if total.is_nan().all_false() {
            return;
        }
        for (i, result) in results.iter_mut().enumerate() {
            let mut gaps = result.load(simd).is_nan().to_bitmask();
            while gaps != 0 {
                let lane = gaps.trailing_zeros() as usize % 8;
                result.0[lane] = self.search(argument(i).max(low).min(high).to_array()[lane]);
                gaps &= gaps - 1;
            }
        }
    }

    /// The curve's value within its bounds.
    #[inline(always)]
    fn search(&self, argument: f64) -> f64 {
        let cell = cell_of((argument - self.bounds[0]) * self.cells_per_unit + ROUNDER);
        let knots = &self.knots[self.indices[cell] as usize..];
        match knots.iter().find(|Knot([x, ..])| argument < *x) {
            Some(Knot([x, y, left, _])) => y + left * (argument - x),
            None => knots[knots.len() - 1].0[1],
        }
    }
}

/// The cell in the lowest bits of a position on the grid plus [`ROUNDER`].
#[inline(always)]
fn cell_of(rounded: f64) -> usize {
    rounded.to_bits() as usize % GRID_CELLS
}
