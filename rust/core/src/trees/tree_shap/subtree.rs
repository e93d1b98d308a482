//! A subtree or leaf with the path to it, and the few bits of a row that decide its SHAP values.
//!
//! A row's *pattern* has one bit for each player above the subtree, set if the row fails that
//! player, and then one for each distinct split inside, set if the row goes right. A symmetric tree
//! has few distinct splits, so it is a single subtree.

use std::ops::Range;
use std::sync::Arc;

use super::accumulator::Columns;
use super::flat_tree::{FlatTree, SplitNode};
use super::patterns::PatternSplit;
use crate::trees::bins::Bins;
use crate::trees::keys::KeySplit;

/// The index of a split node, and the side by which a path leaves it.
pub type PathStep = (u32, usize);

pub struct Subtree {
    pub tree: Arc<FlatTree>,
    /// The path to the subtree; empty for the whole tree.
    pub path: Vec<PathStep>,
    /// The number of players on that path.
    pub above: usize,
    /// The distinct splits inside.
    splits: Vec<KeySplit>,
    /// The players above, by path index, and then the others.
    pub players: Vec<u32>,
}

impl Subtree {
    pub fn new(tree: Arc<FlatTree>, path: Vec<PathStep>) -> Self {
        let (mut players, mut splits) = (Vec::new(), Vec::new());
        let mut add_player = |node: &SplitNode| {
            if !players.contains(&node.player) {
                players.push(node.player);
            }
        };
        path.iter().for_each(|&(node, _)| add_player(&tree.nodes[node as usize]));
        let above = path.last().map_or(0, |&(node, _)| tree.nodes[node as usize].players as usize);
        for node in &tree.nodes[nodes_below(&tree, &path)] {
            add_player(node);
            if !splits.contains(&node.split) {
                splits.push(node.split);
            }
        }
        Self { tree, path, above, splits, players }
    }

    /// The index among its players of a node's player.
    pub fn player_of(&self, node: &SplitNode) -> u32 {
        self.players.iter().take_while(|&&other| other != node.player).count() as u32
    }

    /// The bit of a pattern that is set if a row goes right at a node inside.
    pub fn bit_of(&self, node: &SplitNode) -> usize {
        self.above + self.splits.iter().take_while(|&&split| split != node.split).count()
    }

    pub fn bits(&self) -> usize {
        self.above + self.splits.len()
    }

    /// The column layout for its own players and outputs.
    pub fn columns(&self, all: Columns) -> Columns {
        Columns { players: self.players.len(), outputs: self.tree.outputs.len(), ..all }
    }

    /// The accumulator's column for each of its own.
    pub fn accumulator_columns(&self, all: Columns) -> Vec<usize> {
        let local = self.columns(all);
        let mut columns = vec![0; local.count()];
        for (output, k) in self.tree.outputs.clone().zip(0..) {
            for (one, other) in local.players_and_pairs(self.players.len()) {
                let player = |index: usize| self.players[index];
                columns[local.index(one as u32, other.map(|other| other as u32), k)] =
                    all.index(player(one), other.map(player), output);
            }
        }
        columns
    }

    /// Each split that a pattern depends on, with its bit and the side that sets it.
    pub fn splits_with_bits(&self) -> impl Iterator<Item = (KeySplit, usize, usize)> {
        let above = self.path.iter().map(|&(node, side)| {
            let node = &self.tree.nodes[node as usize];
            (node.split, node.path_index as usize, 1 - side)
        });
        above.chain(self.splits.iter().zip(self.above..).map(|(&split, bit)| (split, bit, 1)))
    }

    /// The pattern's splits on binned rows, sorted by the byte of the pattern that they set.
    pub fn pattern_splits(&self, bins: &Bins) -> Vec<PatternSplit> {
        let pattern_split = |(split, bit, side)| PatternSplit::new(bins.narrow(split), bit, side);
        let mut pattern_splits: Vec<_> = self.splits_with_bits().map(pattern_split).collect();
        pattern_splits.sort_by_key(|split| split.byte);
        pattern_splits
    }

    /// A tree with the same path-dependent values, on its own players and outputs, whose splits
    /// read the [bits of a pattern](crate::trees::keys::KeyBlock::of_bits). It starts with one
    /// split for each player above, whose right side is a leaf of value 0.
    pub fn pattern_tree(&self) -> FlatTree {
        let (tree, inside) = (&*self.tree, nodes_below(&self.tree, &self.path));
        let (outputs, above) = (tree.outputs.len(), self.above as u32);
        let chain = (0..above).map(|index| SplitNode {
            split: KeySplit::on_bit(index as usize),
            player: index,
            path_index: index,
            slot: 2 * index,
            previous_slot: 0,
            children: [index + 1, 0],
            players: index + 1,
            right_fraction: 0.0,
            earlier_fraction: 1.0,
        });
        let mut nodes: Vec<_> = chain.collect();
        for &(node, side) in &self.path {
            let node = &tree.nodes[node as usize];
            nodes[node.path_index as usize].right_fraction = 1.0 - node.fraction(side);
        }
        let mut values = vec![[0.0; 2]; self.above * outputs];
        if let Some(&(node, side)) = self.path.last().filter(|_| inside.is_empty()) {
            nodes[self.above - 1].children = [0; 2];
            let last = values[(self.above - 1) * outputs..].iter_mut();
            last.zip(tree.values(node as usize)).for_each(|(last, leaf)| last[0] = leaf[side]);
        }
        let depth = self.path.len() as u32;
        // The slot of an edge inside, or that of the edge which now stands for a player above.
        let new_slot = |slot: u32, above_slot| match slot / 2 > depth {
            true => slot - 2 * (depth - above),
            false => above_slot,
        };
        for (index, node) in inside.clone().zip(&tree.nodes[inside.clone()]) {
            let chain_slot = if node.previous_slot == 0 { 0 } else { 2 * node.path_index + 2 };
            let new_index =
                |child| if child == 0 { 0 } else { child - inside.start as u32 + above };
            nodes.push(SplitNode {
                split: KeySplit::on_bit(self.bit_of(node)),
                player: self.player_of(node),
                slot: new_slot(node.slot, 2 * above),
                previous_slot: new_slot(node.previous_slot, chain_slot),
                children: node.children.map(new_index),
                ..*node
            });
            values.extend_from_slice(tree.values(index));
        }
        FlatTree::from_nodes(nodes, values, 0..outputs)
    }

    /// The path from the root to each leaf.
    pub fn leaves(&self) -> Vec<Vec<PathStep>> {
        let (mut leaves, mut pending) = (Vec::new(), vec![self.path.clone()]);
        while let Some(path) = pending.pop() {
            match path.last().map(|&(node, side)| self.tree.nodes[node as usize].children[side]) {
                Some(0) => leaves.push(path),
                node => {
                    let steps = [0, 1].map(|side| [(node.unwrap_or(0), side)]);
                    pending.extend(steps.map(|step| [&path[..], &step].concat()));
                }
            }
        }
        leaves
    }
}

/// The indices of the split nodes of the subtree at the end of a path.
fn nodes_below(tree: &FlatTree, path: &[PathStep]) -> Range<usize> {
    let root = match path.last().map(|&(node, side)| tree.nodes[node as usize].children[side]) {
        Some(0) => return 0..0,
        root => root.unwrap_or(0) as usize,
    };
    let below = tree.nodes[root + 1..].iter().take_while(|node| node.depth() > path.len());
    root..root + 1 + below.count()
}
