//! Linear SHAP in the user's columns, for a linear model behind a transform.
//!
//! The term of a feature of one player goes to that player, less its mean. The terms of a
//! derivation are a small game of its own players, which is enumerated.

use std::sync::{Arc, OnceLock};

use super::{LinearTerms, check_finite};
use crate::data::background::Background;
use crate::data::matrix::{Matrix, Rows, Source};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::models::transformed::{Argument, Derivation, Transformed};
use crate::runtime::job::Job;
use crate::shapley::{BlackBoxExplainer, ModelOutputs, Order};
use crate::{Error, Result, require};

/// The size limit of a chunk's inputs, features and values: 32 MB.
const CHUNK_CELLS: usize = 1 << 22;

/// Computes the SHAP values of a linear model behind a transform.
pub struct TransformedExplainer {
    model: Transformed,
    players: usize,
    /// Each feature of one player, and that player.
    owned: Vec<(usize, usize)>,
    games: Vec<Game>,
    weights: Vec<f64>,
    background: OnceLock<PreparedBackground>,
}

struct PreparedBackground {
    /// For each feature and output, the mean of its term.
    means: Vec<f64>,
    base_values: Vec<f64>,
    /// For each game.
    explainers: Vec<BlackBoxExplainer>,
}

/// The sum of some derived features' terms, as a model of their derivation's arguments.
struct Game {
    derivation: Derivation,
    /// The columns of the derivation's result that belong to several players.
    columns: Vec<usize>,
    linear: Arc<dyn Model + Send + Sync>,
    players: Vec<usize>,
    /// For each argument, the index of its player in `players`.
    argument_players: Vec<usize>,
}

impl TransformedExplainer {
    /// Takes background `weights` that sum to 1. The background's rows are passed to each call.
    ///
    /// Fails with [`Error::Cost`] if a feature of several players has no derivation.
    pub fn new(model: &Transformed, players: &Players, weights: Vec<f64>) -> Result<Self> {
        let is_additive = LinearTerms::of(model.last()).is_some_and(|t| t.head().is_identity());
        let fits = players.of_column().len() == model.inputs();
        require!(is_additive && fits, "The model does not add up over these columns.");
        let players_of = |inputs: &[usize]| {
            let mut found: Vec<_> = inputs.iter().map(|&i| players.of_column()[i]).collect();
            found.sort_unstable();
            found.dedup();
            found
        };
        let read = &model.dependencies()[..model.last().inputs()];
        let mut pending: Vec<_> = read.iter().map(|inputs| players_of(inputs)).collect();
        let has_one = pending.iter().enumerate().filter(|(_, players)| players.len() == 1);
        let owned = has_one.map(|(feature, players)| (feature, players[0])).collect();
        let mut games = Vec::new();
        for derivation in model.derivations() {
            let is_shared = |&column: &usize| {
                let players = pending.get_mut(derivation.features[column]).map(std::mem::take);
                players.is_some_and(|players| players.len() > 1)
            };
            let columns: Vec<_> = (0..derivation.features.len()).filter(is_shared).collect();
            let inputs: Vec<_> = derivation.arguments.iter().map(|&a| model.input_of(a)).collect();
            let members = players_of(&inputs);
            let index = |&i: &usize| members.partition_point(|&p| p < players.of_column()[i]);
            if !columns.is_empty() {
                games.push(Game {
                    derivation: derivation.clone(),
                    columns,
                    linear: model.shared_last(),
                    argument_players: inputs.iter().map(index).collect(),
                    players: members,
                });
            }
        }
        if let Some(count) = pending.iter().map(Vec::len).find(|&count| count > 1) {
            let message =
                format!("The model reads a column that is derived from {count} features.");
            return Err(Error::Cost(message));
        }
        let (model, players) = (model.clone(), players.count());
        Ok(Self { model, players, owned, games, weights, background: OnceLock::new() })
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
        let PreparedBackground { means, base_values, explainers } =
            self.prepare(background, job)?;
        let width = order.cells(self.players) * outputs;
        let stride = if order == Order::Interactions { self.players + 1 } else { 1 } * outputs;
        let (size, mut predictions, mut buffer) = (self.chunk_rows(width), Vec::new(), Vec::new());
        for (rows, values) in rows.blocks(size).zip(values.chunks_mut(size * width)) {
            let inputs = rows.rows(&mut buffer);
            let features = self.model.features(inputs, job)?;
            for (row, values) in features.view().iter().zip(values.chunks_exact_mut(width)) {
                for &(feature, player) in &self.owned {
                    for output in 0..outputs {
                        let term = terms.term(feature, row[feature], output);
                        values[player * stride + output] +=
                            term - means[feature * outputs + output];
                    }
                }
            }
            let share = 1.0 / (self.games.len() + 1) as f64;
            for (game, explainer) in self.games.iter().zip(explainers) {
                let arguments = game.arguments(inputs, features.view());
                let explain = |job: &Job| explainer.explain(game, arguments.view(), order, job);
                let (found, cells) =
                    (job.scaled(share, explain)?.values, game.cells(order, self.players));
                let by_row =
                    values.chunks_exact_mut(width).zip(found.chunks(cells.len() * outputs));
                for (values, found) in by_row {
                    for (cell, found) in cells.iter().zip(found.chunks(outputs)) {
                        values[cell * outputs..].iter_mut().zip(found).for_each(|(v, f)| *v += f);
                    }
                }
            }
            predictions.extend(terms.margins(self.model.read_by_last(features).view()));
            job.advance(share * rows.len() as f64)?;
        }
        Ok(ModelOutputs {
            base_values: base_values.clone(),
            predictions: check_finite(predictions)?,
        })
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
                cells.extend(game.arguments(inputs, features.view()).into_cells());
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
        let explainer = |(game, cells): (&Game, &Vec<f64>)| {
            let background = Background::new(Rows::new(cells, game.inputs()), Some(&self.weights))?;
            BlackBoxExplainer::new(
                game,
                Players::new(game.argument_players.clone())?,
                &background,
                job,
            )
        };
        let explainers = self.games.iter().zip(&arguments).map(explainer).collect::<Result<_>>()?;
        let base_values = check_finite(base_values)?;
        Ok(self.background.get_or_init(|| PreparedBackground { means, base_values, explainers }))
    }
}

