//! Partial dependence from the structure of trees.
//!
//! A block's rows go down each tree once, for all sweeps. From the first splits on a swept column
//! they [walk](Walk) on with the points, and each leaf adds its value to a rectangle of a
//! [`DifferenceGrid`], in place of the row's own leaf. Where the outputs are sums of trees, a
//! leaf's rows count as their total weight, so the cost is that of rows plus points. Otherwise each
//! row keeps its margins, and the link is applied for each row and each distinct cell.

use rayon::prelude::*;

use super::{Block, Sample, Sweep, SweepResult, drop_rounding};
use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::effects::to_outputs;
use crate::models::model::Model;
use crate::models::offset::add_offsets;
use crate::runtime::job::{Job, Watch};
use crate::trees::perturb::grid::{Columns, DifferenceGrid, Grid, RowPaths, Walk};
use crate::trees::perturb::{add_leaves, splits};
use crate::trees::{Ensemble, Split, Tree, TreeModel};

/// The max pairs of a row and a tree, or cells of rows, in a block.
const BLOCK_PAIRS: usize = 1 << 22;
/// The margins of a sweep that a block aims at, where each row keeps its own.
const BLOCK_MARGINS: usize = 3 << 17;
/// The max results of blocks that wait to be added.
const WAVE_CELLS: usize = 1 << 22;
/// Beyond this many nodes, looking for points that no split tells apart takes longer than it saves.
const FEW_NODES: usize = 1 << 18;

/// The number of points at which traversing the trees takes as long as predicting a row at each.
pub fn break_even_points(model: &TreeModel) -> usize {
    let trees = model.ensemble().trees();
    let splits = trees.iter().map(|tree| tree.nodes.len() / 2).sum::<usize>() as f64;
    let (count, width) = (trees.len() as f64, model.inputs() as f64);
    let steps = count * (splits / count.max(1.0) + 1.0).log2();
    // Measured in nanoseconds. Small trees are scanned, and large ones descended.
    let predicting = (0.3 * count + 0.009 * splits).min(1.5 * steps) + 3.0 * width;
    ((2.0 * count + 2.5 * steps + width) / predicting) as usize
}

pub fn run(
    sample: &Sample,
    model: &TreeModel,
    has_offsets: bool,
    sweeps: &[Sweep],
    job: &Job,
) -> Result<Vec<SweepResult>> {
    let (ensemble, count) = (model.ensemble(), sample.rows.len());
    let empty = |sweep| SweepResult::empty(sample, sweep, model.outputs());
    let mut results: Vec<_> = sweeps.iter().map(empty).collect();
    if sweeps.is_empty() || count == 0 {
        return Ok(results);
    }
    let is_additive = model.head().is_identity();
    let nodes: usize = ensemble.trees().iter().map(|tree| tree.nodes.len()).sum();
    let splits = (!is_additive || nodes <= FEW_NODES).then(|| splits_by_column(ensemble));
    let grid = |s: &Sweep| Grid::new(s.columns, s.points, s.weights, splits.as_deref());
    let grids: Vec<_> =
        job.watched(|watch| sweeps.par_iter().filter(|_| !watch.stopped()).map(grid).collect())?;
    let can_pool = |sweep: &Sweep| sweep.columns.len() == 1 || sweep.weights.is_none();
    let pooled = is_additive && !sample.individual && sweeps.iter().all(can_pool);
    let mut wanted = vec![false; ensemble.features()];
    sweeps.iter().flat_map(|sweep| sweep.columns).for_each(|&column| wanted[column] = true);
    let kernel = Kernel { model, has_offsets, sweeps, grids: &grids, wanted, pooled };

    // The size of a block sets the order of sums, so it does not depend on the threads.
    let trees = ensemble.trees().len().max(1);
    let cells = grids.iter().map(|grid| grid.cells.len()).max().unwrap_or(1);
    let points: usize = sweeps.iter().map(|sweep| sweep.points.len()).sum();
    let target_size = match pooled {
        true => (2 * nodes / trees).max(points / sweeps.len() / 4).max(2048),
        false => (BLOCK_MARGINS / (cells * ensemble.outputs())).max(nodes / trees / 16).max(32),
    };
    let held = if pooled { 1 } else { cells * ensemble.outputs() };
    let per_row = trees.max(ensemble.features()).max(held).max(sweeps.len());
    let per_row = per_row.max(if sample.individual { points * model.outputs() } else { 0 });
    let size = target_size.min(BLOCK_PAIRS / per_row).clamp(1, RowPaths::MAX_ROWS);
    let size = count.div_ceil(count.div_ceil(size));
    let wave = (2 * BLOCK_PAIRS / (size * per_row)).min(WAVE_CELLS / (points * model.outputs()));

    let firsts: Vec<_> = (0..count).step_by(size).collect();
    for firsts in firsts.chunks(wave.clamp(1, 4 * job.threads())) {
        let blocks: Vec<_> = job.watched(|watch| {
            let compute = |&first: &usize| kernel.compute(&sample.block(first, size), count, watch);
            firsts.par_iter().with_max_len(1).map(compute).collect()
        })?;
        for block in blocks {
            results.iter_mut().zip(block).for_each(|(result, part)| result.append(part));
        }
    }
    Ok(results)
}

