//! TreeSHAP: exact SHAP values and interaction values of tree ensembles, path-dependent or
//! interventional (Lundberg, Erion and Lee 2018; Lundberg et al. 2020).
//!
//! Each tree is [flattened](flat_tree). A [cost model](cost_model) then [picks](plan) a kernel for
//! each subtree:
//!
//! - full [`lookup`] tables, for short paths and many rows;
//! - a [`long_leaf`], for a path that is too long for those;
//! - a [`sparse_lookup`] table, of only the patterns that occur in a block of rows;
//! - otherwise [`path_dependent`] quadrature ([`single_row`] for under four rows) or, with a
//!   background, [`interventional`] traversal.
//!
//! The parts are built in [stages](stage) of bounded size, which add the values of a block of rows
//! to an [`accumulator`]. The order of a row's additions never depends on threads or blocks.
//!
//! A *player* is a feature or a group of features. A row *passes* a player on a path if it follows
//! the path at every split on that player, and otherwise *fails* it.

mod accumulator;
pub(super) mod betas;
mod cost_model;
mod disjoint_sets;
mod flat_tree;
mod interventional;
mod leaf_game;
mod long_leaf;
mod lookup;
mod path_dependent;
mod patterns;
mod plan;
mod quadrature;
pub mod sampled;
mod single_row;
mod sparse_lookup;
mod stage;
mod stage_cache;
mod subtree;
mod subtree_shape;
mod superset_sums;
#[cfg(test)]
mod tests;
mod traversal_plan;

use std::sync::OnceLock;

use fearless_simd::{dispatch, prelude::*};
use rayon::prelude::*;

use self::accumulator::{Columns, ShapAccumulator, UsedFeatures};
use self::cost_model::{COST_FACTORS, SPARSE_ROWS, Workload};
use self::stage::{KernelContext, Shard, Stage};
use self::stage_cache::{BuiltStage, MemoryLimits, StageCache};
use super::predict::even_size;
use crate::data::matrix::{Rows, Source};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::job::{Job, Watch};
use crate::shapley::{ModelOutputs, Order};
use crate::trees::{Tree, TreeModel};
use crate::{Result, require};

const MEMORY_LIMITS: MemoryLimits = MemoryLimits { stage: 96 << 20, cached: 256 << 20 };
/// The minimum work, in cycles, that is worth handing to another thread.
const MIN_SHARD_CYCLES: f64 = 4e5;
/// The maximum work that the calling thread does itself: beside several workers, and in place of one.
const MAX_SERIAL_CYCLES: f64 = 2e6;
const MAX_UNWATCHED_CYCLES: f64 = 1e8;
/// Fewer rows than this cannot keep many threads busy, so the trees are sharded as well.
const SHARDED_ROWS: usize = 1024;
/// The minimum work of a shard of many rows, for each row and column. Each bins the rows again.
const MIN_COLUMN_CYCLES: f64 = 300.0;
const MAX_SHARDS: usize = 16;
/// The maximum number of values in the accumulators of all shards together.
const MAX_SHARD_VALUES: usize = 1 << 22;
/// The number of background rows that are predicted at a time.
const PREDICTED_ROWS: usize = 1 << 16;

/// Computes the SHAP values of a tree model, and caches what later calls can reuse.
pub struct Explainer {
    model: TreeModel,
    players: Players,
    weights: Option<Vec<f64>>,
    /// The used features and the base values, computed by the first call.
    setup: OnceLock<(UsedFeatures, Vec<f64>)>,
    cache: StageCache,
    cost_factors: [f64; 4],
}

struct Block<'a> {
    rows: Source<'a>,
    values: &'a mut [f64],
    predictions: &'a mut [f64],
}

/// The parts that a stage's trees are divided into, and whether this thread runs them all.
#[derive(Clone, Copy)]
struct Shards {
    count: usize,
    serial: bool,
}