fn linear_terms(model: &dyn Model) -> LinearTerms<'_> {
    LinearTerms::of(model).expect("the explainer has checked its model")
}

impl Game {
    fn arguments(&self, inputs: Rows<'_>, features: Rows<'_>) -> Matrix {
        let cells = inputs.iter().zip(features.iter()).flat_map(|(inputs, features)| {
            self.derivation.arguments.iter().map(|argument| match *argument {
                Argument::Input(input) => inputs[input],
                Argument::Feature(feature) => features[feature],
            })
        });
        Matrix::new(cells.collect(), self.inputs())
    }

    /// Where each of its values belongs among those of all `players`.
    fn cells(&self, order: Order, players: usize) -> Vec<usize> {
        let own = &self.players;
        match order {
            Order::Values => own.clone(),
            Order::Interactions => {
                own.iter().flat_map(|i| own.iter().map(move |j| i * players + j)).collect()
            }
        }
    }
}

impl Model for Game {
    fn inputs(&self) -> usize {
        self.derivation.arguments.len()
    }

    fn outputs(&self) -> usize {
        self.linear.outputs()
    }

    fn predict(&self, arguments: Matrix, job: &Job) -> Result<Vec<f64>> {
        let (Derivation { features, function, .. }, terms) =
            (&self.derivation, linear_terms(&*self.linear));
        let derived = Matrix::new(function.predict(arguments, job)?, features.len());
        let sum = |row: &[f64], output| {
            self.columns.iter().map(|&c| terms.term(features[c], row[c], output)).sum::<f64>()
        };
        let outputs =
            derived.view().iter().flat_map(|row| (0..self.outputs()).map(move |k| sum(row, k)));
        check_finite(outputs.collect())
    }

    fn batch_rows(&self) -> usize {
        self.derivation.function.batch_rows()
    }

    fn is_costly(&self) -> bool {
        true
    }
}
