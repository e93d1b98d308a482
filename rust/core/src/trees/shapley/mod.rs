//! Exact Shapley values and interaction values of tree ensembles.

mod ledger;
mod outline;
mod pairs;
mod quadrature;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::OnceLock;

use fearless_simd::dispatch;
use rayon::prelude::*;

use self::ledger::{Cast, Columns, Ledger};
use self::outline::{Outline, right_share};
use super::predict::even_blocks;
use super::{Node, Tree, TreeModel};
use crate::background::Background;
use crate::job::Job;
use crate::matrix::Rows;
use crate::model::Model;
use crate::players::Players;
use crate::{Result, require};

/// What comes with the values of some rows.
pub struct Totals {
    /// The expected outputs, with no player present.
    pub base_values: Vec<f64>,
    /// The outputs of the rows, row after row.
    pub predictions: Vec<f64>,
}

/// Explains a tree model, and keeps what later calls can use again.
pub struct Explainer {
    model: TreeModel,
    cast: Cast,
    /// The weights of the background, if there is one.
    weights: Option<Vec<f64>>,
    base_values: OnceLock<Vec<f64>>,
}

impl Explainer {
    /// An explainer against a background, or else by the trees' own covers.
    pub fn new(
        model: &TreeModel,
        players: &Players,
        background: Option<&Background>,
    ) -> Result<Self> {
        require!(model.head().is_identity(), "Trees add up only in their margins.");
        let (columns, inputs) = (players.of_column().len(), model.inputs());
        require!(
            columns == inputs,
            "The players cover {columns} columns, but the model reads {inputs}."
        );
        Ok(Self {
            model: model.clone(),
            cast: Cast::new(model.ensemble(), players),
            weights: background.map(|background| background.weights().to_vec()),
            base_values: OnceLock::new(),
        })
    }

    /// The shape of one row's values: (players, outputs), or (players, players, outputs).
    pub fn shape(&self, interactions: bool) -> Vec<usize> {
        let mut shape = vec![self.cast.everyone; 1 + usize::from(interactions)];
        shape.push(self.model.outputs());
        shape
    }

    /// Writes the values of `rows` into `values`, which holds zeros.
    pub fn explain(
        &self,
        rows: Rows<'_>,
        background: Option<Rows<'_>>,
        interactions: bool,
        values: &mut [f64],
        job: &Job,
    ) -> Result<Totals> {
        let predictions = self.model.predict_rows(rows, job)?;
        let base_values = self.base_values(background, job)?;
        if rows.is_empty() {
            return Ok(Totals { base_values, predictions });
        }
        let columns = Columns {
            players: self.cast.players.len(),
            outputs: self.model.outputs(),
            interactions,
        };
        let (routes, simd) = (self.model.routes(), job.simd());
        let size = even_blocks(rows.len(), 256, 8, job.threads());
        let width = values.len() / rows.len();
        job.watched(|watch| {
            let trees = self.model.ensemble().trees().par_iter().zip(&routes.roots);
            let trees = trees.map(|(tree, &root)| Outline::new(tree, routes, root, &self.cast));
            let trees: Vec<_> = trees.filter(|tree| tree.depth > 0).collect();
            let rules: Vec<_> = trees.iter().map(|tree| quadrature::rule(tree.players.div_ceil(2))).collect();
            let blocks = rows.cells().par_chunks(size * rows.width());
            blocks.zip(values.par_chunks_mut(size * width)).for_each(|(cells, values)| {
                let keys = routes.keys.of(Rows::new(cells, rows.width()));
                let mut ledger = Ledger::new(columns, keys.rows());
                if let Some((background, weights)) = background.zip(self.weights.as_ref()) {
                    let mut walks = pairs::Pairs::new(&keys, trees.iter().map(Outline::seats).max().unwrap_or(0));
                    for (cells, some) in background.cells().chunks(128 * rows.width()).zip(weights.chunks(128)) {
                        let mut weights = [0.0; 128];
                        weights[..some.len()].copy_from_slice(some);
                        let partners = pairs::Partners { keys: routes.keys.of(Rows::new(cells, rows.width())), weights };
                        for tree in &trees {
                            dispatch!(simd, simd => walks.credit(simd, tree, &partners, &mut ledger, watch));
                        }
                    }
                } else {
                    for (tree, rule) in trees.iter().zip(&rules) {
                        dispatch!(simd, simd => walk::credit(simd, tree, rule, &keys, &mut ledger, watch));
                    }
                }
                ledger.post(&self.cast, values, |cell, credit| *cell = credit);
                watch.advance(keys.rows() as f64);
            });
        })?;
        Ok(Totals { base_values, predictions })
    }

    fn base_values(&self, background: Option<Rows<'_>>, job: &Job) -> Result<Vec<f64>> {
        if let Some(known) = self.base_values.get() {
            return Ok(known.clone());
        }
        let ensemble = self.model.ensemble();
        let mut means = vec![0.0; ensemble.outputs()];
        if let Some((rows, weights)) = background.zip(self.weights.as_ref()) {
            const BATCH: usize = 1 << 16;
            for (cells, weights) in
                rows.cells().chunks(BATCH * rows.width()).zip(weights.chunks(BATCH))
            {
                let outputs = self.model.predict_rows(Rows::new(cells, rows.width()), job)?;
                for (outputs, weight) in outputs.chunks_exact(means.len()).zip(weights) {
                    means
                        .iter_mut()
                        .zip(outputs)
                        .for_each(|(mean, output)| *mean += weight * output);
                }
            }
        } else {
            means.copy_from_slice(ensemble.intercepts());
            let of_trees: Vec<_> =
                job.watched(|_| ensemble.trees().par_iter().map(mean_by_cover).collect())?;
            for (tree, own) in ensemble.trees().iter().zip(of_trees) {
                means[tree.outputs.clone()]
                    .iter_mut()
                    .zip(own)
                    .for_each(|(mean, own)| *mean += own);
            }
        }
        Ok(self.base_values.get_or_init(|| means).clone())
    }
}

/// A tree's outputs, averaged over its leaves by the shares of cover that lead to them.
fn mean_by_cover(tree: &Tree) -> Vec<f64> {
    let mut reach = vec![1.0; tree.nodes.len()];
    let mut means = vec![0.0; tree.outputs.len()];
    for (number, node) in tree.nodes.iter().enumerate() {
        match *node {
            Node::Branch { children, .. } => {
                let share = right_share(tree, children);
                reach[children[0] as usize] = reach[number] * (1.0 - share);
                reach[children[1] as usize] = reach[number] * share;
            }
            Node::Leaf(leaf) => {
                let values = means.iter_mut().zip(tree.leaf_values(leaf));
                values.for_each(|(mean, value)| *mean += reach[number] * value);
            }
        }
    }
    means
}
