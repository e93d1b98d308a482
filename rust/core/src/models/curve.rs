//! A piecewise linear function of vectors, for isotonic calibration.
//!
//! Such a curve is level nearly everywhere, so most values are read from a grid in one step.

use fearless_simd::{f64x8, mask8x64, prelude::*, u8x64};

use crate::runtime::simd::Lanes;

/// The number of equal cells into which the curve's range is cut.
const GRID_CELLS: usize = 2048;

/// Adding this rounds to an integer, and leaves that in the lowest bits.
const ROUNDER: f64 = (1u64 << 52) as f64;
/// The most vectors of one call, whose lanes a byte can count.
pub(super) const MAX_VECTORS: usize = 32;

/// A piecewise linear function that is constant beyond its ends.
pub(super) struct Curve {
    segments: Vec<Segment>,
    bounds: [f64; 2],
    cells_per_unit: f64,
    /// For each cell of the grid, the first segment that reaches into it.
    first_segments: Box<[u32; GRID_CELLS]>,
    /// For each cell, the curve's value if it is level there, and otherwise NaN.
    levels: Box<[f64; GRID_CELLS]>,
}

struct Segment {
    start: f64,
    end: f64,
    value: f64,
    slope: f64,
}

impl Curve {
    /// Takes ascending points, of which the first and the last differ.
    pub fn new(x: &[f64], y: &[f64]) -> Self {
        let last = x.len() - 1;
        let segment = |i: usize| {
            let (end, next) = if i < last { (x[i + 1], y[i + 1]) } else { (f64::INFINITY, y[i]) };
            let slope = if end > x[i] { (next - y[i]) / (end - x[i]) } else { 0.0 };
            Segment { start: x[i], end, value: y[i], slope }
        };
        let cells_per_unit = (GRID_CELLS - 1) as f64 / (x[last] - x[0]);
        let first_in = |cell: usize| {
            let starts_before =
                |&start: &f64| cell_of((start - x[0]) * cells_per_unit + ROUNDER) < cell;
            x.partition_point(starts_before).saturating_sub(1)
        };
        let level = |cell: usize| {
            let values = &y[first_in(cell)..=last.min(first_in(cell + 1) + 1)];
            if values.iter().all(|&value| value == values[0]) { values[0] } else { f64::NAN }
        };
        Self {
            segments: (0..=last).map(segment).collect(),
            bounds: [x[0], x[last]],
            cells_per_unit,
            first_segments: Box::new(std::array::from_fn(|cell| first_in(cell) as u32)),
            levels: Box::new(std::array::from_fn(level)),
        }
    }

    /// Writes the curve's values.
    #[inline(always)]
    pub fn apply<S: Simd>(&self, simd: S, arguments: &[Lanes], results: &mut [Lanes]) {
        let (low, high) = (f64x8::splat(simd, self.bounds[0]), f64x8::splat(simd, self.bounds[1]));
        for (argument, result) in arguments.iter().zip(&mut *results) {
            let distance = argument.load(simd).max(low).min(high) - low;
            (distance * self.cells_per_unit + ROUNDER).store_slice(&mut result.0);
        }
        for result in &mut *results {
            result.0.iter_mut().for_each(|lane| *lane = self.levels[cell_of(*lane)]);
        }
        let (mut sloped, mut count) = ([0; 8 * MAX_VECTORS], 0);
        let mut positions = u8x64::from_fn(simd, |lane| lane as u8);
        for results in results.chunks(8) {
            let mut found = 0;
            for (i, result) in results.iter().enumerate() {
                found |= result.load(simd).is_nan().to_bitmask() << (8 * i);
            }
            positions
                .compress(mask8x64::from_bitmask(simd, found))
                .store_slice(&mut sloped[count..][..64]);
            count += found.count_ones() as usize;
            positions += 64;
        }
        for &position in &sloped[..count] {
            let (i, lane) = (usize::from(position / 8), usize::from(position % 8));
            results[i].0[lane] = self.interpolate(arguments[i].0[lane]);
        }
    }

    #[inline(always)]
    fn interpolate(&self, argument: f64) -> f64 {
        let [low, high] = self.bounds;
        let argument = argument.clamp(low, high);
        let cell = cell_of((argument - low) * self.cells_per_unit + ROUNDER);
        let mut index = self.first_segments[cell] as usize;
        // The first steps are hard to predict, so they take no branch.
        for _ in 0..2 {
            index += usize::from(argument >= self.segments[index].end);
        }
        while argument >= self.segments[index].end {
            index += 1;
        }
        let Segment { start, value, slope, .. } = self.segments[index];
        value + slope * (argument - start)
    }
}

/// The cell in the lowest bits of a position on the grid plus [`ROUNDER`].
#[inline(always)]
fn cell_of(rounded: f64) -> usize {
    rounded.to_bits() as usize % GRID_CELLS
}
