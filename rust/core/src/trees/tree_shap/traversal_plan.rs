//! The moves and constants of a [path-dependent](super::path_dependent) traversal, which do not
//! depend on the rows. They take several times the memory of the tree, so they are recomputed for
//! each block.

use std::array::from_fn;
use std::ops::Range;

use super::accumulator::Columns;
use super::flat_tree::{FlatTree, SplitNode, last_edges};
use super::quadrature::Point;
use crate::trees::keys::KeySplit;

/// A move of the traversal, by how many of the node's children are leaves.
#[derive(Clone, Copy)]
pub enum Move {
    TwoLeaves,
    EnterOneLeaf,
    ExitOneLeaf,
    EnterNoLeaf,
    SecondChild,
    ExitNoLeaf,
}

/// A split, seen from the child that is visited first: the left, unless that is a leaf.
pub struct NodeConstants<const Q: usize> {
    pub split: KeySplit,
    pub first_left: bool,
    pub depth: usize,
    pub previous_slot: usize,
    /// The slot of the first child.
    pub first: usize,
    /// The accumulator's column for the first output.
    pub column: usize,
    /// r, of the first child.
    pub fraction: f64,
    /// t/u and c/u² at each point.
    pub presence: [f64; Q],
    pub slope: [f64; Q],
    pub partners: Range<usize>,
}

/// Another player above a split, with which it interacts.
pub struct Partner {
    /// The accumulator's column of the pair, for the first output.
    pub column: usize,
    /// The slot of the player's last edge.
    pub slot: u32,
    /// That edge's index in `surplus`.
    pub edge: u32,
}

pub struct TraversalPlan<'a, const Q: usize> {
    pub tree: &'a FlatTree,
    pub points: [Point; Q],
    /// The number of nodes from the root on that each split on a new player, have a leaf of value 0
    /// on the right and a split on the left. Without interactions they need no moves: the values of
    /// their players follow from the output, and they are the first `partners`.
    pub chain: usize,
    /// Each with the index of its node.
    pub moves: Vec<(Move, u32)>,
    pub constants: Vec<NodeConstants<Q>>,
    pub partners: Vec<Partner>,
    /// Half the derivative of the logarithm of a reach, by a player that the row fails: −1/(1 − t).
    pub failing: [f64; Q],
    /// For each edge, half of the increase in that for a player that the row passes: 1/((1 − t)·u).
    pub surplus: Vec<[f64; Q]>,
}

impl<'a, const Q: usize> TraversalPlan<'a, Q> {
    #[inline(always)]
    pub fn new(tree: &'a FlatTree, points: &[Point], columns: Columns) -> Self {
        let points: [Point; Q] = from_fn(|q| points[q]);
        let inverses =
            |fraction: f64| points.map(|Point { t, .. }| 1.0 / (t + fraction * (1.0 - t)));
        let count = tree.nodes.len();
        let (mut moves, mut constants) = (Vec::with_capacity(3 * count), Vec::with_capacity(count));
        let (mut partners, mut surplus, mut edges) = (Vec::new(), Vec::new(), Vec::new());
        let (mut path, mut indices) = (Vec::<&SplitNode>::new(), Vec::new());
        let surplus_of = |fraction| {
            let inverses = inverses(fraction);
            from_fn(|q| 0.5 * inverses[q] / (1.0 - points[q].t))
        };
        let in_chain = |&(index, node): &(usize, &SplitNode)| {
            let is_zero = tree.values(index).iter().all(|values| values[1] == 0.0);
            node.previous_slot == 0 && node.children[0] != 0 && node.children[1] == 0 && is_zero
        };
        let chain = tree
            .nodes
            .iter()
            .enumerate()
            .filter(|_| !columns.interactions)
            .take_while(in_chain)
            .count();
        for (node, edge) in tree.nodes[..chain].iter().zip(0..) {
            let column = columns.single(node.player, tree.outputs.start);
            partners.push(Partner { column, slot: node.child_slot(0) as u32, edge });
            surplus.push(surplus_of(node.fraction(0)));
        }
        for (node, index) in tree.nodes.iter().zip(0..) {
            let first_partner = partners.len();
            if columns.interactions {
                last_edges(&path, node.slot as usize % 2, &mut edges);
                let others = edges.iter().filter(|(above, _)| above.player != node.player);
                partners.extend(others.map(|&(above, side)| Partner {
                    column: columns.pair(node.player, above.player, tree.outputs.start),
                    slot: above.child_slot(side) as u32,
                    edge: 2 * indices[above.depth()] + side as u32,
                }));
                surplus.extend([0, 1].map(|side| surplus_of(node.fraction(side))));
            }
            let (first, inverses) =
                (usize::from(node.children[0] == 0), inverses(node.earlier_fraction));
            constants.push(NodeConstants {
                split: node.split,
                first_left: first == 0,
                depth: node.depth(),
                previous_slot: node.previous_slot as usize,
                first: node.child_slot(first),
                column: columns.single(node.player, tree.outputs.start),
                fraction: [1.0 - node.right_fraction, node.right_fraction][first],
                presence: from_fn(|q| points[q].t * inverses[q]),
                slope: inverses.map(|inverse| node.earlier_fraction * inverse * inverse),
                partners: first_partner..partners.len(),
            });
            if (index as usize) < chain {
                continue;
            }
            let has_leaf = |node: &SplitNode| node.children.contains(&0);
            if node.children != [0, 0] {
                let step = if has_leaf(node) { Move::EnterOneLeaf } else { Move::EnterNoLeaf };
                moves.push((step, index));
                path.push(node);
                indices.push(index);
                continue;
            }
            moves.push((Move::TwoLeaves, index));
            while let (Some(&above), Some(&above_index)) = (path.last(), indices.last()) {
                if above.children[1] > index {
                    moves.push((Move::SecondChild, above_index));
                    break;
                }
                let step = if has_leaf(above) { Move::ExitOneLeaf } else { Move::ExitNoLeaf };
                moves.push((step, above_index));
                path.pop();
                indices.pop();
            }
        }
        let failing = points.map(|point| -0.5 / (1.0 - point.t));
        Self { failing, tree, points, chain, moves, constants, partners, surplus }
    }
}
