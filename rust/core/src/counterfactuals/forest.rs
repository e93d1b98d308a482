//! Sweeps of a tree ensemble: its exact output at every value of every feature, in one pass.
//!
//! The thresholds part each feature into cells. A row's path through a tree changes with one
//! feature only where it tests that feature, so each branch not taken is followed once, for the
//! cells that would take it. A sweep costs about trees × depth² steps, however many cells there are.

use std::hint::select_unpredictable;
use std::ops::Range;

use fearless_simd::Level;

use super::axis::Axis;
use super::goal::{Gauge, Reading};
use super::trials::{Move, Point, Probe, Trials, Window};
use crate::job::Watch;
use crate::matrix::{Matrix, Rows};
use crate::model::Model;
use crate::rng::Rng;
use crate::trees::{Node, Split, Test, TreeModel};

/// The model rows that a sweep counts as: about what it costs.
const SWEEP_ROWS: usize = 16;
/// Marks the place of a leaf's values, rather than of a fork.
const LEAF: u32 = 1 << 31;

/// Cells up to `cut` go to the first child.
#[derive(Clone, Copy)]
struct Fork {
    feature: u32,
    cut: u32,
    children: [u32; 2],
}

/// An ensemble over cells, which are numbered through all features.
pub(super) struct Forest<'a> {
    model: &'a TreeModel,
    /// The greatest value in each cell. A feature's last three are infinity, NaN for missing, and a
    /// spare one, so that the end of its cells is not the start of the next feature's.
    tops: Vec<f64>,
    /// Each feature's first cell, and then the number of cells.
    starts: Vec<usize>,
    forks: Vec<Fork>,
    values: Vec<f64>,
    roots: Vec<u32>,
    outputs: Vec<Range<usize>>,
}

/// The ascending values after which a test's answer changes.
fn turns(test: &Test) -> impl Iterator<Item = f64> {
    let (threshold, intervals) = match test {
        Test::AtMost(threshold) => (Some(*threshold), &[][..]),
        Test::Within(intervals) => (None, &intervals[..]),
    };
    let ends = intervals.iter().flat_map(|span| [span.low.next_down(), span.high]);
    ends.chain(threshold).map(|turn| turn + 0.0)
}

impl<'a> Forest<'a> {
    /// Lays out a model for searches that start from `rows`.
    pub fn new(model: &'a TreeModel, rows: Rows<'_>) -> Self {
        let trees = model.ensemble().trees();
        let mut thresholds = vec![rustc_hash::FxHashMap::default(); model.inputs()];
        for node in trees.iter().flat_map(|tree| &tree.nodes) {
            if let Node::Branch { split, .. } = node {
                let own = &mut thresholds[split.feature as usize];
                own.extend(turns(&split.test).map(|turn| (turn.to_bits(), 0)));
            }
        }
        let (mut tops, mut starts) = (Vec::new(), vec![0]);
        for own in &mut thresholds {
            own.insert(f64::INFINITY.to_bits(), 0);
            for top in crate::rule::cuts::sorted(own.keys().map(|&bits| f64::from_bits(bits))) {
                own.insert(top.to_bits(), tops.len() as u32);
                tops.push(top);
            }
            tops.extend([f64::NAN; 2]);
            starts.push(tops.len());
        }
        let (values, roots, outputs) = Default::default();
        // A detour that has arrived reads fork 0 without using it, so there is always one.
        let forks = vec![Fork { feature: 0, cut: 0, children: [0; 2] }];
        let mut forest = Self { model, tops, starts, forks, values, roots, outputs };
        // No edit makes a value missing, so most features need no fork for that.
        let lacks: Vec<_> = (0..rows.width()).map(|at| rows.column(at).any(f64::is_nan)).collect();
        let (mut places, mut runs) = (Vec::new(), Vec::new());
        for tree in trees {
            places.resize(tree.nodes.len(), 0);
            for (number, node) in tree.nodes.iter().enumerate().rev() {
                places[number] = match node {
                    Node::Leaf(leaf) => {
                        forest.values.extend_from_slice(tree.leaf_values(*leaf));
                        LEAF | (forest.values.len() - tree.outputs.len()) as u32
                    }
                    Node::Branch { split, children } => {
                        let feature = split.feature as usize;
                        let cells = turns(&split.test).map(|t| thresholds[feature][&t.to_bits()]);
                        let missing = forest.missing(feature) as u32;
                        let cells =
                            cells.chain([missing - 1]).chain(lacks[feature].then_some(missing));
                        forest.runs(split, cells, children.map(|c| places[c as usize]), &mut runs);
                        forest.fork(split.feature, &runs)
                    }
                };
            }
            forest.roots.push(places[0]);
            forest.outputs.push(tree.outputs.clone());
        }
        forest
    }

