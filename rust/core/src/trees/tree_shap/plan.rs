//! Divides a tree among the kernels, at the minimum [estimated cost](super::cost_model).
//!
//! A subtree gets one look-up table, or its two sides get tables separately, or its root is
//! traversed and each side again takes the cheaper option. One bottom-up pass finds the optimum.
//! Nothing here depends on threads or on a clock, so the same call always adds the same numbers in
//! the same order.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::bitset_leaf::BitsetLeaf;
use super::cost_model::{SubtreeShape, Workload};
use super::flat_tree::{FlatTree, SplitNode};
use super::lookup::WIDTH;
use super::subtree::{PathStep, Subtree};
use super::superset_sums::SupersetSums;

pub enum Part {
    Lookup(Subtree),
    LongLeaf(Subtree),
    BitsetLeaf(Subtree),
    /// What is left, for path-dependent or interventional traversal.
    Traversed(FlatTree),
}

impl Part {
    /// The memory that the part takes once it is built.
    pub fn bytes(&self, workload: &Workload) -> usize {
        let columns = workload.columns;
        match self {
            Part::Lookup(subtree) => {
                let tables = subtree.columns(columns).count().div_ceil(WIDTH);
                // A subtree, its splits and its part of the flat tree take about 1 kB.
                ((tables * size_of::<[f64; WIDTH]>()) << subtree.bits()) + 1024
            }
            Part::LongLeaf(subtree) => SupersetSums::bytes(columns.interactions) << subtree.bits(),
            Part::BitsetLeaf(leaf) => {
                BitsetLeaf::bytes(leaf.bits(), workload.background.unwrap_or(0))
            }
            Part::Traversed(tree) => size_of_val(&tree.nodes[..]) + size_of_val(&tree.values[..]),
        }
    }
}

type PartKind = fn(Subtree) -> Part;

#[derive(Clone, Copy, Default)]
struct Choice {
    shape: SubtreeShape,
    /// The minimum cost without traversal.
    tabulated: f64,
    /// The kind of part that then serves the whole subtree, unless its sides are served separately.
    whole: Option<PartKind>,
    /// The minimum cost if traversal reaches its root.
    traversed: f64,
}

impl Choice {
    fn is_traversed(&self) -> bool {
        self.traversed <= self.tabulated
    }

    fn cost(&self) -> f64 {
        self.traversed.min(self.tabulated)
    }
}

/// The choice for the root, and for the two children of each split node.
fn choose(tree: &FlatTree, workload: &Workload) -> (Choice, Vec<[Choice; 2]>) {
    let outputs = tree.outputs.len();
    // The probability that one of two independent rows passes each player on the path to a node.
    let either = |fraction: f64| fraction * (2.0 - fraction) + f64::MIN_POSITIVE;
    let onward =
        |node: &SplitNode, side| either(node.fraction(side)) / either(node.earlier_fraction);
    let mut reach = vec![1.0; tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate() {
        for side in (0..2).filter(|&side| node.children[side] != 0) {
            reach[node.children[side] as usize] = reach[index] * onward(node, side);
        }
    }
    let leaf_of = |players: usize| {
        let leaf_costs = workload.leaf_cost(players, outputs);
        let shape = SubtreeShape { leaves: 1, leaf_costs, ..SubtreeShape::default() };
        let options: [(f64, PartKind); 3] = [
            (workload.table_cost(players, players, &shape, outputs), Part::Lookup),
            (workload.long_leaf_cost(players, outputs), Part::LongLeaf),
            (workload.bitset_leaf_cost(players, outputs), Part::BitsetLeaf),
        ];
        let cheapest = options.into_iter().min_by(|one, other| one.0.total_cmp(&other.0));
        let (tabulated, part) = cheapest.expect("there are options");
        Choice { shape, tabulated, whole: Some(part), traversed: 0.0 }
    };
    let leaves: Vec<_> = (0..=tree.players).map(leaf_of).collect();

    let mut choices = vec![[Choice::default(); 2]; tree.nodes.len()];
    let mut by_slot = vec![Choice::default(); tree.slots()];
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        let players = node.players as usize;
        choices[index] = [0, 1].map(|side| match node.children[side] {
            0 => {
                let traversed =
                    workload.traversal_cost(tree, players, reach[index] * onward(node, side), true);
                Choice { traversed, ..leaves[players] }
            }
            _ => by_slot[node.child_slot(side)],
        });
        let [left, right] = &choices[index];
        let (one, other, new) = (&left.shape, &right.shape, usize::from(node.previous_slot == 0));
        let differ = usize::from(one.signature != other.signature);
        let shape = SubtreeShape {
            splits: 1 + one.splits + differ * other.splits,
            players: new + one.players + differ * other.players,
            leaves: one.leaves + other.leaves,
            leaf_costs: one.leaf_costs + other.leaf_costs,
            signature: FxBuildHasher.hash_one((node.split, one.signature, other.signature, 1)),
        };
        let whole = workload.table_cost(node.depth(), players - new, &shape, outputs);
        let separate = left.tabulated + right.tabulated;
        let root_cost = workload.traversal_cost(tree, players, reach[index], false);
        let traversed = root_cost + left.cost() + right.cost();
        let (tabulated, whole) =
            (whole.min(separate), (whole <= separate).then_some(Part::Lookup as _));
        by_slot[node.slot as usize] = Choice { shape, tabulated, whole, traversed };
    }
    (by_slot[0], choices)
}

