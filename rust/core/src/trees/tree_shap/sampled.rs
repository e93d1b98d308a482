//! Interventional TreeSHAP against a sample of a large background, drawn afresh for each tree.
//!
//! SHAP values are a sum over trees and a mean over background rows. So the trees' sampling errors
//! are independent if their samples are, and partly cancel: for the cost of one shared sample of
//! 128 rows, 100 trees see 12,800. Trees whose leaves vary more, as a booster's first ones do, get
//! more rows in proportion. Replicates with independent samples give the variance.

use fearless_simd::dispatch;
use rand::RngExt;
use rayon::prelude::*;

use super::accumulator::{Columns, ShapAccumulator, UsedFeatures};
use super::cost_model::{COST_FACTORS, REPEATED_ROWS, Workload};
use super::flat_tree::FlatTree;
use super::interventional::{BATCH_ROWS, BackgroundBatch, Interventional};
use super::lanes;
use super::plan::divide;
use crate::data::matrix::{Matrix, Source};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::job::{Job, Watch};
use crate::runtime::rng;
use crate::trees::TreeModel;
use crate::trees::keys::KeyBlock;
use crate::trees::predict::even_size;
use crate::{Result, require};

/// The trees are divided into this many groups, whose variances are estimated separately.
const MAX_GROUPS: usize = 16;
/// A model of few trees gets more replicates, so that all groups together have this many.
const MIN_REPLICATES: usize = 8;
/// The maximum number of values in the accumulators of one block of rows.
const MAX_BLOCK_VALUES: usize = 1 << 21;
/// Costs are extrapolated from evenly spaced trees: at most this many, of about this many nodes.
const COSTED_TREES: usize = 8;
const COSTED_NODES: usize = 1 << 13;

/// The estimated cycles of a first call.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// By [`Explainer`](super::Explainer), against the whole background.
    pub exact: f64,
    /// By [`SampledExplainer`].
    pub sampled: f64,
}

impl Costs {
    /// For a number of rows and of background rows.
    pub fn of(model: &TreeModel, rows: usize, background: usize, job: &Job) -> Result<Self> {
        let (trees, packed) = (model.ensemble().trees(), job.watched(|_| model.packed())?);
        let used = used_features(model);
        let exact = Workload {
            // A small call also builds the tables for the calls that are expected to follow it.
            rows: rows.max(REPEATED_ROWS as usize),
            background: Some(background),
            columns: columns(model, &used),
            lanes: dispatch!(job.simd(), simd => lanes(simd)),
            leaf_bytes: 0,
            cost_factors: COST_FACTORS,
        };
        let sampled = Workload {
            rows: rows.max(1),
            background: Some(background.min(BATCH_ROWS)),
            cost_factors: [f64::INFINITY, f64::INFINITY, f64::INFINITY, COST_FACTORS[3]],
            ..exact
        };
        let nodes: usize = trees.iter().map(|tree| tree.nodes.len()).sum();
        let step = trees.len().div_ceil(COSTED_TREES).max(nodes / COSTED_NODES);
        let step = step.min(trees.len()).max(1);
        let costed = (step / 2..trees.len()).step_by(step);
        let costed_nodes: usize = costed.clone().map(|tree| trees[tree].nodes.len()).sum();
        let cost = |workload: &Workload| {
            let flatten = |tree| FlatTree::new(&trees[tree], packed, packed.root(tree), &used);
            let cycles: f64 = costed.clone().map(|tree| divide(flatten(tree), workload).1).sum();
            cycles * nodes as f64 / costed_nodes.max(1) as f64
        };
        Ok(Self { exact: cost(&exact), sampled: cost(&sampled) })
    }
}

/// Estimates SHAP values by traversal alone. A background of up to 128 rows is used whole.
pub struct SampledExplainer {
    model: TreeModel,
    used: UsedFeatures,
    trees: Vec<FlatTree>,
    /// The standard deviation of each tree's leaves, relative to the mean of those.
    spreads: Vec<f64>,
}

/// How a call samples the background.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// An average tree gets this many times 128 rows.
    pub batches: usize,
    /// The seed of the samples.
    pub seed: u64,
}

/// The inputs of one call that all its blocks share.
#[derive(Clone, Copy)]
struct Call<'a> {
    background: Source<'a>,
    sampling: Sampling,
    groups: usize,
    simd: fearless_simd::Level,
    watch: &'a Watch,
}

impl SampledExplainer {
    /// Flattens the trees. Each column is a player.
    pub fn new(model: &TreeModel, job: &Job) -> Result<Self> {
        require!(model.head().is_identity(), "Trees add up only in their margins.");
        job.watched(|_| {
            let (packed, used) = (model.packed(), used_features(model));
            let trees = model.ensemble().trees().par_iter().enumerate();
            let trees = trees.map(|(i, tree)| FlatTree::new(tree, packed, packed.root(i), &used));
            let trees = trees.filter(|tree| !tree.nodes.is_empty());
            let (mut spreads, trees): (Vec<_>, Vec<_>) =
                trees.map(|tree| (spread(&tree), tree)).unzip();
            let mean = spreads.iter().sum::<f64>() / spreads.len() as f64;
            spreads.iter_mut().for_each(|spread| *spread /= mean.max(f64::MIN_POSITIVE));
            Self { model: model.clone(), used, trees, spreads }
        })
    }

