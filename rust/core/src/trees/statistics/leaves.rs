//! CatBoost's own SHAP values for rows of which only the leaves are known.
//!
//! A `Pool` hides its categories, but CatBoost tells which leaf of each tree a row reaches. In
//! symmetric trees that is the outcome of every split, so it gives features that act as the row's.

use rayon::prelude::*;

use super::explainer::Explainer;
use super::features::{Block, Features};
use super::symmetric::levels_and_leaves;
use super::{Statistics, StatisticsModel};
use crate::data::matrix::{ColumnSet, Source};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::shapley::{ModelOutputs, Order};
use crate::trees::Predicate;
use crate::{Error, Result, require};

/// The rows whose leaves are transposed at a time.
const BLOCK_ROWS: usize = 256;

/// A bit of a leaf's index, and the least value of a feature for which it is set.
#[derive(Clone, Copy)]
struct Evidence {
    tree: usize,
    bit: usize,
    value: f64,
}

/// Computes SHAP values without a background, from the index of each row's leaf in each tree.
pub struct LeafExplainer {
    explainer: Explainer,
    trees: usize,
    /// For each feature, the evidence of its distinct splits, by rising value.
    evidence: Vec<Vec<Evidence>>,
}

impl LeafExplainer {
    /// Takes a model as it was read from CatBoost.
    pub fn new(model: &dyn Model) -> Result<Self> {
        let unreadable = || Error::Unreadable("The trees are not symmetric.".into());
        let model = match model.trees() {
            Some(trees) => {
                StatisticsModel::new(Statistics::none(trees.inputs()).into(), trees.clone())?
            }
            None => model.statistics().ok_or_else(unreadable)?.clone(),
        };
        let trees = model.trees.ensemble().trees();
        let mut evidence = vec![Vec::new(); model.trees.inputs()];
        for (index, tree) in trees.iter().enumerate() {
            let (levels, _) = levels_and_leaves(tree).ok_or_else(unreadable)?;
            for (bit, split) in levels.into_iter().enumerate() {
                let value = match &split.predicate {
                    Predicate::AtMost(border) => border.next_up(),
                    Predicate::Within(label) => label.first().ok_or_else(unreadable)?.low,
                };
                evidence[split.feature as usize].push(Evidence { tree: index, bit, value });
            }
        }
        for evidence in &mut evidence {
            evidence.sort_by(|a, b| a.value.total_cmp(&b.value));
            evidence.dedup_by_key(|evidence| evidence.value);
        }
        let players = Players::new((0..model.inputs()).collect())?;
        Ok(Self { explainer: Explainer::new(&model, players, None)?, trees: trees.len(), evidence })
    }

    /// The same as [`Explainer::explain`]. `leaves` has a column for each tree.
    pub fn explain(
        &self,
        leaves: Source<'_>,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<ModelOutputs> {
        require!(leaves.width() == self.trees, "The leaves do not fit the trees.");
        let compute = |features: &mut Features, statistics: &Statistics, leaves: Source<'_>| {
            let blocks = leaves.par_blocks(BLOCK_ROWS);
            let blocks = blocks.zip(features.blocks(statistics, leaves.len(), BLOCK_ROWS));
            job.parallel(|| blocks.for_each(|(leaves, block)| self.fill(leaves, block)));
        };
        self.explainer.explain_features(leaves, compute, None, order, values, job)
    }

    fn fill(&self, leaves: Source<'_>, mut block: Block<'_>) {
        let (rows, mut by_tree) = (leaves.len(), vec![0; leaves.len() * self.trees]);
        let all = ColumnSet::new((0..self.trees).collect(), self.trees);
        leaves.for_each_column_chunk(&all, |tree, first, leaves| {
            let cells = by_tree[tree * rows + first..].iter_mut();
            cells.zip(leaves).for_each(|(cell, &leaf)| *cell = leaf as u16);
        });
        let (of_base, of_bins) = self.evidence.split_at(block.base.len());
        for (column, evidence) in block.base.iter_mut().zip(of_base) {
            let minimum = f64::NEG_INFINITY.to_ne_bytes();
            infer(column, minimum, evidence, &by_tree, f64::to_ne_bytes);
        }
        for (column, evidence) in block.bins.iter_mut().zip(of_bins) {
            infer(column, 0, evidence, &by_tree, |value| value.ceil() as u8);
        }
    }
}

/// Gives each row of a column the greatest value for which it has evidence, or else the `minimum`.
fn infer<T: Copy>(
    column: &mut [T],
    minimum: T,
    evidence: &[Evidence],
    leaves_by_tree: &[u16],
    convert: impl Fn(f64) -> T,
) {
    column.fill(minimum);
    for &Evidence { tree, bit, value } in evidence {
        let (leaves, value) = (&leaves_by_tree[tree * column.len()..], convert(value));
        for (cell, leaf) in column.iter_mut().zip(leaves) {
            *cell = std::hint::select_unpredictable(leaf >> bit & 1 == 1, value, *cell);
        }
    }
}
