//! The sampler that Shapley and Owen values share.
//!
//! A method decides which games to sample, and how often. This module predicts their coalitions in
//! batches, turns the predictions into attributions, and keeps means and variances.

use std::ops::Range;

use fearless_simd::Level;

use super::estimator::Estimator;
use super::{BlackBoxExplainer, Order};
use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::models::model::Model;
use crate::runtime::batching::predict_batched;
use crate::runtime::job::Job;
use crate::runtime::masked::MaskedRows;
use crate::uncertainty::VarianceFloor;

/// One evaluation of the game between an explained row and a reference.
pub struct Draw {
    pub row: usize,
    pub reference: usize,
    /// The player in each slot: those on which the two rows differ.
    pub players: Vec<usize>,
    pub estimator: Estimator,
}

impl Draw {
    pub fn model_rows(&self) -> usize {
        self.estimator.model_rows(self.players.len())
    }
}

/// Draws whose coalitions are predicted together.
pub struct CoalitionBatch<D> {
    pub draws: Vec<D>,
    /// The first model row of each draw, followed by the total.
    starts: Vec<usize>,
}

impl<D: Sync> CoalitionBatch<D> {
    pub fn new() -> Self {
        Self { draws: Vec::new(), starts: vec![0] }
    }

    pub fn push(&mut self, draw: D, model_rows: usize) {
        self.starts.push(self.model_rows() + model_rows);
        self.draws.push(draw);
    }

    pub fn model_rows(&self) -> usize {
        self.starts[self.draws.len()]
    }

    /// The model rows that belong to draw `i`.
    pub fn range(&self, i: usize) -> Range<usize> {
        self.starts[i]..self.starts[i + 1]
    }

    /// Predicts all coalitions, and reports `units` of progress.
    ///
    /// `write(draw, first, cells, scratch)` fills `cells` with its masked rows from row `first` on.
    pub fn predict(
        &self,
        model: &dyn Model,
        units: f64,
        job: &Job,
        write: impl Fn(&D, usize, &mut [f64], &mut [u64]) + Sync,
    ) -> Result<Vec<f64>> {
        let width = model.inputs();
        predict_batched(model, self.model_rows(), units, job, |mut first, mut cells| {
            let mut i = self.starts.partition_point(|&start| start <= first) - 1;
            let mut scratch = vec![0; width];
            while !cells.is_empty() {
                let Range { start, end } = self.range(i);
                let (head, rest) = cells.split_at_mut(cells.len().min((end - first) * width));
                write(&self.draws[i], first - start, head, &mut scratch);
                (i, first, cells) = (i + 1, end, rest);
            }
        })
    }
}

/// The games between some explained rows and the references.
#[derive(Clone, Copy)]
pub struct Games<'a> {
    pub explainer: &'a BlackBoxExplainer,
    pub rows: Rows<'a>,
    pub predictions: &'a Matrix,
    pub order: Order,
    pub simd: Level,
}

impl Games<'_> {
    /// Describes a draw's masked rows, without writing them.
    pub fn masked_rows<'b>(&'b self, draw: &'b Draw) -> MaskedRows<'b> {
        let absent = self.explainer.references.row(draw.reference);
        MaskedRows::new(self.rows.row(draw.row), absent, &draw.players, draw.estimator.coalitions())
    }

    /// Fills `cells` with a draw's masked rows from row `first` on.
    pub fn write(&self, draw: &Draw, first: usize, cells: &mut [f64], slots: &mut [u64]) {
        for (&player, slot) in draw.players.iter().zip(0..) {
            self.explainer.players.columns(player).iter().for_each(|&column| slots[column] = slot);
        }
        self.masked_rows(draw).write(slots, first, cells, self.simd);
    }

    /// Computes a draw's attributions from the predictions for its masked rows.
    pub fn solve(&self, draw: &Draw, coalition_values: &[f64], with_variances: bool) -> Sample {
        let (players, outputs) = (self.explainer.players.count(), self.explainer.base_values.len());
        let (cells, slots) = (self.order.cells(players) * outputs, draw.players.len());
        let mut sample = Sample { values: vec![0.0; cells], ..Sample::default() };
        let index = |slot: usize| match self.order {
            Order::Values => draw.players[slot],
            Order::Interactions => {
                draw.players[slot / slots] * players + draw.players[slot % slots]
            }
        };
        let mut game = Vec::with_capacity(draw.model_rows() + 2);
        for output in (0..outputs).filter(|_| slots > 0) {
            game.clear();
            game.push(self.explainer.outputs.row(draw.reference)[output]);
            match outputs {
                1 => game.extend_from_slice(coalition_values),
                _ => game.extend(coalition_values.chunks_exact(outputs).map(|row| row[output])),
            }
            game.push(self.predictions.row(draw.row)[output]);
            let scatter = |from: Vec<f64>, to: &mut Vec<f64>| {
                to.resize(cells, 0.0);
                from.into_iter().enumerate().for_each(|(i, v)| to[index(i) * outputs + output] = v);
            };
            let (values, variances) = draw.estimator.solve(&game, self.order);
            scatter(values, &mut sample.values);
            if with_variances && !variances.is_empty() {
                scatter(variances, &mut sample.variances);
            }
        }
        sample
    }
}

/// The attributions of one draw, or the mean of several, for each player (or pair) and output.
#[derive(Default)]
pub struct Sample {
    pub values: Vec<f64>,
    /// Empty if the values are exact. For a single permutation, its squared interactions.
    pub variances: Vec<f64>,
    /// The values of each draw of a mean, if they are kept.
    pub draws: Vec<Vec<f64>>,
}

impl Sample {
    /// Adds draw number `count` to the mean, and its squared deviation times `scale` to the
    /// variances. This is Welford's update, which leaves exactly zero where all draws agree.
    pub fn update_mean(&mut self, values: Vec<f64>, count: usize, scale: f64) {
        if count == 1 {
            (self.variances, self.values) = (vec![0.0; values.len()], values);
            return;
        }
        for ((mean, sum), value) in self.values.iter_mut().zip(&mut self.variances).zip(values) {
            let step = value - *mean;
            *mean += step / count as f64;
            *sum += step * (value - *mean) * scale;
        }
    }
}

/// One row's weighted sums of attributions and of their variances.
#[derive(Clone)]
pub struct WeightedSums {
    pub values: Vec<f64>,
    pub variances: Vec<f64>,
    pub floor: VarianceFloor,
}

impl WeightedSums {
    pub fn new(players: usize, outputs: usize) -> Self {
        let zeros = vec![0.0; players * outputs];
        Self {
            values: zeros.clone(),
            variances: zeros,
            floor: VarianceFloor::new(players, outputs),
        }
    }

    /// Adds a sample's values times `weight`, and its variances times `variance_weight`.
    pub fn add(&mut self, sample: &Sample, weight: f64, variance_weight: f64) {
        add_scaled(&mut self.values, &sample.values, weight);
        add_scaled(&mut self.variances, &sample.variances, variance_weight);
    }

    /// The observed variances, raised to their floor.
    pub fn reported_variances(&self, has_enough_draws: bool) -> Vec<f64> {
        self.floor.apply(&self.variances, has_enough_draws)
    }
}

pub fn add_scaled(sums: &mut [f64], terms: &[f64], weight: f64) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term);
}
