//! Linear SHAP in the user's columns, for a linear model behind a transform.
//!
//! The term of a feature of one player goes to that player, less its mean. The terms of a
//! derivation are a small game of its own players, which is enumerated. A coalition's value costs
//! one call for each distinct part of a row and each distinct rest of a background row; for a
//! product, their sum instead.

use std::sync::OnceLock;

use super::{DerivedTerms, LinearTerms, check_finite};
use crate::data::matrix::{Rows, Source};
use crate::data::players::Players;
use crate::models::mixes::Arguments;
use crate::models::model::Model;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;
use crate::shapley::{ModelOutputs, Order, exact};
use crate::{Result, require};

/// The size limit of a chunk's inputs, features and values: 32 MB.
const CHUNK_CELLS: usize = 1 << 22;

/// Computes the SHAP values of a linear model behind a transform.
pub struct TransformedExplainer {
    model: Transformed,
    players: usize,
    /// Each feature of one player, and that player.
    single_player: Vec<(usize, usize)>,
    games: Vec<DerivedTerms>,
    weights: Vec<f64>,
    background: OnceLock<PreparedBackground>,
}

struct PreparedBackground {
    /// For each feature and output, the mean of its term.
    means: Vec<f64>,
    base_values: Vec<f64>,
    /// For each game.
    arguments: Vec<Arguments>,
}

impl TransformedExplainer {
    /// Takes background `weights` that sum to 1. The background's rows are passed to each call.
    ///
    /// Fails with [`crate::Error::Cost`] if a feature of several players has no derivation.
    pub fn new(model: &Transformed, players: &Players, weights: Vec<f64>) -> Result<Self> {
        let is_additive = LinearTerms::of(model.last()).is_some_and(|t| t.head().is_identity());
        let fits = players.of_column().len() == model.inputs();
        require!(is_additive && fits, "The model does not add up over these columns.");
        let linear = linear_terms(model.last()).model;
        let games = DerivedTerms::of(linear, model, players)?;
        let with_player =
            |feature: usize| match players.of_columns(&model.dependencies()[feature])[..] {
                [player] => Some((feature, player)),
                _ => None,
            };
        let single_player = (0..linear.inputs()).filter_map(with_player).collect();
        let (model, players) = (model.clone(), players.count());
        Ok(Self { model, players, single_player, games, weights, background: OnceLock::new() })
    }

    /// Writes the values of `rows` into `values`, which holds zeros, and reports progress in rows.
    pub fn explain(
        &self,
        rows: Source<'_>,
        background: Source<'_>,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<ModelOutputs> {
        let (terms, outputs) = (linear_terms(self.model.last()), self.model.outputs());
        let PreparedBackground { means, base_values, arguments } = self.prepare(background, job)?;
        let width = order.cells(self.players) * outputs;
        let stride = if order == Order::Interactions { self.players + 1 } else { 1 } * outputs;
        let (size, mut predictions, mut buffer) = (self.chunk_rows(width), Vec::new(), Vec::new());
        for (rows, values) in rows.blocks(size).zip(values.chunks_mut(size * width)) {
            let inputs = rows.rows(&mut buffer);
            let features = self.model.features(inputs, job)?;
            for (row, values) in features.view().iter().zip(values.chunks_exact_mut(width)) {
                for &(feature, player) in &self.single_player {
                    for output in 0..outputs {
                        let term = terms.term(feature, row[feature], output);
                        values[player * stride + output] +=
                            term - means[feature * outputs + output];
                    }
                }
            }
            let share = 1.0 / (self.games.len() + 1) as f64;
            for (game, others) in self.games.iter().zip(arguments) {
                let read = game.derivation.read(inputs, features.view());
                let add =
                    |job: &Job| self.add_game(game, (read.view(), others), order, values, job);
                job.scaled(share, add)?;
            }
            predictions.extend(terms.margins(self.model.read_by_last(features).view()));
            job.advance(share * rows.len() as f64)?;
        }
        Ok(ModelOutputs {
            base_values: base_values.clone(),
            predictions: check_finite(predictions)?,
        })
    }

