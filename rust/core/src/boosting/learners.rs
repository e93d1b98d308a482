//! The weak learners: each turns a term's histogram into a direction in which its scores may move.
//!
//! A mean of the stumps at all cuts is a smooth curve. Weighting them by a power of their gains
//! sharpens it towards the best stump.

use super::bags::{Bags, Derivatives};
use super::histogram::Cell;

/// A way to fit a term's gradients.
#[derive(Clone, Copy, Debug)]
pub(super) enum Learner {
    /// The mean of all stumps, weighted by their gains squared this many times, or equally.
    /// For a pair, a stump has one cut on each feature.
    Stumps(Option<u32>),
    /// A Newton step for each cell, with the ridge penalty times this.
    Cells(f32),
}

/// The stumps of one histogram.
#[derive(Default)]
pub(super) struct Stumps {
    /// The sums over all cells up to each one.
    cumulative: Vec<Derivatives>,
    /// For each cut, its gain as a share of the best, and its differences (see [`Self::fit`]).
    stumps: Vec<(Bags, [Bags; 4])>,
    shape: [usize; 2],
}

impl Stumps {
    /// Fits a stump at each cut of a table whose gradients sum to zero.
    ///
    /// A stump is stored as its value in the last quadrant, and what is added to that in the first
    /// rows, the first columns, and both.
    #[inline(always)]
    pub fn fit(&mut self, cells: &[Cell], shape: [usize; 2], penalty: f32) {
        let ([height, width], cumulative) = (shape, &mut self.cumulative);
        cumulative.clear();
        for (i, row) in cells.chunks_exact(width).take(height).enumerate() {
            let mut sum = Derivatives::default();
            for (j, cell) in row.iter().enumerate() {
                sum = sum + cell.train;
                cumulative.push(if i > 0 { sum + cumulative[(i - 1) * width + j] } else { sum });
            }
        }
        self.shape = shape;
        self.stumps.clear();
        let (last_row, mut best) = (&cumulative[(height - 1) * width..], Bags::splat(1e-30));
        let total = last_row[width - 1];
        for row in cumulative.chunks_exact(width).take((height - 1).max(1)) {
            for (&both, &left) in row[..width - 1].iter().zip(last_row) {
                let stump = if height == 1 {
                    let right = total - left;
                    let [l, r] = [left.newton_step(penalty), right.newton_step(penalty)];
                    (l * left.gradient + r * right.gradient, [r, Bags::ZERO, l - r, Bags::ZERO])
                } else {
                    let (top, bottom) = (row[width - 1] - both, left - both);
                    let last = total - left - top;
                    let [a, b] = [both.newton_step(penalty), top.newton_step(penalty)];
                    let [c, d] = [bottom.newton_step(penalty), last.newton_step(penalty)];
                    let gain = a * both.gradient + b * top.gradient;
                    let gain = gain + c * bottom.gradient + d * last.gradient;
                    (gain, [d, b - d, c - d, a - b - c + d])
                };
                best = best.max(stump.0);
                self.stumps.push(stump);
            }
        }
        let inverse = Bags::splat(1.0) / best;
        for stump in &mut self.stumps {
            // Smaller shares would underflow when they are raised, which is slow.
            stump.0 = (stump.0 * inverse).max(Bags::splat(0.01));
        }
    }

    /// Writes the weighted mean of the stumps into the cells that they were fitted to.
    #[inline(always)]
    pub fn mean(&self, squarings: Option<u32>, direction: &mut [Bags]) {
        let [height, width] = self.shape;
        let (last_row, mut total) = ((height - 1) * width, Bags::splat(1e-30));
        let direction = &mut direction[..height * width];
        direction.fill(Bags::ZERO);
        let mut constant = Bags::ZERO;
        for (i, stumps) in self.stumps.chunks_exact((width - 1).max(1)).enumerate() {
            let mut first_rows = Bags::ZERO;
            for (j, &(gain, differences)) in stumps.iter().enumerate() {
                let mut weight = if squarings.is_some() { gain } else { Bags::splat(1.0) };
                for _ in 0..squarings.unwrap_or(0) {
                    weight = weight * weight;
                }
                total += weight;
                constant += weight * differences[0];
                first_rows += weight * differences[1];
                direction[last_row + j] += weight * differences[2];
                direction[i * width + j] += weight * differences[3];
            }
            direction[i * width + width - 1] += first_rows;
        }
        direction[last_row + width - 1] += constant;
        let scale = Bags::splat(1.0) / total;
        for i in (0..height).rev() {
            let mut sum = Bags::ZERO;
            for cell in (i * width..(i + 1) * width).rev() {
                sum += direction[cell] * scale;
                direction[cell] = if i + 1 < height { sum + direction[cell + width] } else { sum };
            }
        }
    }
}
