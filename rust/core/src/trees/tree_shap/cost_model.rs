//! Estimates of each kernel's cost in processor cycles, from which the [plan](super::plan) chooses.
//!
//! Each number below is the rough cost of one operation, and the comment above it names that
//! operation. Only the ratios between kernels matter. A wrong estimate costs time, never accuracy,
//! though another plan adds in another order and so changes the last bits.
//!
//! To refit them after changing a kernel, or for another processor, run on an idle machine
//!
//! ```text
//! cargo test --profile quick -p whyfast-core refit_cost_model -- --ignored --nocapture
//! ```
//!
//! It forces each kernel on a grid of workloads and prints the time per estimated cycle, and then
//! the [`COST_FACTORS`] that even out the kernels. If one kernel's figure drifts with the rows, the
//! depth or the interactions, correct the term of its formula that grows with them.

use super::accumulator::Columns;
use super::bitset_leaf::{BitsetLeaf, GROUP_ROWS, MAX_PLAYERS};
use super::flat_tree::FlatTree;
use super::interventional::BATCH_ROWS;
use super::lookup::WIDTH;
use super::quadrature::QuadratureRules;
use super::superset_sums::SupersetSums;
use crate::trees::bins::TILE;

/// Factors on the costs of look-up tables, long leaves, bit set leaves and traversal.
pub const COST_FACTORS: [f64; 4] = [1.0; 4];
/// A table of 2¹² entries takes 256 kB, which the L2 cache still holds.
const MAX_TABLE_BITS: usize = 12;
/// The maximum memory of one subtree's tables, or of one long leaf.
const MAX_PART_BYTES: usize = 1 << 25;
/// Calls with fewer rows are assumed to be repeated until they total this many.
pub const REPEATED_ROWS: f64 = 256.0;
/// The cycles to get one byte of fresh memory from the system.
const FRESH_BYTE: f64 = 1.2;

/// What a plan is made for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workload {
    /// The rows of a call, [rounded](Self::round) so that similar calls share a plan.
    pub rows: usize,
    /// The rows of the background, if there is one.
    pub background: Option<usize>,
    /// Whether those all have the same weight.
    pub equal_weights: bool,
    pub columns: Columns,
    /// The number of `f64` in a SIMD vector.
    pub lanes: usize,
    /// The bytes for each leaf that can be cached between calls.
    pub leaf_bytes: usize,
    /// [`COST_FACTORS`], unless a test forces a kernel.
    pub cost_factors: [f64; 4],
}

/// What the cost of a subtree's tables depends on.
#[derive(Clone, Copy, Default)]
pub struct SubtreeShape {
    /// Upper bounds on its distinct splits, and on the players that are new in it.
    pub splits: usize,
    pub players: usize,
    pub leaves: usize,
    /// The sum of [`Workload::leaf_cost`] over its leaves.
    pub leaf_costs: f64,
    /// A hash of its splits, which the two sides of a symmetric tree have in common.
    pub signature: u64,
}

impl Workload {
    /// Rounds a number of rows to 1, or to a power of four from 64 on.
    pub fn round(rows: usize) -> usize {
        if rows < 4 { 1 } else { 1 << ((2 * rows).ilog2() & !1).max(6) }
    }

    pub fn is_single_row(&self) -> bool {
        self.rows == 1
    }

    /// The cost of a call, with its part of a build that can be cached. Counting a background row
    /// by its pattern adds 2 to the build.
    fn amortized(&self, build: f64, bytes_per_leaf: usize, call: f64) -> f64 {
        let cached = bytes_per_leaf <= self.leaf_bytes;
        let calls = if cached { (REPEATED_ROWS / self.rows as f64).max(1.0) } else { 1.0 };
        (build + 2.0 * self.background.unwrap_or(0) as f64) / calls + call
    }

    /// 1500 to set up a leaf; for each set of players, 3 to weight it and 0.3 for each player's
    /// pass. Interactions need five sums instead of two.
    fn superset_sums_cost(&self, players: usize) -> f64 {
        let sums = if self.columns.interactions { 2.5 } else { 1.0 };
        1500.0 + (1u64 << players.min(40)) as f64 * sums * (3.0 + 0.3 * players as f64)
    }

    /// A leaf's superset sums, and 1.5 to write each of its values for each set of players.
    pub fn leaf_cost(&self, players: usize, outputs: usize) -> f64 {
        let values = (self.columns.per_output(players) * outputs) << players.min(MAX_TABLE_BITS);
        self.superset_sums_cost(players) + 1.5 * values as f64
    }