    /// Adds the values of one derivation's terms, given their arguments.
    fn add_game(
        &self,
        game: &DerivedTerms,
        (rows, background): (Rows<'_>, &Arguments),
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<()> {
        let (outputs, coalitions) = (game.outputs(), 1 << game.players.len());
        let width = order.cells(self.players) * outputs;
        let cells = order.positions(&game.players, self.players);
        let patterns: Vec<_> = (0..coalitions).collect();
        let size = (CHUNK_CELLS / (coalitions * outputs)).max(1);
        for (values, first) in values.chunks_mut(size * width).zip((0..).step_by(size)) {
            let count = values.len() / width;
            let chunk = Arguments::of(rows.slice(first..first + count));
            let means = game.means(&patterns, ([&chunk, background], count), &self.weights, job)?;
            let mut coalition_values = Vec::new();
            for i in 0..count * outputs {
                coalition_values.clear();
                coalition_values.extend(means.iter().map(|of_pattern| of_pattern[i]));
                let found = match order {
                    Order::Values => exact::values(&coalition_values),
                    Order::Interactions => exact::interactions(&coalition_values),
                };
                let values = &mut values[i / outputs * width + i % outputs..];
                cells.iter().zip(found).for_each(|(cell, value)| values[cell * outputs] += value);
            }
        }
        Ok(())
    }

    fn chunk_rows(&self, values: usize) -> usize {
        (CHUNK_CELLS / (self.model.inputs() + self.model.dependencies().len() + values)).max(1)
    }

    fn prepare(&self, background: Source<'_>, job: &Job) -> Result<&PreparedBackground> {
        if let Some(prepared) = self.background.get() {
            return Ok(prepared);
        }
        require!(background.len() == self.weights.len(), "Each background row needs a weight.");
        let (terms, outputs) = (linear_terms(self.model.last()), self.model.outputs());
        let count = self.model.last().inputs();
        // Averaging distances from one row keeps a constant feature's mean exact.
        let (mut origin, mut means) = (Vec::new(), vec![0.0; count * outputs]);
        let (mut base_values, mut arguments) =
            (vec![0.0; outputs], vec![Vec::new(); self.games.len()]);
        let (size, mut buffer) = (self.chunk_rows(0), Vec::new());
        for (rows, weights) in background.blocks(size).zip(self.weights.chunks(size)) {
            let inputs = rows.rows(&mut buffer);
            let features = self.model.features(inputs, job)?;
            for (game, cells) in self.games.iter().zip(&mut arguments) {
                cells.extend(game.derivation.read(inputs, features.view()).into_cells());
            }
            let features = self.model.read_by_last(features);
            let margins = terms.margins(features.view());
            for ((row, margins), weight) in
                features.view().iter().zip(margins.chunks(outputs)).zip(weights)
            {
                let each = (0..count * outputs)
                    .map(|i| terms.term(i / outputs, row[i / outputs], i % outputs));
                if origin.is_empty() {
                    origin.extend(each.clone());
                }
                means
                    .iter_mut()
                    .zip(each)
                    .zip(&origin)
                    .for_each(|((m, t), o)| *m += weight * (t - o));
                base_values.iter_mut().zip(margins).for_each(|(sum, m)| *sum += weight * m);
            }
        }
        means.iter_mut().zip(origin).for_each(|(mean, start)| *mean += start);
        let distinct = |(game, cells): (&DerivedTerms, &Vec<f64>)| {
            Arguments::of(Rows::new(cells, game.inputs()))
        };
        let arguments = self.games.iter().zip(&arguments).map(distinct).collect();
        let base_values = check_finite(base_values)?;
        Ok(self.background.get_or_init(|| PreparedBackground { means, base_values, arguments }))
    }
}

fn linear_terms(model: &dyn Model) -> LinearTerms<'_> {
    LinearTerms::of(model).expect("the explainer has checked its model")
}
