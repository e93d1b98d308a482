//! The rows and references of a SAGE game, and the predictions for their mixes.

use super::SageData;
use crate::data::background::Background;
use crate::data::matrix::{Matrix, same};
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::batching::predict;
use crate::runtime::job::Job;
use crate::runtime::masked::{Coalitions, MaskedRows, predict_masked};
use crate::shapley::BlackBoxExplainer;
use crate::shapley::sampler::CoalitionBatch;
use crate::uncertainty::unused_columns;
use crate::{Result, require};

/// The number of outputs that are held at a time.
pub const CHUNK_CELLS: usize = 1 << 19;

/// What enumeration and sampling read.
pub struct Games<'a> {
    pub data: SageData<'a>,
    /// The references, sorted by their first output.
    pub background: BlackBoxExplainer,
    /// The players that the model may read. Values are computed for these alone.
    pub used: Vec<usize>,
    /// Each row's loss with no player present, and with all.
    pub losses: Vec<[f64; 2]>,
    /// Each used player's index in `used`.
    positions: Vec<usize>,
    /// The columns before the offsets.
    features: usize,
}

/// A row and a reference.
pub struct Pair {
    pub row: usize,
    pub reference: usize,
    /// The player in each slot: the used ones on which the two differ.
    pub players: Vec<usize>,
}

/// The outputs of the coalitions of some pairs.
pub struct PairOutputs {
    empty: Matrix,
    between: Vec<f64>,
    /// Where each pair's part of `between` starts, followed by the total.
    starts: Vec<usize>,
}

impl PairOutputs {
    /// The outputs of a pair's empty coalition, and those of all others but the full one.
    pub fn of(&self, pair: usize) -> (&[f64], &[f64]) {
        (self.empty.row(pair), &self.between[self.starts[pair]..self.starts[pair + 1]])
    }
}

impl<'a> Games<'a> {
    /// Checks the data, and predicts each reference once.
    pub fn new(
        model: &dyn Model,
        data: SageData<'a>,
        players: &Players,
        background: &Background,
        job: &Job,
    ) -> Result<Self> {
        let (count, width, features) = (data.rows.len(), model.inputs(), players.of_column().len());
        let mut outputs = data.baselines.into_iter().chain([data.predictions]);
        require!(
            [data.rows.width(), background.rows().width()] == [width; 2]
                && if data.baselines.is_some() { features < width } else { features == width }
                && [data.weights.len(), data.truths.len()] == [count; 2]
                && data.weights.iter().any(|&weight| weight > 0.0)
                && outputs.all(|rows| (rows.len(), rows.width()) == (count, model.outputs())),
            "The rows, their outputs and the background do not fit the model."
        );
        data.metric.check(model.outputs(), data.truths)?;
        // The offsets are one more player, which is in no game.
        let mut of_column = players.of_column().to_vec();
        of_column.resize(width, players.count());
        let background = BlackBoxExplainer::new(model, Players::new(of_column)?, background, job)?;
        let unused = unused_columns(model);
        let is_used = |&player: &usize| players.columns(player).iter().any(|&c| !unused[c]);
        let losses = |row| {
            let baseline = data.baselines.map_or(&background.base_values[..], |b| b.row(row));
            [baseline, data.predictions.row(row)].map(|p| data.metric.of(p, data.truths.row(row)))
        };
        let losses: Vec<_> = (0..count).map(losses).collect();
        require!(
            losses.as_flattened().iter().all(|loss| loss.is_finite()),
            "The loss of the background's mean output overflows. Rescale y and the model."
        );
        let used: Vec<_> = (0..players.count()).filter(is_used).collect();
        let positions = (0..players.count()).map(|p| used.partition_point(|&u| u < p)).collect();
        Ok(Self { data, background, used, losses, positions, features })
    }

    /// The rows that have weight.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.losses.len()).filter(|&row| self.data.weights[row] > 0.0)
    }

    /// A used player's index among the values.
    pub fn position(&self, player: usize) -> usize {
        self.positions[player]
    }

    pub fn references(&self) -> usize {
        self.background.weights.len()
    }

    pub fn outputs(&self) -> usize {
        self.data.predictions.width()
    }

    /// The mean loss with no player present, and with all.
    pub fn mean_losses(&self) -> [f64; 2] {
        [0, 1].map(|end| self.losses.iter().zip(self.data.weights).map(|(l, w)| w * l[end]).sum())
    }

    pub fn loss(&self, row: usize, outputs: &[f64]) -> f64 {
        self.data.metric.of(outputs, self.data.truths.row(row))
    }

    /// The pair whose slots follow `order`, a list of players.
    pub fn pair(&self, row: usize, reference: usize, order: &[usize]) -> Pair {
        let (cells, other) = (self.data.rows.row(row), self.background.references.row(reference));
        let differs = |&&player: &&usize| {
            self.background.players.columns(player).iter().any(|&c| !same(cells[c], other[c]))
        };
        let mut players = Vec::with_capacity(order.len());
        players.extend(order.iter().filter(differs));
        Pair { row, reference, players }
    }

    /// Predicts the coalitions of each pair at its row's offsets, and reports `units` of progress.
    pub fn predict(
        &self,
        model: &dyn Model,
        pairs: &[&Pair],
        coalitions: Coalitions<'_>,
        units: f64,
        job: &Job,
    ) -> Result<PairOutputs> {
        let references = pairs.iter().map(|pair| pair.reference);
        let mut absent = self.background.references.view().select(references.clone());
        let empty = if self.data.baselines.is_some() {
            for (i, pair) in pairs.iter().enumerate() {
                let offsets = &self.data.rows.row(pair.row)[self.features..];
                absent.row_mut(i)[self.features..].copy_from_slice(offsets);
            }
            predict(model, absent.view(), job)?
        } else {
            self.background.outputs.view().select(references)
        };
        let (mut batch, mut starts) = (CoalitionBatch::new(), vec![0]);
        for (pair, absent) in pairs.iter().zip(absent.view().iter()) {
            let rows =
                MaskedRows::new(self.data.rows.row(pair.row), absent, &pair.players, coalitions);
            let count = rows.indices.len();
            batch.push(rows, count);
            starts.push(batch.model_rows() * self.outputs());
        }
        let (players, simd) = (&self.background.players, job.simd());
        let between = if model.masked_predictor().is_some() {
            predict_masked(model, batch.draws.into_iter(), players, units, job)?
        } else {
            batch.predict(model, units, job, |rows, first, cells, slots| {
                for (&player, slot) in rows.players.iter().zip(0..) {
                    players.columns(player).iter().for_each(|&column| slots[column] = slot);
                }
                rows.write(slots, first, cells, simd);
            })?
        };
        Ok(PairOutputs { empty, between, starts })
    }
}
