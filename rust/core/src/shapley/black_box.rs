//! The background of a black-box model, predicted once, and exact SHAP values against it.
//!
//! Against one reference, only the players that differ from it can move the prediction, so that
//! game costs 2^differing model rows rather than 2^players.

use std::sync::OnceLock;

use super::bins::Bins;
use super::estimator::Estimator;
use super::sampler::{Draw, Games, add_scaled};
use super::strata::Stratum;
use super::{Explanation, Order};
use crate::data::background::Background;
use crate::data::matrix::{Matrix, Rows};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::batching::predict;
use crate::runtime::job::Job;
use crate::{Error, Result, require};

/// The maximum number of coalition values in one enumerated game: 128 MB.
const MAX_GAME_CELLS: usize = 1 << 24;
/// The default limit on model rows for one explained row: an hour of a fast model.
const MAX_ENUMERATED_ROWS: u64 = 1 << 32;

/// The distinct rows of a background, sorted by their first output.
pub struct BlackBoxExplainer {
    pub(crate) players: Players,
    pub(crate) references: Matrix,
    pub(crate) weights: Vec<f64>,
    pub(crate) outputs: Matrix,
    pub(crate) base_values: Vec<f64>,
    cumulative_weights: Vec<f64>,
    bins: OnceLock<Bins>,
}

impl BlackBoxExplainer {
    /// Predicts each distinct background row once.
    pub fn new(
        model: &dyn Model,
        players: Players,
        background: &Background,
        job: &Job,
    ) -> Result<Self> {
        require!(players.of_column().len() == model.inputs(), "Each column needs a player.");
        let weighted = background.distinct();
        let distinct = background.rows().select(weighted.iter().map(|&(row, _)| row));
        let outputs = predict(model, distinct.view(), job)?;
        drop(distinct);
        // In this order, consecutive rows form a stratum of similar predictions.
        let mut order: Vec<usize> = (0..weighted.len()).collect();
        order.sort_by(|&a, &b| outputs.row(a)[0].total_cmp(&outputs.row(b)[0]));
        let references = background.rows().select(order.iter().map(|&i| weighted[i].0));
        let weights: Vec<f64> = order.iter().map(|&i| weighted[i].1).collect();
        let outputs = outputs.view().select(order);
        let mean = |k| outputs.view().column(k).zip(&weights).map(|(v, weight)| v * weight).sum();
        let base_values = (0..model.outputs()).map(mean).collect();
        let mut cumulative_weights = weights.clone();
        (1..weights.len()).for_each(|i| cumulative_weights[i] += cumulative_weights[i - 1]);
        let bins = OnceLock::new();
        Ok(Self { players, references, weights, outputs, base_values, cumulative_weights, bins })
    }

    /// The references' bins, which are found on first use.
    pub(super) fn bins(&self) -> &Bins {
        self.bins.get_or_init(|| Bins::new(self.references.view(), &self.weights, &self.players))
    }

    /// Draws a reference by weight from one of `strata` equal strata, given a uniform `offset`.
    pub(crate) fn sample_reference(&self, stratum: usize, strata: usize, offset: f64) -> usize {
        let point = (stratum as f64 + offset) / strata as f64;
        self.cumulative_weights.partition_point(|&sum| sum <= point).min(self.weights.len() - 1)
    }

    /// The sum that a row's attributions must have, for each output.
    pub(crate) fn totals(&self, prediction: &[f64]) -> Vec<f64> {
        prediction.iter().zip(&self.base_values).map(|(output, base)| output - base).collect()
    }

    /// Refuses rows whose enumeration would exceed the budget, or not finish.
    pub fn check_enumerable(&self, rows: Rows<'_>, budget: Option<u64>, job: &Job) -> Result<()> {
        self.check_width(rows)?;
        let limit = budget.unwrap_or(MAX_ENUMERATED_ROWS) as f64;
        let fits = |widest: usize, cost: f64| widest <= self.max_exact_players() && cost < limit;
        let players = self.players.count();
        if fits(players, self.weights.len() as f64 * enumeration_rows(players)) {
            return Ok(());
        }
        for row in rows.iter() {
            let differing = self.differing_counts(row);
            let widest = differing.iter().copied().max().unwrap_or(0);
            let cost: f64 = differing.into_iter().map(enumeration_rows).sum();
            if !fits(widest, cost) {
                return Err(Error::Cost(format!(
                    "Exact values of one row would take {:.1e} model rows, as it differs from the \
                     background in up to {widest} features; the limits are {limit:.1e} rows and {} \
                     features. Estimate them with wf.shapley(..., method=\"kernel\"), or make \
                     fewer players with groups.",
                    cost + 1.0,
                    self.max_exact_players(),
                )));
            }
            job.advance(0.0)?;
        }
        Ok(())
    }

    /// Computes exact values by enumerating all coalitions.
    pub fn explain(
        &self,
        model: &dyn Model,
        rows: Rows<'_>,
        order: Order,
        job: &Job,
    ) -> Result<Explanation> {
        self.check_enumerable(rows, Some(u64::MAX), job)?;
        let predictions = predict(model, rows, job)?;
        let cells = order.cells(self.players.count()) * model.outputs();
        let mut values = Matrix::zeros(rows.len(), cells);
        let games =
            Games { explainer: self, rows, predictions: &predictions, order, simd: job.simd() };
        let strata = (0..rows.len()).flat_map(|row| self.exact_strata(row, rows.row(row)));
        games.evaluate(model, strata, 1.0, job, |stratum, sample| {
            add_scaled(values.row_mut(stratum.row()), &sample.values, stratum.weight);
        })?;
        Ok(Explanation {
            values: values.into_cells(),
            base_values: self.base_values.clone(),
            predictions: predictions.into_cells(),
        })
    }

    /// One enumerated game for each reference.
    pub(super) fn exact_strata(&self, row: usize, cells: &[f64]) -> impl Iterator<Item = Stratum> {
        self.weights.iter().enumerate().map(move |(reference, &weight)| {
            let draw = self.draw(row, cells, reference, Estimator::Exact);
            Stratum { weight, variance_scale: 1.0, draws: vec![draw], samples_references: false }
        })
    }

    /// The game of a row against a reference, with its players in ascending order.
    pub(super) fn draw(&self, row: usize, cells: &[f64], reference: usize, by: Estimator) -> Draw {
        let mut players = Vec::with_capacity(self.players.count().min(64));
        players.extend(self.players.differing(cells, self.references.row(reference)));
        Draw { row, reference, players, estimator: by }
    }

    /// The number of players in the row's game against each reference.
    pub(super) fn differing_counts(&self, row: &[f64]) -> Vec<usize> {
        let count = |reference| self.players.differing(row, reference).count();
        self.references.view().iter().map(count).collect()
    }

    /// The maximum number of players for which a game and its working copies fit in memory.
    pub(super) fn max_exact_players(&self) -> usize {
        (MAX_GAME_CELLS / (self.base_values.len() + 3)).max(2).ilog2() as usize
    }

    pub(super) fn check_width(&self, rows: Rows<'_>) -> Result<()> {
        let (width, expected) = (rows.width(), self.references.view().width());
        require!(width == expected, "The rows have {width} columns and the background {expected}.");
        Ok(())
    }
}

/// The number of model rows that enumerate a game. It is a float, as it can overflow any integer.
pub(super) fn enumeration_rows(players: usize) -> f64 {
    (2f64.powi(players.min(1000) as i32) - 2.0).max(0.0)
}