impl Explainer {
    /// An explainer that is interventional with background `weights`, which sum to 1, and else
    /// path-dependent. The background's rows are passed to each call.
    pub fn new(model: &TreeModel, players: Players, weights: Option<Vec<f64>>) -> Result<Self> {
        require!(model.head().is_identity(), "Trees add up only in their margins.");
        model.require_width(players.of_column().len())?;
        Ok(Self {
            model: model.clone(),
            players,
            weights,
            setup: OnceLock::new(),
            cache: StageCache::new(MEMORY_LIMITS),
            cost_factors: COST_FACTORS,
        })
    }

    /// Writes the values of `rows` into `values`, which holds zeros, and reports progress in rows.
    ///
    /// Interactions are symmetric, with halves off the diagonal, and their rows sum to the values.
    pub fn explain(
        &self,
        rows: Source<'_>,
        background: Option<Source<'_>>,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<ModelOutputs> {
        self.model.require_width(rows.width())?;
        let same = background.map(Source::len) == self.weights.as_ref().map(Vec::len);
        require!(same, "The background is not the one that the explainer was made with.");
        let width = order.cells(self.players.count()) * self.model.outputs();
        let interactions = order == Order::Interactions;
        assert_eq!(values.len(), rows.len() * width);
        let background = background.zip(self.weights.as_deref());
        let (used, base_values) = self.setup(background, job)?;
        let (simd, outputs, threads) = (job.simd(), self.model.outputs(), job.threads());
        let mut predictions = vec![0.0; rows.len() * outputs];
        if rows.is_empty() {
            return Ok(ModelOutputs { base_values: base_values.clone(), predictions });
        }
        let packed = self.model.packed();
        let workload = Workload {
            rows: Workload::round(rows.len()),
            background: background.map(|(rows, _)| rows.len()),
            columns: Columns { players: used.players.len(), outputs, interactions },
            lanes: dispatch!(simd, simd => lanes(simd)),
            leaf_bytes: 4 * self.cache.limits.cached / (2 * packed.split_count() + 1),
            cost_factors: self.cost_factors,
        };
        let (keys, watch) = (&packed.keys, &Watch::default());
        let context = KernelContext { workload, keys, background, simd, threads, watch };
        let max_cycles = if threads == 1 { MAX_UNWATCHED_CYCLES } else { MAX_SERIAL_CYCLES };
        let quick =
            |cost: f64| cost * (rows.len() as f64 / workload.rows as f64).max(1.0) < max_cycles;
        if let Some(built) = self.cache.only_stage(workload)
            && quick(built.cost)
            && rows.len() <= built.stage.block_rows(&context)
        {
            // Skipping the thread pool makes one row of 100 small trees 1.5 times as fast, and
            // calls from several threads do not queue for its workers.
            let shards = Shards { count: shard_count(&built, rows.len(), workload), serial: true };
            let block = Block { rows, values, predictions: &mut predictions };
            self.apply(&built.stage, block, true, shards, used, &context);
            job.advance(rows.len() as f64)?;
            return Ok(ModelOutputs { base_values: base_values.clone(), predictions });
        }
        job.watched(|watch| {
            let context = &KernelContext { watch, ..context };
            for (index, built) in self.cache.stages(&self.model, used, context).enumerate() {
                let (max_rows, count) = (built.stage.block_rows(context), rows.len());
                let shards = Shards { count: shard_count(&built, count, workload), serial: false };
                // Threads that can take shards leave the blocks large, which sparse tables need.
                let sharing = if built.stage.has_sparse_tables() { shards.count } else { 1 };
                let unit = if max_rows >= 64 { 64 } else { 8 };
                let size = even_size(count, max_rows, unit, threads.div_ceil(sharing));
                let results = values
                    .par_chunks_mut(size * width)
                    .zip(predictions.par_chunks_mut(size * outputs));
                let blocks = rows.par_blocks(size).zip(results);
                blocks.filter(|_| !watch.stopped()).for_each(|(rows, (values, predictions))| {
                    let block = Block { rows, values, predictions };
                    self.apply(&built.stage, block, index == 0, shards, used, context);
                    watch.advance(built.progress * rows.len() as f64);
                });
            }
        })?;
        Ok(ModelOutputs { base_values: base_values.clone(), predictions })
    }

