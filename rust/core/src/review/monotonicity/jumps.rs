//! The curves of trees as the jumps between their steps, at a cost that ignores the other points.

use rayon::prelude::*;

use super::{Moves, ROUNDING, moves_of};
use crate::Result;
use crate::data::matrix::Rows;
use crate::effects::partial_dependence::Sweep;
use crate::effects::to_outputs;
use crate::models::model::Model;
use crate::models::offset::add_offsets;
use crate::runtime::job::{Job, Watch};
use crate::trees::TreeModel;
use crate::trees::perturb::add_leaves;
use crate::trees::perturb::grid::{Columns, Grid, RowPaths, Walk};

/// The pairs of a row and a tree in a block, each of which makes a few jumps.
const BLOCK_PAIRS: usize = 1 << 17;

/// What is added to one margin from one point on.
#[derive(Clone, Copy)]
struct Jump {
    point: u32,
    margin: u32,
    size: f64,
}

/// Each row's moves, if the model is trees and the sweep has ascending values of one column.
pub fn largest_moves(
    model: &dyn Model,
    rows: Rows<'_>,
    sweep: &Sweep,
    job: &Job,
) -> Result<Option<Vec<Moves>>> {
    let is_ascending = sweep.columns.len() == 1 && sweep.points.cells().is_sorted_by(|a, b| a < b);
    let fits = is_ascending && rows.width() == model.inputs() && sweep.columns[0] < rows.width();
    let Some(trees) = model.trees().or(model.trees_before_offsets()).filter(|_| fits) else {
        return Ok(None);
    };
    let grid = Grid::new(sweep.columns, sweep.points, None, None);
    let wanted = (0..rows.width()).map(|column| column == sweep.columns[0]).collect();
    let kernel = Kernel { trees, has_offsets: model.trees().is_none(), grid, wanted };
    let size = (BLOCK_PAIRS / trees.ensemble().trees().len().max(1)).clamp(16, 2048);
    let size = size.min(rows.len().div_ceil(job.threads())).max(1);
    let found = job.watched(|watch| {
        let of_block = |cells| {
            let block = Rows::new(cells, rows.width());
            let moves = kernel.moves(block, watch);
            watch.advance(block.len() as f64 / rows.len() as f64);
            moves
        };
        let blocks = rows.cells().par_chunks(size * rows.width());
        blocks.filter(|_| !watch.stopped()).flat_map_iter(of_block).collect()
    })?;
    Ok(Some(found))
}

struct Kernel<'a> {
    trees: &'a TreeModel,
    /// Whether the rows end in offsets.
    has_offsets: bool,
    grid: Grid,
    /// Whether each column is the one that is swept.
    wanted: Vec<bool>,
}

impl Kernel<'_> {
    fn moves(&self, rows: Rows<'_>, watch: &Watch) -> Vec<Moves> {
        let ensemble = self.trees.ensemble();
        let (width, axis) = (ensemble.outputs(), &self.grid.axes[0]);
        let columns = Columns { cells: rows.by_column(), rows: rows.len() };
        let mut margins = ensemble.intercepts().repeat(rows.len());
        let (mut jumps, mut walk) = (vec![Vec::new(); rows.len()], Walk::default());
        for tree in ensemble.trees().iter().take_while(|_| !watch.stopped()) {
            let paths = RowPaths::new(tree, &columns, &self.wanted);
            add_leaves(tree, &paths.leaves, &mut margins);
            for (node, entering) in paths.entries([axis.column, None]) {
                walk.run(
                    (tree, node),
                    (&columns, entering),
                    &self.grid.axes,
                    |leaf, rows, runs| {
                        for row in rows.iter().map(|&row| usize::from(row)) {
                            let values = tree.leaf_values(leaf).iter();
                            let changes = values.zip(tree.leaf_values(paths.leaves[row]));
                            for ((new, old), margin) in changes.zip(tree.outputs.start as u32..) {
                                for run in runs[0].iter().filter(|_| new != old) {
                                    jumps[row].push(Jump {
                                        point: run.start,
                                        margin,
                                        size: new - old,
                                    });
                                    jumps[row].push(Jump {
                                        point: run.end,
                                        margin,
                                        size: old - new,
                                    });
                                }
                            }
                        }
                    },
                );
            }
        }
        let mut sums = JumpSums::new(axis.len() as usize, width);
        let each = rows.iter().zip(margins.chunks_exact_mut(width)).zip(&jumps);
        let of_row = |((row, margins), jumps): ((&[f64], &mut [f64]), &Vec<Jump>)| {
            if self.has_offsets {
                add_offsets(row, width, margins);
            }
            let (starts, steps) = sums.steps(margins, jumps);
            moves_of(&to_outputs(self.trees.head(), steps), |step| starts[step], ROUNDING[0])
        };
        each.map(of_row).collect()
    }
}

/// Puts a row's jumps in order, by a bit for each point. It is all zeros between rows.
struct JumpSums {
    points: usize,
    /// Points × margins, with the end of the axis as a last point.
    sizes: Vec<f64>,
    marks: Vec<u64>,
}

impl JumpSums {
    fn new(points: usize, width: usize) -> Self {
        Self { points, sizes: vec![0.0; (points + 1) * width], marks: vec![0; points / 64 + 1] }
    }

    /// The first point of each step, and steps × margins. It changes `margins`, the row's own.
    fn steps(&mut self, margins: &mut [f64], jumps: &[Jump]) -> (Vec<u32>, Vec<f64>) {
        let width = margins.len();
        self.marks[0] = 1;
        for &Jump { point, margin, size } in jumps {
            self.sizes[point as usize * width + margin as usize] += size;
            self.marks[point as usize / 64] |= 1 << (point % 64);
        }
        let mut starts = Vec::with_capacity(jumps.len() + 1);
        let mut steps = Vec::with_capacity(jumps.len() + width);
        for (word, marks) in self.marks.iter_mut().enumerate() {
            while *marks != 0 {
                let point = 64 * word + marks.trailing_zeros() as usize;
                *marks &= *marks - 1;
                let sizes = margins.iter_mut().zip(&mut self.sizes[point * width..]);
                sizes.for_each(|(margin, size)| *margin += std::mem::take(size));
                if point < self.points {
                    starts.push(point as u32);
                    steps.extend(margins.iter());
                }
            }
        }
        (starts, steps)
    }
}
