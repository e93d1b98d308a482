//! Proves from a model's structure that, for every row, its output never falls or never rises.
//!
//! A tree does not fall if, wherever two neighbouring points part at a split, no leaf of the earlier
//! exceeds a leaf of the later that the same row can reach. Sums, positive weights and increasing
//! links keep that. A sum can be monotone although its trees are not, so a failed proof shows nothing.

use crate::data::matrix::Rows;
use crate::models::combination::{Combination, Step};
use crate::models::linear::LinearTerms;
use crate::models::link::{Head, Link, Selection};
use crate::models::model::Model;
use crate::trees::perturb::splits;
use crate::trees::{Node, Predicate, Split, Tree, TreeModel};

/// The search gives up on a tree after this many steps, or at this depth.
const MAX_STEPS: usize = 1 << 20;
const MAX_DEPTH: usize = 256;
/// The share of a value by which a library's rounding may break its own constraint.
const ROUNDING: f64 = 1e-12;

/// Whether a quantity may fall, and whether it may rise, from one point to a later one.
pub type Trend = [bool; 2];

const FLAT: Trend = [false; 2];
const ANY: Trend = [true; 2];

/// The trend of each output as `column` takes `points` in turn, with any values in the others.
pub fn trends(model: &dyn Model, column: usize, points: &[f64]) -> Vec<Trend> {
    let unknown = || vec![ANY; model.outputs()];
    if column >= model.inputs() || points.is_empty() {
        return unknown();
    }
    if let Some(combination) = model.combination() {
        return of_combination(combination, column, points).unwrap_or_else(unknown);
    }
    if let Some(terms) = LinearTerms::of(model) {
        let of_margin = |k| of_values(points.iter().map(|&point| terms.term(column, point, k)));
        let margins: Vec<_> = (0..terms.head().margins()).map(of_margin).collect();
        return after_head(&margins, terms.head());
    }
    // CatBoost's trees read a column as it is, unless it is part of a statistic.
    let behind_statistics = model.statistics().and(model.transformed()).and_then(|model| {
        let is_plain = model.exclusive_features()[column].as_deref() == Some(&[column]);
        model.last().trees().filter(|_| is_plain)
    });
    model.trees().or(behind_statistics).map_or_else(unknown, |t| of_trees(t, column as u32, points))
}

/// Whether the output is an increasing link of linear terms without steps in this column, so that
/// what holds at two points holds at all.
pub fn is_affine(model: &dyn Model, column: usize) -> bool {
    match model.combination() {
        Some(combination) => combination.members().all(|member| is_affine(member, column)),
        None => LinearTerms::of(model).is_some_and(|terms| !terms.has_steps(column)),
    }
}

fn either(a: Trend, b: Trend) -> Trend {
    [a[0] | b[0], a[1] | b[1]]
}

fn times(trend: Trend, factor: f64) -> Trend {
    if factor < 0.0 { [trend[1], trend[0]] } else { trend }
}

fn exceeds(a: f64, b: f64) -> bool {
    let is_within = a - b <= ROUNDING * a.abs().max(b.abs());
    !is_within
}

fn of_values(values: impl Iterator<Item = f64> + Clone) -> Trend {
    let steps = values.clone().zip(values.skip(1));
    steps.fold(FLAT, |trend, (a, b)| either(trend, [exceeds(a, b), exceeds(b, a)]))
}

fn after_head(margins: &[Trend], head: &Head) -> Vec<Trend> {
    let linked = |k: usize| match head.link() {
        Link::Logistic(scale) | Link::Exponential(scale) => times(margins[k], scale),
        Link::Softmax => {
            let others = margins.iter().enumerate().filter(|other| other.0 != k);
            others.fold(margins[k], |trend, (_, &other)| either(trend, times(other, -1.0)))
        }
        Link::Identity | Link::Softplus | Link::SignedSquare | Link::Isolation { .. } => margins[k],
    };
    match head.selection() {
        Selection::Outputs(chosen) => chosen.iter().map(|&k| linked(k)).collect(),
        Selection::Complement(_) => vec![times(linked(0), -1.0)],
        Selection::Label(_) => vec![ANY],
    }
}

fn of_combination(model: &Combination, column: usize, points: &[f64]) -> Option<Vec<Trend>> {
    let (step, head) = model.step_and_head();
    let mut sums = vec![FLAT; head.margins()];
    let curves = match step {
        Some(Step::Interpolation(curves)) => curves.as_slice(),
        Some(_) => return None,
        None => &[],
    };
    for (member, weights) in model.members().zip(model.weights()) {
        let of_member = trends(member, column, points);
        weights
            .iter()
            .for_each(|&(from, to, w)| sums[to] = either(sums[to], times(of_member[from], w)));
    }
    for (sum, (_, values)) in sums.iter_mut().zip(curves) {
        *sum = match of_values(values.iter().copied()) {
            ANY => ANY,
            [falls, _] => times(*sum, if falls { -1.0 } else { 1.0 }),
        };
    }
    Some(after_head(&sums, head))
}