fn splits_by_column(ensemble: &Ensemble) -> Vec<Vec<&Split>> {
    let mut by_column = vec![Vec::new(); ensemble.features()];
    splits(ensemble.trees()).for_each(|split| by_column[split.feature as usize].push(split));
    by_column
}

struct Kernel<'a> {
    model: &'a TreeModel,
    /// Whether the rows end in offsets.
    has_offsets: bool,
    sweeps: &'a [Sweep<'a>],
    grids: &'a [Grid],
    /// Whether each column is swept.
    wanted: Vec<bool>,
    /// Whether the rows of a leaf count as their total weight.
    pooled: bool,
}

/// A block with the paths of its unchanged rows.
struct Traced<'a> {
    block: &'a Block<'a>,
    ensemble: &'a Ensemble,
    columns: Columns,
    paths: Vec<RowPaths>,
    /// Rows × margins.
    margins: Vec<f64>,
    watch: &'a Watch,
}

impl Kernel<'_> {
    /// Each sweep's part from a block, out of `count` rows in all.
    fn compute(&self, block: &Block, count: usize, watch: &Watch) -> Vec<SweepResult> {
        let (ensemble, rows) = (&**self.model.ensemble(), block.rows.len());
        let columns = Columns { cells: block.rows.by_column(), rows };
        let trees = ensemble.trees().par_iter().filter(|_| !watch.stopped());
        let paths: Vec<_> = trees.map(|tree| RowPaths::new(tree, &columns, &self.wanted)).collect();
        if watch.stopped() {
            return Vec::new();
        }
        let mut margins = ensemble.intercepts().repeat(rows);
        for (tree, paths) in ensemble.trees().iter().zip(&paths) {
            add_leaves(tree, &paths.leaves, &mut margins);
        }
        if self.has_offsets {
            let each = block.rows.iter().zip(margins.chunks_exact_mut(ensemble.outputs()));
            each.for_each(|(row, margins)| add_offsets(row, ensemble.outputs(), margins));
        }
        let traced = Traced { block, ensemble, columns, paths, margins, watch };
        let each = |(sweep, grid)| {
            let result = match self.pooled {
                true => traced.pooled(sweep, grid),
                false => traced.row_by_row(self.model, sweep, grid),
            };
            watch.advance(rows as f64 / count as f64);
            result
        };
        let sweeps = self.sweeps.par_iter().zip(self.grids).with_max_len(1);
        sweeps.filter(|_| !watch.stopped()).map(each).collect()
    }
}

