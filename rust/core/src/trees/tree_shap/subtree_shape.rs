//! The measures of a subtree, and of the path to it, that its [cost](super::cost_model) depends on.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::flat_tree::SplitNode;
use super::patterns::MAX_BITS;

/// The path to a subtree or leaf.
#[derive(Clone, Copy)]
pub struct PathShape {
    pub depth: usize,
    pub players: usize,
    /// The probability that a pair of rows reaches its end.
    pub reach: f64,
    /// The product of its players' [varieties](variety).
    pub variety: f64,
}

/// The factor by which a bit, set with this probability, multiplies the distinct patterns of rows.
///
/// Of patterns with probabilities p, n rows have at most Σ min(1, n·p) ≤ √n·Σ √p, and that sum is a
/// product over independent bits.
pub fn variety(probability: f64) -> f64 {
    probability.sqrt() + (1.0 - probability).max(0.0).sqrt()
}

/// An estimate of the distinct patterns of some rows, mostly within a factor of 1.5 on boosters.
pub fn distinct_patterns(rows: f64, bits: usize, variety: f64) -> f64 {
    1.0 / (1.0 / rows + 1.0 / (1u64 << bits.min(MAX_BITS)) as f64 + 2.0 / (rows.sqrt() * variety))
}

/// The cost of evaluating some leaves for the patterns of a sparse table.
#[derive(Clone, Copy, Default)]
pub struct EvaluationCost {
    pub setup: f64,
    pub per_pattern: f64,
}

impl EvaluationCost {
    pub fn total(self, patterns: f64) -> f64 {
        self.setup + self.per_pattern * patterns
    }
}

/// What the cost of a subtree's tables depends on.
#[derive(Clone, Copy, Default)]
pub struct SubtreeShape {
    /// Upper bounds on its distinct splits, and on the players that are new in it.
    pub splits: usize,
    pub players: usize,
    pub leaves: usize,
    /// The most players on a path from the tree's root to one of its leaves.
    pub path_players: usize,
    /// The product of its splits' [varieties](variety).
    pub variety: f64,
    /// The costs of its leaves: in a full table, and in a sparse one with a background.
    pub leaf_costs: f64,
    pub evaluation: EvaluationCost,
    /// A hash of its splits, which the two sides of a symmetric tree have in common.
    pub signature: u64,
}

impl SubtreeShape {
    /// The shape of the subtree at `node`, from those of its two sides.
    pub fn join(node: &SplitNode, one: &Self, other: &Self) -> Self {
        let (is_new, differ) = (node.previous_slot == 0, one.signature != other.signature);
        // A second split on a player is partly decided by the first.
        let split_variety = variety(node.right_fraction);
        let split_variety = if is_new { split_variety } else { split_variety.sqrt() };
        Self {
            splits: 1 + one.splits + usize::from(differ) * other.splits,
            players: usize::from(is_new) + one.players + usize::from(differ) * other.players,
            leaves: one.leaves + other.leaves,
            path_players: one.path_players.max(other.path_players),
            variety: split_variety * one.variety * if differ { other.variety } else { 1.0 },
            leaf_costs: one.leaf_costs + other.leaf_costs,
            evaluation: EvaluationCost {
                setup: one.evaluation.setup + other.evaluation.setup,
                per_pattern: one.evaluation.per_pattern + other.evaluation.per_pattern,
            },
            signature: FxBuildHasher.hash_one((node.split, one.signature, other.signature, 1)),
        }
    }
}