    /// Returns unbiased values of `rows` and their variances, each (rows, columns, outputs).
    ///
    /// All rows meet the same samples, so a row's values do not depend on the other rows.
    pub fn explain(
        &self,
        rows: Source<'_>,
        background: Source<'_>,
        sampling: Sampling,
        job: &Job,
    ) -> Result<[Vec<f64>; 2]> {
        self.model.require_width(rows.width())?;
        self.model.require_width(background.width())?;
        require!(!background.is_empty(), "The background has no rows.");
        let (width, groups) =
            (rows.width() * self.model.outputs(), self.trees.len().min(MAX_GROUPS));
        let [mut values, mut variances] = [(); 2].map(|()| vec![0.0; rows.len() * width]);
        if rows.is_empty() || groups == 0 {
            return Ok([values, variances]);
        }
        let max_rows = MAX_BLOCK_VALUES / (2 * groups * columns(&self.model, &self.used).count());
        let size =
            even_size(rows.len(), max_rows.clamp(8, 1024), 8, job.threads().div_ceil(groups));
        let simd = job.simd();
        job.watched(|watch| {
            let call = Call { background, sampling, groups, simd, watch };
            let results =
                values.par_chunks_mut(size * width).zip(variances.par_chunks_mut(size * width));
            rows.par_blocks(size).zip(results).for_each(|(rows, (values, variances))| {
                let keys = self.model.packed().keys.encode(rows);
                let estimate = |group| self.estimate_group(&keys, group, call);
                let estimates: Vec<_> = (0..groups).into_par_iter().map(estimate).collect();
                for [mean, variance] in estimates {
                    mean.write_to(&self.used, values, |sum, value| *sum += value);
                    variance.write_to(&self.used, variances, |sum, value| *sum += value);
                }
                watch.advance(rows.len() as f64);
            });
        })?;
        Ok([values, variances])
    }

    /// The mean of the replicates of one group of trees, and that mean's variance.
    fn estimate_group(&self, keys: &KeyBlock, group: usize, call: Call) -> [ShapAccumulator; 2] {
        let zeros = || ShapAccumulator::new(columns(&self.model, &self.used), keys.rows());
        let is_whole = call.background.len() <= BATCH_ROWS;
        let replicates = if is_whole { 1 } else { MIN_REPLICATES.div_ceil(call.groups).max(2) };
        let trees = self.trees.iter().zip(0usize..).skip(group).step_by(call.groups);
        let slots = trees.clone().map(|(tree, _)| tree.slots()).max().unwrap_or(0);
        let mut traversal = Interventional::new(keys, slots);
        let whole = is_whole.then(|| self.batch(call.background, call.background.len()));
        let [mut mean, mut variance] = [zeros(), zeros()];
        let scale = 1.0 / (replicates * (replicates - 1)).max(1) as f64;
        for count in 1..=replicates {
            let mut totals = zeros();
            for (tree, index) in trees.clone().take_while(|_| !call.watch.stopped()) {
                let mut add = |batch: &BackgroundBatch| {
                    dispatch!(call.simd, simd => traversal.accumulate(simd, tree, batch, &mut totals, call.watch));
                };
                if let Some(whole) = &whole {
                    add(whole);
                    continue;
                }
                let batches = (call.sampling.batches as f64 * self.spreads[index]).round().max(1.0);
                let draws = batches as usize * BATCH_ROWS / replicates;
                let mut random = rng::stream(call.sampling.seed, &[index as u64, count as u64]);
                for first in (0..draws).step_by(BATCH_ROWS) {
                    let sample = draw(call.background, BATCH_ROWS.min(draws - first), &mut random);
                    add(&self.batch(sample.view().into(), draws));
                }
            }
            // Welford's update.
            let moments = mean.values.iter_mut().zip(variance.values.iter_mut());
            for ((mean, variance), value) in moments.zip(&*totals.values) {
                let step = value - *mean;
                *mean += step / count as f64;
                *variance += scale * step * (value - *mean);
            }
        }
        [mean, variance]
    }

    /// Some of `total` equally weighted rows.
    fn batch(&self, rows: Source<'_>, total: usize) -> BackgroundBatch {
        let weights = vec![1.0 / total as f64; rows.len()];
        BackgroundBatch::new(self.model.packed().keys.encode(rows), &weights)
    }
}

/// The standard deviation of a tree's leaves under its covers, over all outputs.
fn spread(tree: &FlatTree) -> f64 {
    let (mut means, mut squares) = (vec![0.0; tree.outputs.len()], 0.0);
    let mut reach = vec![1.0; tree.slots()];
    for (index, node) in tree.nodes.iter().enumerate() {
        for (side, fraction) in [1.0 - node.right_fraction, node.right_fraction].iter().enumerate()
        {
            let share = reach[node.slot as usize] * fraction;
            reach[node.child_slot(side)] = share;
            for (mean, values) in means.iter_mut().zip(tree.values(index)) {
                *mean += share * values[side];
                squares += share * values[side] * values[side];
            }
        }
    }
    (squares - means.iter().map(|mean| mean * mean).sum::<f64>()).max(0.0).sqrt()
}

/// Random rows, with replacement.
fn draw(background: Source<'_>, count: usize, random: &mut rng::Rng) -> Matrix {
    let mut sample = Matrix::zeros(count, background.width());
    for i in 0..count {
        let row = random.random_range(0..background.len());
        background.slice(row..row + 1).write(sample.row_mut(i));
    }
    sample
}

fn used_features(model: &TreeModel) -> UsedFeatures {
    let players = Players::new((0..model.inputs()).collect()).expect("each column is a player");
    UsedFeatures::new(&model.packed().keys, &players)
}

fn columns(model: &TreeModel, used: &UsedFeatures) -> Columns {
    Columns { players: used.players.len(), outputs: model.outputs(), interactions: false }
}