fn of_trees(model: &TreeModel, column: u32, points: &[f64]) -> Vec<Trend> {
    let width = model.ensemble().outputs();
    let mut margins = vec![FLAT; width];
    let (mut alone, is_ascending) = (Vec::new(), points.is_sorted());
    for tree in model.ensemble().trees() {
        let features = || splits(std::slice::from_ref(tree)).map(|split| split.feature);
        if tree.outputs.clone().all(|k| margins[k] == ANY) || !features().any(|f| f == column) {
            continue;
        }
        if features().all(|f| f == column) {
            alone.push(tree);
            continue;
        }
        for (output, trend) in margins[tree.outputs.clone()].iter_mut().enumerate() {
            for (may_move, sign) in trend.iter_mut().zip([1.0, -1.0]).filter(|each| !*each.0) {
                let mut search = Search::new(tree, (column, is_ascending), output, sign);
                *may_move = !search.never_falls(0, points, 0);
            }
        }
    }
    // Trees of this column alone are the same for all rows, so only their sum must be monotone.
    let (mut sums, mut row) = (vec![0.0; points.len() * width], vec![0.0; model.inputs()]);
    for (sums, &point) in sums.chunks_exact_mut(width).zip(points) {
        row[column as usize] = point;
        for tree in &alone {
            let values =
                sums[tree.outputs.clone()].iter_mut().zip(tree.leaf_values(tree.leaf(&row)));
            values.for_each(|(sum, value)| *sum += value);
        }
    }
    for (k, trend) in margins.iter_mut().enumerate() {
        let curve: Vec<_> = Rows::new(&sums, width).column(k).collect();
        *trend = either(*trend, of_values(curve.into_iter()));
    }
    after_head(&margins, model.head())
}

/// The search of one tree for two leaves that would make one output, times a sign, fall.
struct Search<'a> {
    tree: &'a Tree,
    column: u32,
    is_ascending: bool,
    /// The least and the greatest leaf below each node.
    ranges: Vec<[f64; 2]>,
    /// The splits on other columns that the row has passed, and whether it went left.
    path: Vec<(&'a Split, bool)>,
    steps: usize,
}

impl<'a> Search<'a> {
    fn new(tree: &'a Tree, (column, is_ascending): (u32, bool), output: usize, sign: f64) -> Self {
        let mut ranges = vec![[0.0; 2]; tree.nodes.len()];
        for (index, node) in tree.nodes.iter().enumerate().rev() {
            ranges[index] = match *node {
                Node::Leaf(leaf) => [sign * tree.leaf_values(leaf)[output]; 2],
                Node::Split { children, .. } => {
                    let [left, right] = children.map(|child| ranges[child as usize]);
                    [left[0].min(right[0]), left[1].max(right[1])]
                }
            };
        }
        Self { tree, column, is_ascending, ranges, path: Vec::new(), steps: 0 }
    }

    fn gives_up(&mut self, depth: usize) -> bool {
        self.steps += 1;
        self.steps > MAX_STEPS || depth > MAX_DEPTH
    }

    /// Whether the subtree at `node` never falls over these consecutive points.
    fn never_falls(&mut self, node: u32, mut points: &[f64], depth: usize) -> bool {
        let Node::Split { split, children } = &self.tree.nodes[node as usize] else { return true };
        if points.len() < 2 || self.gives_up(depth) {
            return points.len() < 2;
        }
        if split.feature != self.column {
            return self.both_ways(split, |search, side| {
                search.never_falls(children[side], points, depth + 1)
            });
        }
        loop {
            let left = split.goes_left(points[0]);
            let is_alike = |point: &f64| split.goes_left(*point) == left;
            let count = match split.predicate {
                Predicate::AtMost(_) if self.is_ascending => points.partition_point(is_alike),
                _ => points.iter().take_while(|point| is_alike(point)).count(),
            };
            let ((run, rest), side) = (points.split_at(count), usize::from(!left));
            let into_next = |search: &mut Self, &next: &f64| {
                let ends = [(children[side], run[count - 1]), (children[1 - side], next)];
                search.is_at_most(ends, depth + 1)
            };
            let holds = rest.first().is_none_or(|next| into_next(self, next))
                && self.never_falls(children[side], run, depth + 1);
            if !holds || rest.is_empty() {
                return holds;
            }
            points = rest;
        }
    }

    /// Whether the first subtree at its point is at most the second at its own, for every row.
    fn is_at_most(&mut self, ends: [(u32, f64); 2], depth: usize) -> bool {
        let [first, second] = ends.map(|(node, _)| self.ranges[node as usize]);
        if !exceeds(first[1], second[0]) {
            return true;
        }
        let tree = self.tree;
        let inner = ends.iter().enumerate().find_map(|(end, &(node, _))| {
            match &tree.nodes[node as usize] {
                Node::Split { split, children } => Some((end, split, children)),
                Node::Leaf(_) => None,
            }
        });
        let Some((end, split, children)) = inner.filter(|_| !self.gives_up(depth)) else {
            return false;
        };
        let descend = |search: &mut Self, side: usize| {
            let mut ends = ends;
            ends[end].0 = children[side];
            search.is_at_most(ends, depth + 1)
        };
        match split.feature == self.column {
            true => descend(self, usize::from(!split.goes_left(ends[end].1))),
            false => self.both_ways(split, descend),
        }
    }

    /// Whether `holds` on each side of a split that the row can take.
    fn both_ways(&mut self, split: &'a Split, holds: impl Fn(&mut Self, usize) -> bool) -> bool {
        (0..2).all(|side| {
            self.path.push((split, side == 0));
            let is_fine = !self.is_possible(split.feature) || holds(self, side);
            self.path.pop();
            is_fine
        })
    }

    /// Whether some value of a feature takes the path. If so, the least such value is tried.
    fn is_possible(&self, feature: u32) -> bool {
        let of_feature = || self.path.iter().filter(|(split, _)| split.feature == feature);
        let takes_path =
            |value: f64| of_feature().all(|&(split, left)| split.goes_left(value) == left);
        let has_start = |(split, _): &(&Split, bool)| match &split.predicate {
            Predicate::AtMost(threshold) => takes_path(threshold.next_up()),
            Predicate::Within(spans) => {
                spans.iter().any(|span| takes_path(span.low) || takes_path(span.high.next_up()))
            }
        };
        takes_path(f64::NAN) || takes_path(f64::NEG_INFINITY) || of_feature().any(has_start)
    }
}