impl Traced<'_> {
    fn trees(&self) -> impl Iterator<Item = (&Tree, &RowPaths)> {
        self.ensemble.trees().iter().zip(&self.paths).take_while(|_| !self.watch.stopped())
    }

    fn pooled(&self, sweep: &Sweep, grid: &Grid) -> SweepResult {
        let (width, weights) = (self.ensemble.outputs(), self.block.weights.as_slice());
        let equal = weights.iter().all(|&weight| weight == weights[0]).then(|| weights[0]);
        let weight_of = |rows: &[u16]| match equal {
            Some(weight) => weight * rows.len() as f64,
            None => rows.iter().map(|&row| weights[usize::from(row)]).sum(),
        };
        let mut base = vec![0.0; width];
        for (margins, weight) in self.margins.chunks_exact(width).zip(weights) {
            base.iter_mut().zip(margins).for_each(|(sum, margin)| *sum += weight * margin);
        }
        let (mut totals, mut walk) = (DifferenceGrid::new(grid, &base), Walk::default());
        let mut changes = vec![0.0; if sweep.weights.is_some() { self.margins.len() } else { 0 }];
        for (tree, paths) in self.trees() {
            let old = |row: u16, k: usize| tree.leaf_values(paths.leaves[usize::from(row)])[k];
            for (node, rows) in paths.entries(grid.axes.each_ref().map(|axis| axis.column)) {
                for (k, output) in tree.outputs.clone().enumerate() {
                    let terms = rows.iter().map(|&row| weights[usize::from(row)] * old(row, k));
                    totals.add_everywhere(output, -terms.sum::<f64>());
                }
                walk.run((tree, node), (&self.columns, rows), &grid.axes, |leaf, rows, runs| {
                    let weight = weight_of(rows);
                    let before = |value: u32| grid.weight_before[value as usize];
                    for (k, (output, value)) in
                        tree.outputs.clone().zip(tree.leaf_values(leaf)).enumerate()
                    {
                        totals.add(runs, std::iter::once(output), weight * value);
                        if !changes.is_empty() {
                            let point_weight: f64 =
                                runs[0].iter().map(|r| before(r.end) - before(r.start)).sum();
                            for &row in rows {
                                changes[usize::from(row) * width + output] +=
                                    point_weight * (value - old(row, k));
                            }
                        }
                    }
                });
            }
        }
        let sums = totals.finish();
        let sums_at = |&i: &u32| &sums[i as usize * width..][..width];
        let means = grid.point_cells.iter().flat_map(sums_at).copied().collect();
        SweepResult { means, changes, individual: Vec::new() }
    }

    fn row_by_row(&self, model: &TreeModel, sweep: &Sweep, grid: &Grid) -> SweepResult {
        let width = self.ensemble.outputs();
        let (mut totals, mut walk) = (DifferenceGrid::new(grid, &self.margins), Walk::default());
        for (tree, paths) in self.trees() {
            for (node, rows) in paths.entries(grid.axes.each_ref().map(|axis| axis.column)) {
                for (k, output) in tree.outputs.clone().enumerate() {
                    for row in rows.iter().map(|&row| usize::from(row)) {
                        let baseline = tree.leaf_values(paths.leaves[row])[k];
                        totals.add_everywhere(row * width + output, -baseline);
                    }
                }
                walk.run((tree, node), (&self.columns, rows), &grid.axes, |leaf, rows, runs| {
                    for (output, &value) in tree.outputs.clone().zip(tree.leaf_values(leaf)) {
                        let lanes = rows.iter().map(|&row| usize::from(row) * width + output);
                        totals.add(runs, lanes, value);
                    }
                });
            }
        }
        let baseline = to_outputs(model.head(), self.margins.clone());
        let cells = to_outputs(model.head(), totals.finish());
        self.summarize(sweep, grid, &baseline, Rows::new(&cells, baseline.len()))
    }

    /// The result from the rows' outputs, unchanged and in each cell. Many points may share a cell.
    fn summarize(&self, sweep: &Sweep, grid: &Grid, baseline: &[f64], cells: Rows) -> SweepResult {
        let weights = &self.block.weights;
        let outputs = baseline.len() / weights.len();
        let mean = |cell: &[f64], k: usize| -> f64 {
            cell[k..].iter().step_by(outputs).zip(weights).map(|(value, w)| w * value).sum()
        };
        let of_cells = cells.iter().flat_map(|cell| (0..outputs).map(move |k| mean(cell, k)));
        let of_cells = Matrix::new(of_cells.collect(), outputs);
        let point_cells = || grid.point_cells.iter().map(|&cell| cell as usize);
        let means = of_cells.view().select(point_cells()).into_cells();
        let mut result = SweepResult { means, ..SweepResult::default() };
        if self.block.individual {
            result.individual = vec![0.0; grid.point_cells.len() * baseline.len()];
            let curves = result.individual.chunks_exact_mut(grid.point_cells.len() * outputs);
            for (curve, first) in curves.zip((0..).step_by(outputs)) {
                for k in 0..outputs {
                    let each = curve[k..].iter_mut().step_by(outputs).zip(point_cells());
                    each.for_each(|(value, cell)| *value = cells.row(cell)[first + k]);
                }
            }
        }
        if let Some(point_weights) = sweep.weights {
            let mut cell_weights = vec![0.0; cells.len()];
            point_cells().zip(point_weights).for_each(|(cell, w)| cell_weights[cell] += w);
            result.changes = vec![0.0; baseline.len()];
            for (cell, weight) in cells.iter().zip(cell_weights) {
                let each = result.changes.iter_mut().zip(cell).zip(baseline);
                each.for_each(|((change, new), old)| *change += weight * (new - old));
            }
            drop_rounding(&mut result.changes, baseline, outputs);
        }
        result
    }
}