    /// The cost of the tables of a subtree at `depth`, with `above` players on the path to it.
    pub fn table_cost(
        &self,
        depth: usize,
        above: usize,
        shape: &SubtreeShape,
        outputs: usize,
    ) -> f64 {
        let bits = above + shape.splits;
        if bits > MAX_TABLE_BITS {
            return f64::INFINITY;
        }
        let players = self.columns.players.min(above + shape.players);
        let tables = (self.columns.per_output(players) * outputs).div_ceil(WIDTH);
        let bytes = (tables * size_of::<[f64; WIDTH]>()) << bits;
        if bytes > MAX_PART_BYTES {
            return f64::INFINITY;
        }
        let (rows, entries) = (self.rows as f64, f64::from(1 << bits));
        // For each leaf and entry: 0.5 to find its failed set, and 1.5 to add to each table.
        let filling = shape.leaves as f64 * entries * (0.5 + 1.5 * tables as f64);
        // 5000 to place a table in a bundle.
        let build = shape.leaf_costs + filling + 5000.0 * tables as f64 + FRESH_BYTE * bytes as f64;
        // For each row: 0.6 to add an entry; the splits of its pattern; its part of the bundle's
        // transpose, which is small with few players, as bundles fill up; and cache misses.
        let pattern = (depth + shape.splits) as f64 * 0.5 / self.lanes as f64;
        let bundle = if self.columns.players <= 12 { 0.2 } else { 1.3 };
        let look_up = 0.6 + pattern + bundle * (8.0 / self.lanes as f64 + 1.0) + entries / 200.0;
        let call = tables as f64 * (200.0 + rows * look_up);
        self.cost_factors[0] * self.amortized(build, bytes / shape.leaves, call)
    }

    pub fn long_leaf_cost(&self, players: usize, outputs: usize) -> f64 {
        let bytes = SupersetSums::bytes(self.columns.interactions) << players.min(32);
        if bytes > MAX_PART_BYTES {
            return f64::INFINITY;
        }
        // The build needs about as much scratch memory as the sums themselves.
        let build = self.superset_sums_cost(players) + 2.0 * FRESH_BYTE * bytes as f64;
        // For each row and column: two loads, or four for a pair, which miss more as the sums grow.
        let load = if self.columns.interactions { 3.0 } else { 1.5 } + 0.05 * players as f64;
        let columns = (self.columns.per_output(players) * outputs) as f64;
        let call = 100.0 + columns * (30.0 + self.rows as f64 * load);
        self.cost_factors[1] * self.amortized(build, bytes, call)
    }

    pub fn bitset_leaf_cost(&self, players: usize, outputs: usize) -> f64 {
        let background = self.background.unwrap_or(0);
        let bytes = BitsetLeaf::bytes(players, background);
        let applies = self.equal_weights && !self.columns.interactions && !self.is_single_row();
        if !applies || players > MAX_PLAYERS || bytes > MAX_PART_BYTES {
            return f64::INFINITY;
        }
        // The number of players that background rows fail is about binomial.
        let spread = ((players * (background.ilog2() as usize + 1)) as f64).sqrt() * 0.65;
        let groups = spread + (background / GROUP_ROWS / 2) as f64;
        let (players, words) = (players as f64, background as f64 / 8.0 + groups / 2.0);
        // 5000 to set up the leaf, and 40 to sort and transpose each background row.
        let build = 5000.0 + 40.0 * background as f64;
        // For each player and eight rows: 0.11 to count a word, which takes twice the instructions
        // without AVX-512's population count; 1.3 to weigh a group's count; 3 to add to an output.
        let (rows, narrow) = (self.rows as f64, 8.0 / self.lanes as f64);
        let counting = rows.max(TILE as f64) * words * if narrow > 1.0 { 0.22 } else { 0.11 };
        let summing = rows * (1.3 * groups + 3.0 * outputs as f64);
        let call = 1000.0 + players * (counting + summing) * narrow / 8.0;
        self.cost_factors[2] * self.amortized(build, bytes, call)
    }

    /// The cost of traversing a node that a pair of rows reaches with probability `reach`.
    pub fn traversal_cost(
        &self,
        tree: &FlatTree,
        players: usize,
        reach: f64,
        is_leaf: bool,
    ) -> f64 {
        let (rows, players, outputs) =
            (self.rows as f64, players as f64, tree.outputs.len() as f64);
        let partners = f64::from(self.columns.interactions) * (players - 1.0);
        let cost = if let Some(background) = self.background {
            // A node is entered once for each background batch and block of about 512 rows, and
            // visited once for each batch and row, unless fewer pairs reach it.
            let batches = background.div_ceil(BATCH_ROWS) as f64;
            let pairs = rows * background as f64 * reach;
            let visits = pairs.min(rows * batches);
            let entered = pairs.min(batches * (rows / 512.0).max(1.0));
            if is_leaf {
                let per_pair = 5.0 + partners * players * outputs;
                150.0 * entered + (10.0 + players * outputs) * visits + per_pair * pairs
            } else {
                70.0 * entered + 5.0 * visits
            }
        } else if is_leaf {
            0.0
        } else if self.is_single_row() {
            // For each vector of points: 8 on the way down, and the rest on the way up.
            let per_output = if self.columns.interactions { 40.0 } else { 6.0 };
            (8.0 + per_output * outputs) * QuadratureRules::points(tree).div_ceil(self.lanes) as f64
        } else {
            // For each vector of rows: 2 for the split, 5 for each point, and the interactions.
            // The node's constants cost 100, and 20 for each partner, in each block of rows.
            let points = QuadratureRules::points(tree) as f64;
            let per_vector = 2.0 + 5.0 * points + partners * (5.0 + points);
            let vectors = (rows / self.lanes as f64).max(4.0);
            outputs * (vectors * per_vector + (100.0 + 20.0 * partners) * (rows / 256.0).ceil())
        };
        self.cost_factors[3] * cost
    }
}
