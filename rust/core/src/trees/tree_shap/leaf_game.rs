//! One leaf of a [`Subtree`] as a cooperative game among the players on its path.

use super::accumulator::{Columns, PlayerOrPair};
use super::patterns::PatternWeights;
use super::subtree::{PathStep, Subtree};

/// A column that a leaf adds to, the leaf's value for it, and its player or pair among the leaf's.
pub type Contribution = (usize, f64, PlayerOrPair);

/// It is refilled for each leaf, to reuse its buffers.
#[derive(Default)]
pub struct LeafGame {
    /// Its value for each output of the tree.
    pub values: Vec<f64>,
    /// Its players, as indices into the subtree's, and the fraction of the cover that passes each.
    pub players: Vec<(u32, f64)>,
    /// The background's weight by the set of its players that a row fails, if there is one.
    pub background: Option<PatternWeights>,
    /// The bits of a pattern that belong to the players above the subtree.
    above: u32,
    inner_edges: Vec<InnerEdge>,
}

/// An edge of the leaf's path inside the subtree.
struct InnerEdge {
    /// The bit of a pattern that has its split, and that bit in a row that follows the edge.
    bit: u32,
    followed: u32,
    /// The set of just its player.
    player: u32,
}

impl LeafGame {
    /// Loads the leaf at the end of `path`. The background is by the subtree's patterns.
    #[inline(always)]
    pub fn set(
        &mut self,
        subtree: &Subtree,
        path: &[PathStep],
        background: Option<&PatternWeights>,
    ) {
        self.above = ((1u64 << subtree.above) - 1) as u32;
        self.players.clear();
        self.inner_edges.clear();
        for (depth, &(index, side)) in path.iter().enumerate() {
            let node = &subtree.tree.nodes[index as usize];
            let player =
                if depth < subtree.path.len() { node.path_index } else { subtree.player_of(node) };
            self.players.resize(node.players as usize, (0, 0.0));
            self.players[node.path_index as usize] = (player, node.fraction(side));
            if depth >= subtree.path.len() {
                let (bit, player) = (1 << subtree.bit_of(node), 1 << node.path_index);
                self.inner_edges.push(InnerEdge { bit, followed: bit * side as u32, player });
            }
        }
        let (index, side) = path[path.len() - 1];
        self.values.clear();
        self.values.extend(subtree.tree.values(index as usize).iter().map(|values| values[side]));
        let mut by_set = self.background.take().unwrap_or_default();
        if let Some(PatternWeights { patterns, weights }) = background {
            self.failed_sets(patterns, &mut by_set.patterns);
            by_set.weights.clone_from(weights);
            self.background = Some(by_set);
        }
    }

    /// Writes, for each pattern of the subtree, the set of the leaf's players that it fails.
    #[inline(always)]
    pub fn failed_sets(&self, patterns: &[u32], sets: &mut Vec<u32>) {
        sets.resize(patterns.len(), 0);
        for (set, pattern) in sets.iter_mut().zip(patterns) {
            *set = pattern & self.above;
        }
        for &InnerEdge { bit, followed, player } in &self.inner_edges {
            for (set, pattern) in sets.iter_mut().zip(patterns) {
                *set |= if pattern & bit == followed { 0 } else { player };
            }
        }
    }

    /// What it adds to the subtree's columns.
    pub fn contributions(&self, columns: Columns) -> impl Iterator<Item = Contribution> {
        let player = |index: usize| self.players[index].0;
        let values = self.values.iter().enumerate().filter(|(_, value)| **value != 0.0);
        values.flat_map(move |(k, &value)| {
            columns.players_and_pairs(self.players.len()).map(move |(one, other)| {
                (columns.index(player(one), other.map(player), k), value, (one, other))
            })
        })
    }
}