/// The parts of a tree, and their estimated cycles for one call.
pub fn divide(tree: FlatTree, workload: &Workload) -> (Vec<Part>, f64) {
    if tree.nodes.is_empty() {
        return (Vec::new(), 0.0);
    }
    if workload.is_single_row() && workload.background.is_none() {
        // Costing the other options would take as long as ten such traversals.
        let cost = tree.nodes.len() as f64 * workload.traversal_cost(&tree, 0, 1.0, false);
        return (vec![Part::Traversed(tree)], cost);
    }
    let (root, choices) = choose(&tree, workload);
    if root.is_traversed() && choices.as_flattened().iter().all(Choice::is_traversed) {
        return (vec![Part::Traversed(tree)], root.cost());
    }
    let (tree, mut parts) = (Arc::new(tree), Vec::new());
    let (mut nodes, mut values) = (Vec::<SplitNode>::new(), Vec::new());
    // Each node comes with the step to it, its depth, and its parent's index if that is traversed.
    let mut pending: Vec<(Option<PathStep>, usize, Option<usize>)> = vec![(None, 0, Some(0))];
    let mut path = Vec::new();
    while let Some((step, depth, traversed_parent)) = pending.pop() {
        path.truncate(depth.saturating_sub(1));
        path.extend(step);
        let choice = step.map_or(&root, |(node, side)| &choices[node as usize][side]);
        let index = step.map_or(0, |(node, side)| tree.nodes[node as usize].children[side]);
        let is_leaf = index == 0 && step.is_some();
        let traversed = traversed_parent.is_some() && choice.is_traversed();
        if let (Some(parent), Some((_, side))) = (traversed_parent, step) {
            // Traversal sees a child that another kernel serves as a leaf of value 0.
            nodes[parent].children[side] =
                if traversed && !is_leaf { nodes.len() as u32 } else { 0 };
            let parent_values: &mut [[f64; 2]] =
                &mut values[parent * tree.outputs.len()..][..tree.outputs.len()];
            parent_values.iter_mut().filter(|_| !traversed).for_each(|values| values[side] = 0.0);
        }
        if let Some(part) = choice.whole.filter(|_| !traversed) {
            parts.push(part(Subtree::new(tree.clone(), path.clone())));
        } else if !is_leaf {
            let new_index = traversed.then_some(nodes.len());
            pending.extend([1, 0].map(|side| (Some((index, side)), depth + 1, new_index)));
            if traversed {
                nodes.push(tree.nodes[index as usize]);
                values.extend_from_slice(tree.values(index as usize));
            }
        }
    }
    if !nodes.is_empty() {
        parts.push(Part::Traversed(FlatTree::from_nodes(nodes, values, tree.outputs.clone())));
    }
    (parts, root.cost())
}
