//! A walk of trees for one row against a block of background rows at once.
//!
//! The walk branches on a player only for the background rows for which that player changes a
//! split's outcome (Lundberg et al. 2020, interventional TreeSHAP). Background rows that have made
//! the same choices travel together, as a mask.

use std::ops::Range;

use super::outcomes::{Mask, RowOutcomes, broadcast};
use super::splits::{FeaturePlayers, Splits};
use crate::trees::{Node, Tree};
use crate::{Error, Result};

/// The maximum number of players on a path.
pub const MAX_PATH_PLAYERS: usize = u64::BITS as usize;

/// One way to reach a node. For each background row, every coalition takes one branch to one leaf.
#[derive(Clone, Copy, Debug, Default)]
pub struct Branch {
    /// The background rows that take it.
    pub background: Mask,
    /// The players that must come from the row, as bits of the path's players.
    pub from_row: u64,
    /// The players that must come from the background.
    pub from_background: u64,
}

/// A leaf that the walk has reached.
pub struct Leaf<'a> {
    /// The players on its path.
    pub players: &'a [u32],
    /// The first output that it adds to.
    pub first_output: usize,
    /// What it adds to that output and the next ones.
    pub values: &'a [f64],
}

enum WalkNode {
    /// The left child is the next node. `positions` holds each player's position on the path.
    Split {
        outcomes: u32,
        positions: Range<u32>,
        right: u32,
    },
    Leaf {
        players: Range<u32>,
        first_output: u32,
        values: Range<u32>,
    },
}

/// Trees, laid out for the walk.
pub struct WalkedTrees {
    splits: Splits,
    roots: Vec<usize>,
    nodes: Vec<WalkNode>,
    positions: Vec<u8>,
    players: Vec<u32>,
    values: Vec<f64>,
}

/// The memory of a walk, which the next one reuses.
#[derive(Default)]
pub struct WalkBuffers {
    branches: Vec<Branch>,
    /// Right children that are yet to be visited, each with its branches.
    pending: Vec<(usize, Range<usize>)>,
}

impl WalkedTrees {
    /// Fails with [`Error::Cost`] if a split or a path has too many players.
    pub fn new<'a>(
        trees: impl IntoIterator<Item = &'a Tree>,
        players: &FeaturePlayers,
    ) -> Result<Self> {
        let mut walked = Self {
            splits: Splits::new(players),
            roots: Vec::new(),
            nodes: Vec::new(),
            positions: Vec::new(),
            players: Vec::new(),
            values: Vec::new(),
        };
        trees.into_iter().try_for_each(|tree| walked.push(tree, players))?;
        Ok(walked)
    }

    /// The distinct splits.
    pub fn splits(&self) -> &Splits {
        &self.splits
    }

    fn push(&mut self, tree: &Tree, players: &FeaturePlayers) -> Result<()> {
        self.roots.push(self.nodes.len());
        let mut path: Vec<u32> = Vec::new();
        // A node, the number of players above it, and its parent if it is a right child.
        let mut pending = vec![(0, 0, None::<usize>)];
        while let Some((index, above, parent)) = pending.pop() {
            path.truncate(above);
            let here = self.nodes.len();
            if let Some(WalkNode::Split { right, .. }) = parent.map(|p| &mut self.nodes[p]) {
                *right = here as u32;
            }
            let node = match &tree.nodes[index as usize] {
                Node::Leaf(leaf) => WalkNode::Leaf {
                    players: append(&mut self.players, path.iter().copied()),
                    first_output: tree.outputs.start as u32,
                    values: append(&mut self.values, tree.leaf_values(*leaf).iter().copied()),
                },
                Node::Split { split, children: [left, right] } => {
                    let outcomes = self.splits.insert(split, players)? as u32;
                    let positions = players.of(split.feature as usize).iter().map(|&player| {
                        path.iter().position(|&p| p == player as u32).unwrap_or_else(|| {
                            path.push(player as u32);
                            path.len() - 1
                        }) as u8
                    });
                    let positions = append(&mut self.positions, positions);
                    if path.len() > MAX_PATH_PLAYERS {
                        return Err(Error::Cost(format!(
                            "A path of the trees has over {MAX_PATH_PLAYERS} features."
                        )));
                    }
                    pending.extend([(*right, path.len(), Some(here)), (*left, path.len(), None)]);
                    WalkNode::Split { outcomes, positions, right: 0 }
                }
            };
            self.nodes.push(node);
        }
        Ok(())
    }

    /// Visits each leaf that some mix reaches, with the branches that lead to it.
    #[inline(always)]
    pub fn walk(
        &self,
        outcomes: &RowOutcomes,
        buffers: &mut WalkBuffers,
        mut visit: impl FnMut(Leaf<'_>, &[Branch]),
    ) {
        let WalkBuffers { branches, pending } = buffers;
        reserve(branches, 1);
        branches[0] = Branch { background: outcomes.background, ..Branch::default() };
        pending.extend(self.roots.iter().rev().map(|&root| (root, 0..1)));
        while let Some((mut node, mut list)) = pending.pop() {
            while !list.is_empty() {
                match &self.nodes[node] {
                    WalkNode::Leaf { players, first_output, values } => {
                        let players = part(&self.players, players);
                        let values = part(&self.values, values);
                        let leaf = Leaf { players, first_output: *first_output as usize, values };
                        visit(leaf, &branches[list]);
                        break;
                    }
                    WalkNode::Split { outcomes: start, positions, right } => {
                        let masks = &outcomes.masks[*start as usize..];
                        let [to_right, to_left] = match part(&self.positions, positions) {
                            &[position] => split_on_one(branches, list, position, masks),
                            positions => split_on_several(branches, list, positions, masks),
                        };
                        pending.push((*right as usize, to_right));
                        (node, list) = (node + 1, to_left);
                    }
                }
            }
        }
    }
}

