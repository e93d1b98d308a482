//! TreeSHAP in the user's columns, for trees behind a [transform](crate::models::transformed).
//!
//! The features of one player move together, so leaves whose paths read only such features need
//! ordinary [TreeSHAP](super::tree_shap) on the transformed rows. A split on a feature of k players
//! has 2^k [outcomes] for each pair of a row and a background row, and the leaves below such splits
//! are [walked](walk). Their cost is linear in the background.

mod order;
pub mod outcomes;
mod partition;
mod shapley;
pub mod splits;
#[cfg(test)]
mod tests;
pub mod walk;

use std::sync::OnceLock;

use fearless_simd::dispatch;
use rayon::prelude::*;

use self::order::alike_rows;
use self::outcomes::{BLOCK_ROWS, BackgroundBlock, FeatureRows, Outcomes, RowOutcomes};
use self::partition::partition;
use self::shapley::{LeafSums, MaskWeights};
use self::splits::FeaturePlayers;
use self::walk::{WalkBuffers, WalkedTrees};
use super::TreeModel;
use crate::data::matrix::{Matrix, Rows, Source};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;
use crate::shapley::{ModelOutputs, Order};
use crate::{Error, Result, require};

/// The size limit of a chunk's inputs, features and values: 64 MB.
const CHUNK_CELLS: usize = 1 << 23;
/// The sizes of the first and the largest chunk that is walked.
const WALKED_ROWS: [usize; 2] = [64, 4096];
/// The size that a chunk's outcomes should stay within.
const OUTCOME_BYTES: usize = 32 << 20;

/// Computes the SHAP values of trees behind a transform, and caches what later calls can reuse.
pub struct Explainer {
    model: Transformed,
    players: usize,
    /// Explains the leaves below no derived split, whose players are `read_players`.
    ordinary: super::Explainer,
    read_players: Vec<usize>,
    /// The other leaves, for prediction and for the walk.
    derived: Option<(TreeModel, WalkedTrees)>,
    weights: Option<Vec<f64>>,
    background: OnceLock<PreparedBackground>,
}

struct PreparedBackground {
    features: Matrix,
    blocks: Vec<(BackgroundBlock, MaskWeights)>,
    /// The mean outputs of the leaves below derived splits.
    derived_means: Vec<f64>,
}

impl Explainer {
    /// Takes the arguments of [`super::Explainer::new`], with players of the model's inputs.
    ///
    /// Fails with [`Error::Cost`] if a split or a path has too many players for the walk.
    pub fn new(model: &Transformed, players: Players, weights: Option<Vec<f64>>) -> Result<Self> {
        require!(players.of_column().len() == model.inputs(), "The players do not fit the model.");
        let (last, feature_players) =
            (model.last(), FeaturePlayers::of_transformed(model, &players));
        let parts = last.trees().map(|trees| partition(trees, &feature_players)).transpose()?;
        let (ordinary, derived) = parts.map_or((None, None), |(one, other)| (Some(one), other));
        let is_derived = |feature| feature_players.of(feature).len() > 1;
        if ordinary.is_none() && (0..last.inputs()).any(is_derived) {
            return Err(Error::Cost("CatBoost reads a column made from several features.".into()));
        }
        let ordinary = ordinary.as_ref().map_or(last, |trees| trees);
        require!(
            derived.is_none() || weights.is_some(),
            "The model derives a column from several features, so its Shapley values need a \
             background. Pass background=, or join those features with groups=."
        );
        require!(
            weights.is_some() || !model.dependencies()[..last.inputs()].iter().any(Vec::is_empty),
            "The model reads a column that is constant in these rows, so they do not show which \
             feature it comes from. Pass background=, or more rows, or declare the step's \
             feature_dependencies."
        );
        let with_walk = |trees: TreeModel| {
            WalkedTrees::new(trees.ensemble().trees(), &feature_players).map(|walk| (trees, walk))
        };
        let owners: Vec<_> = (0..last.inputs()).map(|f| feature_players.of(f)[0]).collect();
        let mut read_players = owners.clone();
        read_players.sort_unstable();
        read_players.dedup();
        let renumbered = owners.iter().map(|owner| read_players.partition_point(|p| p < owner));
        let renumbered = Players::new(renumbered.collect())?;
        Ok(Self {
            model: model.clone(),
            players: players.count(),
            ordinary: super::Explainer::new(ordinary, renumbered, weights.clone())?,
            read_players,
            derived: derived.map(with_walk).transpose()?,
            weights,
            background: OnceLock::new(),
        })
    }

