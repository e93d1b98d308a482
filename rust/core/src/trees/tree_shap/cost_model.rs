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
use super::flat_tree::FlatTree;
use super::interventional::BATCH_ROWS;
use super::lookup::{MAX_TABLE_BITS, WIDTH};
use super::patterns::{MAX_BITS, PatternWeights};
use super::quadrature::QuadratureRules;
use super::stage::MAX_BLOCK_VALUES;
use super::subtree_shape::{EvaluationCost, PathShape, SubtreeShape, distinct_patterns};
use super::superset_sums::SupersetSums;
use crate::trees::bins::TILE;

/// Factors on the costs of full tables, long leaves, sparse tables and traversal.
pub const COST_FACTORS: [f64; 4] = [1.0; 4];
/// The most rows of a block that share the evaluations of a sparse table.
pub const SPARSE_ROWS: usize = 1 << 14;
/// The maximum memory of one subtree's tables, or of one long leaf.
const MAX_PART_BYTES: usize = 1 << 25;
/// The maximum memory of the superset sums that each thread builds for a sparse table.
const MAX_SCRATCH_BYTES: usize = 1 << 23;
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
    pub columns: Columns,
    /// The number of `f64` in a SIMD vector.
    pub lanes: usize,
    /// The bytes for each leaf that can be cached between calls.
    pub leaf_bytes: usize,
    /// [`COST_FACTORS`], unless a test forces a kernel.
    pub cost_factors: [f64; 4],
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

    /// 1000 to set up a leaf; for each set of players and each sum, 0.4 to weight it and 0.06 for
    /// each player's pass. The probabilities take one more sum.
    fn superset_sums_cost(&self, players: usize) -> f64 {
        let sums = (SupersetSums::count(self.columns.interactions) + 1) as f64;
        let per_sum = (0.4 + 0.06 * players as f64) * self.narrow();
        1000.0 + (1u64 << players.min(40)) as f64 * sums * per_sum
    }

    /// The vectors that hold eight numbers.
    fn narrow(&self) -> f64 {
        8.0 / self.lanes as f64
    }

    /// The rows of a block with sparse tables, unless there are many threads.
    fn sparse_rows(&self) -> f64 {
        let row_values = self.columns.count() + self.columns.players + 1;
        (MAX_BLOCK_VALUES / row_values).clamp(8, SPARSE_ROWS).min(self.rows) as f64
    }

    pub fn leaf_shape(&self, above: &PathShape, outputs: usize) -> SubtreeShape {
        // A leaf's superset sums, and 1.5 to write each of its values for each set of players.
        let players = above.players;
        let values = (self.columns.per_output(players) * outputs) << players.min(MAX_TABLE_BITS);
        let leaf_costs = self.superset_sums_cost(players) + 1.5 * values as f64;
        let evaluation = self.background.map_or_else(EvaluationCost::default, |background| {
            // A subtree has a few times the variety of one of its leaves.
            let [patterns, sets] = [self.sparse_rows(), background as f64]
                .map(|rows| distinct_patterns(rows, players + 1, 2.0 * above.variety));
            let [summed, listed] = self.sparse_leaf_costs(players, outputs, sets);
            if listed.total(patterns) < summed.total(patterns) { listed } else { summed }
        });
        let empty = SubtreeShape::default();
        SubtreeShape {
            leaves: 1,
            path_players: players,
            variety: 1.0,
            leaf_costs,
            evaluation,
            ..empty
        }
    }

    /// The costs of a leaf in a sparse table, by superset sums and by disjoint sets, where the
    /// background has `sets` patterns.
    pub fn sparse_leaf_costs(
        &self,
        players: usize,
        outputs: usize,
        sets: f64,
    ) -> [EvaluationCost; 2] {
        let columns = (self.columns.per_output(players) * outputs) as f64;
        let never = EvaluationCost { setup: f64::INFINITY, per_pattern: 0.0 };
        // 4 to count each of the background's patterns.
        let summed = EvaluationCost {
            setup: self.superset_sums_cost(players) + 4.0 * sets,
            per_pattern: columns * self.summed_load(players),
        };
        // 30 to sort each of them. For eight patterns: 2 to pair with each, and 3 for each column.
        let listed = EvaluationCost {
            setup: 1500.0 + 30.0 * sets,
            per_pattern: (2.0 * sets + 3.0 * (columns + players as f64)) / self.lanes as f64,
        };
        [
            if self.superset_sums_bytes(players) > MAX_SCRATCH_BYTES { never } else { summed },
            if self.columns.interactions { never } else { listed },
        ]
    }

    fn superset_sums_bytes(&self, players: usize) -> usize {
        (SupersetSums::count(self.columns.interactions) * size_of::<f64>()) << players.min(32)
    }

    /// For a row and column: two loads, or four for a pair, which miss more as the sums grow.
    fn summed_load(&self, players: usize) -> f64 {
        0.05 * players as f64 + if self.columns.interactions { 3.0 } else { 1.5 }
    }

    /// The cost of the full tables of a subtree.
    pub fn table_cost(&self, above: &PathShape, shape: &SubtreeShape, outputs: usize) -> f64 {
        let PathShape { depth, players: above, .. } = *above;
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
        let bytes = self.superset_sums_bytes(players);
        if bytes > MAX_PART_BYTES {
            return f64::INFINITY;
        }
        // Its sums take fresh memory, which a call then reads from outside the cache.
        let build = self.superset_sums_cost(players) + 1500.0 + 1.5 * FRESH_BYTE * bytes as f64;
        let columns = (self.columns.per_output(players) * outputs) as f64;
        let call = 100.0 + columns * (30.0 + self.rows as f64 * self.summed_load(players));
        self.cost_factors[1] * self.amortized(build, bytes, call)
    }

    /// The cost of a subtree's sparse table, and the distinct patterns that it expects of a block.
    pub fn sparse_table_cost(
        &self,
        above: &PathShape,
        shape: &SubtreeShape,
        outputs: usize,
    ) -> (f64, f64) {
        let (bits, block) = (above.players + shape.splits, self.sparse_rows());
        // Without a background, a small call would gain less than it costs to consider them.
        let is_small = self.background.is_none() && !self.columns.interactions && self.rows <= 1024;
        if bits > MAX_BITS || self.is_single_row() || is_small {
            return (f64::INFINITY, 0.0);
        }
        let patterns = distinct_patterns(block, bits, above.variety * shape.variety);
        let players = self.columns.players.min(above.players + shape.players);
        let columns = self.columns.per_output(players) * outputs;
        let evaluation = if self.background.is_some() {
            shape.evaluation.total(patterns)
        } else {
            // Without interactions, a player above costs a fraction of a node.
            let per_player = if self.columns.interactions { 1.0 } else { 0.5 };
            let nodes = per_player * above.players as f64 + (shape.leaves - 1) as f64;
            let per_node =
                self.quadrature_cost(patterns, shape.path_players, shape.path_players - 1);
            nodes * outputs as f64 * per_node
        };
        // For each row: the splits of its pattern; 3.5 to number it; a transpose for each eight
        // columns; and 0.55 to add to each column. Each pattern costs as much as that look-up too.
        let numbering = 3.5 + (above.depth + shape.splits) as f64 * 0.5 / self.lanes as f64;
        let transposes = columns.div_ceil(WIDTH) as f64 * (1.0 + self.narrow());
        let look_ups = (block + patterns) * (transposes + 0.55 * columns as f64);
        let per_block = 4000.0 + evaluation + block.max(TILE as f64) * numbering + look_ups;
        let bytes = PatternWeights::bytes(bits, self.background.unwrap_or(0));
        let build = 5000.0 + FRESH_BYTE * bytes as f64;
        let call = per_block * self.rows as f64 / block;
        let cost = self.amortized(build, (bytes + 2048) / shape.leaves, call);
        (self.cost_factors[2] * cost, patterns)
    }

    /// Path-dependent traversal of a node with `players` above and at it, for one output, in a tree
    /// whose paths have up to `max_players`.
    fn quadrature_cost(&self, rows: f64, max_players: usize, players: usize) -> f64 {
        // For each vector of rows: 2 for the split, 5 for each point, and the interactions.
        // The node's constants cost 100, and 20 for each partner, in each block of rows.
        let partners = f64::from(self.columns.interactions) * (players as f64 - 1.0).max(0.0);
        let points = QuadratureRules::points(max_players) as f64;
        let per_vector = 2.0 + 5.0 * points + partners * (5.0 + points);
        let vectors = (rows / self.lanes as f64).max(4.0);
        vectors * per_vector + (100.0 + 20.0 * partners) * (rows / 256.0).ceil()
    }

    /// The cost of traversing a node that a pair of rows reaches with probability `reach`.
    pub fn traversal_cost(
        &self,
        tree: &FlatTree,
        players: usize,
        reach: f64,
        is_leaf: bool,
    ) -> f64 {
        let per_node = self.quadrature_cost(self.rows as f64, tree.players, players);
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
            (8.0 + per_output * outputs)
                * QuadratureRules::points(tree.players).div_ceil(self.lanes) as f64
        } else {
            outputs * per_node
        };
        self.cost_factors[3] * cost
    }
}
