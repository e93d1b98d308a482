//! One pass over the rows: apply the last step, and sum the derivatives in each cell of a term.

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::bags::{BAGS, Bags, Derivatives};
use super::loss::RowLoss;

/// The rows that are updated and then summed while they are in the first-level cache.
const BLOCK_ROWS: usize = 256;
/// A pass is divided into up to this many parts, whatever the number of threads.
const MAX_PARTS: usize = 16;
/// The rows that pay for handing a part to a thread, and for each cell of its own histogram.
const PART_ROWS: usize = 16_384;
const ROWS_PER_CELL: usize = 16;

/// For each fold, 1 in the bag that holds it out.
const HELD_OUT: [Bags; BAGS] = {
    let (mut masks, mut fold) = ([Bags::ZERO; BAGS], 0);
    while fold < BAGS {
        masks[fold].0[fold] = 1.0;
        fold += 1;
    }
    masks
};

/// The sums over the rows of a cell that each bag trains on, and over those that it holds out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cell {
    pub train: Derivatives,
    pub held_out: Derivatives,
}

/// The cell of each row in a term's table, which is stored row by row.
#[derive(Clone, Copy)]
pub(super) struct Grid<'a> {
    bins: [&'a [u8]; 2],
    stride: usize,
    pub shape: [usize; 2],
}

impl<'a> Grid<'a> {
    pub fn of_feature(bins: &'a [u8], count: usize) -> Self {
        Self { bins: [bins, bins], stride: 0, shape: [1, count] }
    }

    pub fn of_pair(bins: [&'a [u8]; 2], shape: [usize; 2]) -> Self {
        Self { bins, stride: shape[1], shape }
    }

    pub fn len(self) -> usize {
        self.shape[0] * self.shape[1]
    }

    #[inline(always)]
    pub fn cells(self, rows: Range<usize>) -> impl Iterator<Item = usize> + 'a {
        let bins = self.bins[0][rows.clone()].iter().zip(&self.bins[1][rows]);
        bins.map(move |(&i, &j)| usize::from(i) * self.stride + usize::from(j))
    }

    /// For each cell, the sum of its rows' values.
    pub fn sums(self, values: impl ExactSizeIterator<Item = f64>) -> Vec<f64> {
        let mut sums = vec![0.0; self.len()];
        self.cells(0..values.len()).zip(values).for_each(|(cell, value)| sums[cell] += value);
        sums
    }
}

/// A step that has not yet been applied to the rows.
pub(super) struct PendingStep<'a, State> {
    pub grid: Grid<'a>,
    pub changes: Vec<State>,
}

/// What every pass reads.
pub(super) struct Pass<'a, L> {
    pub loss: &'a L,
    pub folds: &'a [u8],
    pub simd: Level,
}

impl<L: RowLoss> Pass<'_, L> {
    /// Applies a step, if there is one, and leaves the histogram of a grid in `cells`.
    pub fn run(
        &self,
        states: &mut [L::State],
        step: Option<&PendingStep<'_, L::State>>,
        grid: Grid<'_>,
        cells: &mut Vec<Cell>,
    ) {
        let parts = (states.len() / (PART_ROWS + ROWS_PER_CELL * grid.len())).clamp(1, MAX_PARTS);
        let parts = 1 << parts.ilog2();
        let size = states.len().div_ceil(parts);
        let run_part = |(part, (states, cells)): (usize, (&mut [L::State], &mut [Cell]))| {
            dispatch!(self.simd, _ => {
                cells.fill(Cell::default());
                for (block, states) in states.chunks_mut(BLOCK_ROWS).enumerate() {
                    let first = part * size + block * BLOCK_ROWS;
                    if let Some(step) = step {
                        apply::<L>(step, first, states);
                    }
                    self.add(states, first, grid, cells);
                }
            })
        };
        cells.resize(cells.len().max(parts * grid.len()), Cell::default());
        let (all, used) = (cells, parts * grid.len());
        if parts == 1 {
            return run_part((0, (states, &mut all[..used])));
        }
        let tasks = states.par_chunks_mut(size).zip(all[..used].par_chunks_mut(grid.len()));
        tasks.enumerate().for_each(run_part);
        let (total, others) = all[..used].split_at_mut(grid.len());
        for part in others.chunks(grid.len()) {
            for (sum, cell) in total.iter_mut().zip(part) {
                (sum.train, sum.held_out) = (sum.train + cell.train, sum.held_out + cell.held_out);
            }
        }
    }

    /// Adds the rows from `first` on to a histogram.
    #[inline(always)]
    pub fn add(&self, states: &[L::State], first: usize, grid: Grid<'_>, cells: &mut [Cell]) {
        let rows = first..first + states.len();
        let located = grid.cells(rows.clone()).zip(&self.folds[rows.clone()]);
        for ((row, state), (cell, &fold)) in rows.zip(states).zip(located) {
            let (all, mask) = (self.loss.derivatives(state, row), HELD_OUT[fold as usize % BAGS]);
            let held_out =
                Derivatives { gradient: all.gradient * mask, hessian: all.hessian * mask };
            let cell = &mut cells[cell];
            (cell.train, cell.held_out) = (cell.train + (all - held_out), cell.held_out + held_out);
        }
    }
}

/// Applies a step to the rows from `first` on.
#[inline(always)]
pub(super) fn apply<L: RowLoss>(
    step: &PendingStep<'_, L::State>,
    first: usize,
    states: &mut [L::State],
) {
    for (cell, state) in step.grid.cells(first..first + states.len()).zip(states) {
        L::apply(state, &step.changes[cell]);
    }
}