/// Appends branches to a slice, and skips the empty ones without a jump, which would mispredict.
struct BranchList<'a> {
    slots: &'a mut [Branch],
    len: usize,
}

impl BranchList<'_> {
    #[inline(always)]
    fn push(&mut self, background: Mask, from_row: u64, from_background: u64) {
        self.slots[self.len] = Branch { background, from_row, from_background };
        self.len += usize::from(background != 0);
    }
}

/// Borrows the branches in `list`, and two empty lists of some capacity after them.
#[inline(always)]
fn with_two_lists(
    branches: &mut Vec<Branch>,
    list: Range<usize>,
    capacity: usize,
) -> (&[Branch], [BranchList<'_>; 2]) {
    reserve(branches, list.end + 2 * capacity);
    let (used, free) = branches.split_at_mut(list.end);
    let (first, second) = free.split_at_mut(capacity);
    (&used[list], [BranchList { slots: first, len: 0 }, BranchList { slots: second, len: 0 }])
}

/// Passes branches through a split of one player, and returns the right and the left list.
#[inline(always)]
fn split_on_one(
    branches: &mut Vec<Branch>,
    list: Range<usize>,
    position: u8,
    masks: &[Mask],
) -> [Range<usize>; 2] {
    let (bit, row_goes_left, differs) = (1 << position, masks[1] != 0, masks[3]);
    let (end, capacity) = (list.end, 2 * list.len());
    let (arrived, [right, left]) = with_two_lists(branches, list, capacity);
    let [mut with_row, mut other] = if row_goes_left { [left, right] } else { [right, left] };
    for &Branch { background, from_row, from_background } in arrived {
        let parting = background & differs & broadcast(from_row & bit == 0);
        let is_free = broadcast(from_background & bit == 0);
        with_row.push(background ^ parting, from_row, from_background);
        with_row.push(parting & is_free, from_row | bit, from_background);
        other.push(parting, from_row, from_background | bit);
    }
    let [right, left] =
        if row_goes_left { [other.len, with_row.len] } else { [with_row.len, other.len] };
    [end..end + right, end + capacity..end + capacity + left]
}

/// The same for a split on a derived feature, whose players are decided one after another.
#[inline(always)]
fn split_on_several(
    branches: &mut Vec<Branch>,
    mut list: Range<usize>,
    positions: &[u8],
    masks: &[Mask],
) -> [Range<usize>; 2] {
    // A player that is still free cannot change the outcome, so it counts as the background's.
    let pattern = |from_row: u64, positions: &[u8]| {
        positions.iter().rev().fold(0, |s, position| s << 1 | (from_row >> position & 1) as usize)
    };
    let (outcome, changes) = masks.split_at(1 << positions.len());
    for (j, position) in positions.iter().enumerate() {
        let (bit, end, capacity) = (1 << position, list.end, 3 * list.len());
        let (arrived, [mut decided, _]) = with_two_lists(branches, list, capacity);
        for &Branch { background, from_row, from_background } in arrived {
            let is_free = broadcast((from_row | from_background) & bit == 0);
            let parting =
                background & changes[(1 << j) + pattern(from_row, &positions[..j])] & is_free;
            decided.push(background ^ parting, from_row, from_background);
            decided.push(parting, from_row | bit, from_background);
            decided.push(parting, from_row, from_background | bit);
        }
        list = end..end + decided.len;
    }
    let (end, capacity) = (list.end, list.len());
    let (arrived, [mut right, mut left]) = with_two_lists(branches, list, capacity);
    for &Branch { background, from_row, from_background } in arrived {
        let goes_left = outcome[pattern(from_row, positions)];
        right.push(background & !goes_left, from_row, from_background);
        left.push(background & goes_left, from_row, from_background);
    }
    [end..end + right.len, end + capacity..end + capacity + left.len]
}

#[inline(always)]
fn reserve(branches: &mut Vec<Branch>, len: usize) {
    if branches.len() < len {
        branches.resize(2 * len, Branch::default());
    }
}

fn append<T>(items: &mut Vec<T>, more: impl Iterator<Item = T>) -> Range<u32> {
    let start = items.len() as u32;
    items.extend(more);
    start..items.len() as u32
}

#[inline(always)]
fn part<'a, T>(items: &'a [T], range: &Range<u32>) -> &'a [T] {
    &items[range.start as usize..range.end as usize]
}