    /// Applies a stage to a block, in shards. The first stage also predicts.
    fn apply(
        &self,
        stage: &Stage,
        block: Block,
        first: bool,
        shards: Shards,
        used: &UsedFeatures,
        context: &KernelContext,
    ) {
        let keys = context.keys.encode(block.rows);
        let run_shard =
            |index| stage.accumulate(&keys, Shard { index, count: shards.count }, context);
        let accumulators = match shards.serial || shards.count == 1 {
            true => (0..shards.count).map(run_shard).collect::<Vec<_>>(),
            false => (0..shards.count).into_par_iter().map(run_shard).collect(),
        };
        let totals =
            accumulators.into_iter().reduce(ShapAccumulator::plus).expect("there is a shard");
        if context.watch.stopped() {
            return;
        }
        if first {
            self.model.predict_keys(&keys, context.simd, block.predictions);
            // Reading a fresh page before writing it would fault twice.
            totals.write_to(used, block.values, |sum, value| *sum = value);
        } else {
            totals.write_to(used, block.values, |sum, value| *sum += value);
        }
    }

    fn setup(
        &self,
        background: Option<(Source, &[f64])>,
        job: &Job,
    ) -> Result<&(UsedFeatures, Vec<f64>)> {
        if let Some(cached) = self.setup.get() {
            return Ok(cached);
        }
        let ensemble = self.model.ensemble();
        let trees = if background.is_none() { ensemble.trees() } else { &[] };
        let mean = |tree: &Tree| tree.node_means()[..tree.outputs.len()].to_vec();
        let (packed, tree_means) = job.watched(|_| {
            rayon::join(|| self.model.packed(), || trees.par_iter().map(mean).collect::<Vec<_>>())
        })?;
        let mut means = ensemble.intercepts().to_vec();
        for (tree, root) in trees.iter().zip(tree_means) {
            means[tree.outputs.clone()].iter_mut().zip(root).for_each(|(sum, mean)| *sum += mean);
        }
        if let Some((rows, weights)) = background {
            for (rows, weights) in rows.blocks(PREDICTED_ROWS).zip(weights.chunks(PREDICTED_ROWS)) {
                let outputs = self.model.predict_rows(rows, job)?;
                for (k, (mean, intercept)) in
                    means.iter_mut().zip(ensemble.intercepts()).enumerate()
                {
                    let column = Rows::new(&outputs, ensemble.outputs()).column(k).zip(weights);
                    *mean +=
                        column.map(|(output, weight)| (output - intercept) * weight).sum::<f64>();
                }
            }
        }
        Ok(self.setup.get_or_init(|| (UsedFeatures::new(&packed.keys, &self.players), means)))
    }
}

/// The number of shards for some rows. It does not depend on the threads, so neither do the sums.
fn shard_count(built: &BuiltStage, rows: usize, workload: Workload) -> usize {
    let shard_values = (workload.columns.count() + 1) * rows.max(8);
    let by_cost = (built.cost / MIN_SHARD_CYCLES) as usize;
    let by_memory = MAX_SHARD_VALUES / shard_values;
    let mut by_rows = SHARDED_ROWS / rows;
    if built.stage.has_sparse_tables() {
        let row_cost = built.cost / workload.rows as f64;
        let by_row_cost = row_cost / (MIN_COLUMN_CYCLES * workload.columns.count() as f64);
        let most = (4 * SPARSE_ROWS / rows).min(by_row_cost as usize).min(by_memory);
        by_rows = by_rows.max(1 << most.max(1).ilog2());
    }
    by_cost.min(by_rows).min(by_memory).clamp(1, MAX_SHARDS)
}

fn lanes<S: Simd>(_: S) -> usize {
    S::f64s::LEN
}