    /// Writes the runs of cells that a split treats alike: the last of each, and where they go.
    fn runs(
        &self,
        split: &Split,
        cells: impl Iterator<Item = u32>,
        children: [u32; 2],
        runs: &mut Vec<(u32, u32)>,
    ) {
        runs.clear();
        for cell in cells {
            let child = children[usize::from(!split.goes_left(self.tops[cell as usize]))];
            runs.pop_if(|run| run.1 == child);
            runs.push((cell, child));
        }
    }

    /// Forks that lead each run to its child, so that sets and missing values need no other test.
    fn fork(&mut self, feature: u32, runs: &[(u32, u32)]) -> u32 {
        if let [(_, child)] = runs {
            return *child;
        }
        let (lower, upper) = runs.split_at(runs.len() / 2);
        let children = [self.fork(feature, lower), self.fork(feature, upper)];
        self.forks.push(Fork { feature, cut: lower[lower.len() - 1].0, children });
        self.forks.len() as u32 - 1
    }

    fn missing(&self, feature: usize) -> usize {
        self.starts[feature + 1] - 2
    }

    fn cell(&self, feature: usize, value: f64) -> u32 {
        let (start, missing) = (self.starts[feature], self.missing(feature));
        let present = || start + self.tops[start..missing].partition_point(|&top| top < value);
        (if value.is_nan() { missing } else { present() }) as u32
    }
}

/// The cells `first..end` of one feature, on their way down a branch that the point does not take.
#[derive(Clone, Copy, Default)]
struct Detour {
    place: u32,
    feature: u32,
    first: u32,
    end: u32,
    tree: u32,
}

/// One worker's room for sweeps.
#[derive(Default)]
pub(super) struct Scratch {
    cells: Vec<u32>,
    /// The cells of each feature that are swept.
    spans: Vec<[u32; 2]>,
    /// Those of them that have followed the point through a tree, and that tree.
    following: Vec<([u32; 2], u32)>,
    /// The place of the point's own leaf in each tree.
    leaves: Vec<u32>,
    detours: Vec<Detour>,
    arrived: Vec<Detour>,
    /// For each cell, what the margins gain over the cell before. Zero between sweeps.
    jumps: Vec<f64>,
    jumped: Vec<bool>,
}

/// A tree model as one row's search sees it, inside a worker.
pub(super) struct Sweeper<'a> {
    pub forest: &'a Forest<'a>,
    pub scratch: &'a mut Scratch,
    pub gauge: Gauge,
    pub simd: Level,
    pub watch: &'a Watch,
    pub allowance: usize,
}

