//! Divides a tree among the kernels, at the minimum [estimated cost](super::cost_model).
//!
//! A subtree gets one look-up table, full or sparse; or its two sides get tables separately; or its
//! root is traversed and each side again takes the cheaper option. One bottom-up pass finds the
//! optimum. Nothing here depends on threads or on a clock, so the same call always adds the same
//! numbers in the same order.

use std::sync::Arc;

use super::cost_model::Workload;
use super::flat_tree::{FlatTree, SplitNode};
use super::lookup::WIDTH;
use super::patterns::PatternWeights;
use super::subtree::{PathStep, Subtree};
use super::subtree_shape::{PathShape, SubtreeShape, variety};
use super::superset_sums::SupersetSums;

/// A kernel that serves a subtree by its rows' patterns.
#[derive(Clone, Copy)]
pub enum Kernel {
    Lookup,
    LongLeaf,
    /// With the number of distinct patterns that a block is expected to have.
    SparseLookup {
        patterns: f64,
    },
}

pub enum Part {
    Subtree(Kernel, Subtree),
    /// What is left, for path-dependent or interventional traversal.
    Traversed(FlatTree),
}

impl Part {
    /// The most memory that the part takes while it is built.
    pub fn bytes(&self, workload: &Workload) -> usize {
        let (columns, background) = (workload.columns, workload.background.unwrap_or(0));
        let (kernel, subtree) = match self {
            Part::Subtree(kernel, subtree) => (kernel, subtree),
            Part::Traversed(tree) => {
                return size_of_val(&tree.nodes[..]) + size_of_val(&tree.values[..]);
            }
        };
        let (bits, width) = (subtree.bits(), subtree.columns(columns).count());
        let values = match kernel {
            Kernel::Lookup => width.next_multiple_of(WIDTH) << bits,
            Kernel::LongLeaf => SupersetSums::count(columns.interactions) << bits,
            // Its columns, and its copy of each node.
            Kernel::SparseLookup { .. } => width + bits * (6 + 2 * subtree.tree.outputs.len()),
        };
        // A subtree, its splits and its part of the flat tree take about 1 kB.
        values * size_of::<f64>() + PatternWeights::bytes(bits, background) + 1024
    }
}

#[derive(Clone, Copy, Default)]
struct Choice {
    shape: SubtreeShape,
    /// The minimum cost without traversal.
    tabulated: f64,
    /// The kernel that then serves the whole subtree, unless its sides are served separately.
    whole: Option<Kernel>,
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

fn cheapest(options: [(f64, Option<Kernel>); 3]) -> (f64, Option<Kernel>) {
    options.into_iter().min_by(|one, other| one.0.total_cmp(&other.0)).expect("there are options")
}

/// The choice for the root, and for the two children of each split node.
fn choose(tree: &FlatTree, workload: &Workload) -> (Choice, Vec<[Choice; 2]>) {
    let outputs = tree.outputs.len();
    // The probability that one of two independent rows passes each player on the path to a node.
    let either = |fraction: f64| fraction * (2.0 - fraction) + f64::MIN_POSITIVE;
    let below = |above: PathShape, node: &SplitNode, side| PathShape {
        depth: node.depth() + 1,
        players: node.players as usize,
        reach: above.reach * either(node.fraction(side)) / either(node.earlier_fraction),
        variety: above.variety * variety(node.fraction(side)) / variety(node.earlier_fraction),
    };
    let root = PathShape { depth: 0, players: 0, reach: 1.0, variety: 1.0 };
    let mut paths = vec![root; tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate() {
        for side in (0..2).filter(|&side| node.children[side] != 0) {
            paths[node.children[side] as usize] = below(paths[index], node, side);
        }
    }
    let sparse = |above: &PathShape, shape: &SubtreeShape| {
        let (cost, patterns) = workload.sparse_table_cost(above, shape, outputs);
        (cost, Some(Kernel::SparseLookup { patterns }))
    };
    let leaf_choice = |above: PathShape| {
        let shape = workload.leaf_shape(&above, outputs);
        let (tabulated, whole) = cheapest([
            (workload.table_cost(&above, &shape, outputs), Some(Kernel::Lookup)),
            (workload.long_leaf_cost(above.players, outputs), Some(Kernel::LongLeaf)),
            sparse(&above, &shape),
        ]);
        let traversed = workload.traversal_cost(tree, above.players, above.reach, true);
        Choice { shape, tabulated, whole, traversed }
    };

    let mut choices = vec![[Choice::default(); 2]; tree.nodes.len()];
    let mut by_slot = vec![Choice::default(); tree.slots()];
    for (index, (node, above)) in tree.nodes.iter().zip(&paths).enumerate().rev() {
        choices[index] = [0, 1].map(|side| match node.children[side] {
            0 => leaf_choice(below(*above, node, side)),
            _ => by_slot[node.child_slot(side)],
        });
        let [left, right] = &choices[index];
        let shape = SubtreeShape::join(node, &left.shape, &right.shape);
        let (tabulated, whole) = cheapest([
            (workload.table_cost(above, &shape, outputs), Some(Kernel::Lookup)),
            (left.tabulated + right.tabulated, None),
            sparse(above, &shape),
        ]);
        let root_cost = workload.traversal_cost(tree, node.players as usize, above.reach, false);
        let traversed = root_cost + left.cost() + right.cost();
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
        if let Some(kernel) = choice.whole.filter(|_| !traversed) {
            parts.push(Part::Subtree(kernel, Subtree::new(tree.clone(), path.clone())));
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