    /// The same as [`super::Explainer::explain`], for rows of the model's inputs.
    pub fn explain(
        &self,
        rows: Source<'_>,
        background: Option<Source<'_>>,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<ModelOutputs> {
        let same = background.map(Source::len) == self.weights.as_ref().map(Vec::len);
        require!(same, "The background is not the one that the explainer was made with.");
        let background = background.map(|rows| self.prepare(rows, job)).transpose()?;
        let width = order.cells(self.players) * self.model.outputs();
        let max_rows =
            (CHUNK_CELLS / (rows.width() + self.model.dependencies().len() + width)).max(1);
        let mut size = if self.derived.is_some() { WALKED_ROWS[0] } else { max_rows };
        let (mut predictions, mut buffer, mut first) = (Vec::new(), Vec::new(), 0);
        loop {
            let end = rows.len().min(first + size.min(max_rows));
            let inputs = rows.slice(first..end).rows(&mut buffer);
            let values = &mut values[first * width..end * width];
            let features = self.model.features(inputs, job)?;
            if let Some(background) = background.filter(|b| !b.blocks.is_empty() && end > first) {
                let rows = FeatureRows { inputs, features: features.view() };
                let bytes = self.add_walked(rows, background, order, values, job)?;
                size = (size * OUTCOME_BYTES / bytes.max(1)).clamp(1, WALKED_ROWS[1].min(8 * size));
            }
            let features = self.model.read_by_last(features);
            let mut outputs = self.add_ordinary(features.view(), background, order, values, job)?;
            if let (Some((trees, _)), Some(background)) = (&self.derived, background) {
                add(&mut outputs.predictions, &trees.predict_rows(features.view(), job)?);
                add(&mut outputs.base_values, &background.derived_means);
            }
            predictions.extend(outputs.predictions);
            first = end;
            if end == rows.len() {
                return Ok(ModelOutputs { base_values: outputs.base_values, predictions });
            }
        }
    }

    fn prepare(&self, background: Source<'_>, job: &Job) -> Result<&PreparedBackground> {
        if let Some(prepared) = self.background.get() {
            return Ok(prepared);
        }
        let mut buffer = Vec::new();
        let inputs = background.rows(&mut buffer);
        let features = self.model.features(inputs, job)?;
        let (weights, mut blocks) = (self.weights.as_deref().unwrap_or_default(), Vec::new());
        if let Some((_, walked)) = &self.derived {
            for chosen in alike_rows(walked.splits(), features.view()).chunks(BLOCK_ROWS) {
                let selected = [inputs, features.view()].map(|rows| rows.select(chosen.to_vec()));
                let [inputs, features] = selected.each_ref().map(Matrix::view);
                let block = BackgroundBlock::new(walked.splits(), FeatureRows { inputs, features });
                let weights: Vec<_> = chosen.iter().map(|&row| weights[row]).collect();
                blocks.push((block, MaskWeights::new(&weights)));
                job.advance(0.0)?;
            }
        }
        let features = self.model.read_by_last(features);
        let mut derived_means = vec![0.0; self.model.outputs()];
        if let Some((trees, _)) = &self.derived {
            let outputs = trees.predict_rows(features.view(), job)?;
            for (outputs, weight) in outputs.chunks(derived_means.len()).zip(weights) {
                derived_means.iter_mut().zip(outputs).for_each(|(mean, o)| *mean += weight * o);
            }
        }
        Ok(self.background.get_or_init(|| PreparedBackground { features, blocks, derived_means }))
    }

    /// Adds the values of the leaves below no derived split.
    fn add_ordinary(
        &self,
        features: Rows<'_>,
        background: Option<&PreparedBackground>,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<ModelOutputs> {
        let (cells, outputs) =
            (order.positions(&self.read_players, self.players), self.model.outputs());
        let mut found = vec![0.0; features.len() * cells.len() * outputs];
        let background = background.map(|prepared| prepared.features.view().into());
        let result = self.ordinary.explain(features.into(), background, order, &mut found, job)?;
        let rows = values.chunks_exact_mut(order.cells(self.players) * outputs);
        for (values, found) in rows.zip(found.chunks_exact(cells.len() * outputs)) {
            for (cell, found) in cells.iter().zip(found.chunks_exact(outputs)) {
                add(&mut values[cell * outputs..], found);
            }
        }
        Ok(result)
    }

    /// Adds the values of the other leaves, and returns the size of their outcomes for one block.
    fn add_walked(
        &self,
        rows: FeatureRows<'_>,
        background: &PreparedBackground,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<usize> {
        let Some((_, trees)) = &self.derived else { return Ok(0) };
        let together = (OUTCOME_BYTES / (rows.inputs.len() * trees.splits().pair_bytes())).max(1);
        let mut bytes = 0;
        for blocks in background.blocks.chunks(together) {
            let others: Vec<_> = blocks.iter().map(|(block, _)| block).collect();
            let outcomes = Outcomes::of_blocks(trees.splits(), rows, &others, job)?;
            for (outcomes, (_, weights)) in outcomes.iter().zip(blocks) {
                bytes = bytes.max(outcomes.bytes());
                self.add_block(trees, (outcomes, weights), order, values, job)?;
            }
        }
        Ok(bytes)
    }

    /// Walks the trees for each row against one block of the background.
    fn add_block(
        &self,
        trees: &WalkedTrees,
        (outcomes, weights): (&Outcomes, &MaskWeights),
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<()> {
        let (shape, level) = ([self.players, self.model.outputs()], job.simd());
        let explain = |(loaded, buffers): &mut (RowOutcomes, WalkBuffers), (row, values)| {
            outcomes.load(row, loaded);
            let mut sums = LeafSums::new(weights, shape, values);
            dispatch!(level, simd => trees.walk(loaded, buffers, #[inline(always)] |leaf, branches| {
                match order {
                    _ if leaf.values.iter().all(|&value| value == 0.0) => {}
                    Order::Values => sums.add_values(simd, &leaf, branches),
                    Order::Interactions => sums.add_interactions(&leaf, branches),
                }
            }));
        };
        let tasks = values.par_chunks_mut(order.cells(shape[0]) * shape[1]).enumerate();
        job.watched(|watch| {
            tasks.filter(|_| !watch.stopped()).for_each_init(Default::default, explain);
        })
    }
}

fn add(sums: &mut [f64], terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}