impl Sweeper<'_> {
    /// Follows the point to its leaves, and sends the other cells off where they part from it.
    fn follow_point(&mut self) {
        let Scratch { cells, spans, following, leaves, detours, .. } = self.scratch;
        following.clear();
        following.resize(cells.len(), ([0; 2], u32::MAX));
        leaves.clear();
        let mut count = 0;
        for (&root, tree) in self.forest.roots.iter().zip(0..) {
            let mut place = root;
            while place < LEAF {
                let Fork { feature, cut, children } = self.forest.forks[place as usize];
                let at = feature as usize;
                let [first, end] =
                    select_unpredictable(following[at].1 == tree, following[at].0, spans[at]);
                let parts = [[first, end.min(cut + 1)], [first.max(cut + 1), end]];
                let side = usize::from(cells[at] > cut);
                let [first, end] = parts[1 - side];
                if count == detours.len() {
                    detours.push(Detour::default());
                }
                detours[count] = Detour { place: children[1 - side], feature, first, end, tree };
                count += usize::from(first < end);
                following[at] = (parts[side], tree);
                place = children[side];
            }
            leaves.push(place - LEAF);
        }
        detours.truncate(count);
    }

    /// Takes all detours down together, a level at a time, so that no load waits for another.
    fn follow_detours(&mut self) {
        let Scratch { cells, detours, arrived, .. } = self.scratch;
        arrived.clear();
        let mut parted = Vec::new();
        while !detours.is_empty() {
            let (mut going, mut done) = (0, arrived.len());
            arrived.resize(done + detours.len(), Detour::default());
            for index in 0..detours.len() {
                let mut detour = detours[index];
                let is_done = detour.place >= LEAF;
                arrived[done] = detour;
                done += usize::from(is_done);
                let place = select_unpredictable(is_done, 0, detour.place);
                let Fork { feature, cut, children } = self.forest.forks[place as usize];
                let is_own = feature == detour.feature;
                let cell = select_unpredictable(is_own, detour.first, cells[feature as usize]);
                if is_own & (detour.first <= cut) & (cut + 1 < detour.end) & !is_done {
                    parted.push(Detour { place: children[1], first: cut + 1, ..detour });
                    detour.end = cut + 1;
                }
                detour.place = select_unpredictable(cell > cut, children[1], children[0]);
                detours[going] = detour;
                going += usize::from(!is_done);
            }
            arrived.truncate(done);
            detours.truncate(going);
            detours.append(&mut parted);
        }
    }

    /// Records what each detour's leaf changes, and returns the point's own margins.
    fn record_jumps(&mut self) -> Vec<f64> {
        let Forest { model, tops, values, outputs, .. } = self.forest;
        let Scratch { leaves, arrived, jumps, jumped, .. } = self.scratch;
        let mut margins = model.ensemble().intercepts().to_vec();
        let width = margins.len();
        jumps.resize(tops.len() * width, 0.0);
        jumped.resize(tops.len(), false);
        for &Detour { place, first, end, tree, .. } in &*arrived {
            let (new, old) = ((place - LEAF) as usize, leaves[tree as usize] as usize);
            let (first, end) = (first as usize, end as usize);
            for (offset, output) in outputs[tree as usize].clone().enumerate() {
                let change = values[new + offset] - values[old + offset];
                jumps[first * width + output] += change;
                jumps[end * width + output] -= change;
                jumped[first] |= change != 0.0;
                jumped[end] |= change != 0.0;
            }
        }
        for (&leaf, outputs) in leaves.iter().zip(outputs) {
            let sums = margins[outputs.clone()].iter_mut().zip(&values[leaf as usize..]);
            sums.for_each(|(sum, value)| *sum += value);
        }
        margins
    }

    /// Adds a move for each run of cells with the same margins, and clears their jumps.
    fn collect(
        &mut self,
        window: Window,
        axis: &Axis,
        own: f64,
        base: &[f64],
        moves: &mut Vec<Move>,
    ) {
        let Forest { model, tops, starts, .. } = self.forest;
        let Scratch { spans, jumps, jumped, .. } = self.scratch;
        let Window { feature, most } = window;
        let [mut first, end] = spans[feature].map(|cell| cell as usize);
        let (width, missing, paid) = (base.len(), self.forest.missing(feature), axis.cost(own));
        let mut room = [base, base, base].concat();
        let (sums, room) = room.split_at_mut(width);
        let (margins, outputs) = room.split_at_mut(width);
        let outputs = &mut outputs[..model.outputs()];
        while first < end {
            let own_jumps = sums.iter_mut().zip(&mut jumps[first * width..]);
            own_jumps.for_each(|(sum, jump)| *sum += std::mem::take(jump));
            jumped[first] = false;
            let stop = if first < missing { end.min(missing) } else { end };
            let next = (first + 1..stop).find(|&cell| jumped[cell]).unwrap_or(stop);
            let low = if first == starts[feature] {
                f64::NEG_INFINITY
            } else {
                tops[first - 1].next_up()
            };
            let value = if first == missing {
                Some(axis.origin)
            } else {
                axis.cheapest(low, tops[next - 1])
            };
            if let Some((value, cost)) = value.map(|v| (v, axis.cost(v))).filter(|v| v.1 < most) {
                margins.copy_from_slice(sums);
                model.head().apply(margins, outputs);
                moves.push(Move {
                    feature,
                    value,
                    extra: cost - paid,
                    reading: self.gauge.read(outputs),
                });
            }
            first = next;
        }
        jumps[end * width..][..width].fill(0.0);
        jumped[end] = false;
    }
}

impl Probe for Sweeper<'_> {
    const BREADTH: usize = usize::MAX;

    fn allowance(&mut self) -> &mut usize {
        &mut self.allowance
    }

    async fn read(&mut self, trials: Trials) -> Option<Vec<Reading>> {
        self.spend(trials.len()).filter(|()| !self.watch.stopped())?;
        let model = self.forest.model;
        let mut rows = Matrix::zeros(trials.len(), model.inputs());
        (0..trials.len()).for_each(|number| trials.write(number, rows.row_mut(number)));
        let mut outputs = vec![0.0; trials.len() * model.outputs()];
        model.predict_into(rows.view(), self.simd, &mut outputs);
        Some(outputs.chunks_exact(model.outputs()).map(|own| self.gauge.read(own)).collect())
    }

    async fn sweep(
        &mut self,
        point: &Point,
        windows: &[Window],
        axes: &[Axis],
        _: &mut Rng,
    ) -> Option<Vec<Move>> {
        self.spend(SWEEP_ROWS).filter(|()| !self.watch.stopped())?;
        let (forest, Scratch { cells, spans, .. }) = (self.forest, &mut *self.scratch);
        cells.clear();
        cells.extend(point.cells.iter().enumerate().map(|(at, &value)| forest.cell(at, value)));
        spans.clear();
        spans.resize(cells.len(), [0; 2]);
        for &Window { feature, most } in windows {
            let (low, high) = axes[feature].span(most);
            let [low, high, own] =
                [low, high, axes[feature].origin].map(|v| forest.cell(feature, v));
            spans[feature] = [low.min(own), high.max(own) + 1];
        }
        self.follow_point();
        self.follow_detours();
        let (margins, mut moves) = (self.record_jumps(), Vec::new());
        for &window in windows {
            let at = window.feature;
            self.collect(window, &axes[at], point.cells[at], &margins, &mut moves);
        }
        Some(moves)
    }
}
