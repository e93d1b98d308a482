//! Linear models, and their Shapley values in closed form.
//!
//! A column's value is its weight times its distance from the background's mean, and no two players
//! interact. Both cost one pass over the rows.

use rayon::prelude::*;

use crate::background::Background;
use crate::job::Job;
use crate::link::Head;
use crate::matrix::{Matrix, Rows};
use crate::model::Model;
use crate::players::Players;
use crate::shapley::{Explanation, Order};
use crate::{Error, Result, require};

/// The rows that one worker takes at a time.
const SHARE: usize = 2048;

/// Margins that are a weighted sum of the columns, and the head that makes outputs of them.
#[derive(Clone, Debug)]
pub struct LinearModel {
    /// A row for each column, with its weight in each margin.
    weights: Matrix,
    intercepts: Vec<f64>,
    head: Head,
}

impl LinearModel {
    /// Takes a row of weights for each column. An affine head is folded into them.
    pub fn new(weights: Rows<'_>, intercepts: &[f64], head: Head) -> Result<Self> {
        let fits = weights.width() == intercepts.len() && head.margins() == intercepts.len();
        require!(fits && !weights.is_empty(), "The weights, intercepts and head do not fit.");
        let Some(outputs) = head.affine() else {
            let weights = weights.select(0..weights.len());
            return Ok(Self { weights, intercepts: intercepts.to_vec(), head });
        };
        let scaled = weights.iter().flat_map(|row| outputs.iter().map(|o| o.scale * row[o.margin]));
        Ok(Self {
            weights: Matrix::new(scaled.collect(), outputs.len()),
            intercepts: outputs.iter().map(|o| o.scale * intercepts[o.margin] + o.offset).collect(),
            head: Head::identity(outputs.len()),
        })
    }

    fn margins(&self, row: &[f64], margins: &mut [f64]) {
        margins.copy_from_slice(&self.intercepts);
        for (value, weights) in row.iter().zip(self.weights.view().iter()) {
            margins.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight * value);
        }
    }

    fn outputs_of(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        let mut outputs = vec![0.0; rows.len() * self.outputs()];
        let shares = rows.cells().par_chunks(SHARE * rows.width());
        let shares = shares.zip(outputs.par_chunks_mut(SHARE * self.outputs()));
        job.parallel(|| {
            shares.for_each(|(cells, outputs)| {
                let mut margins = self.intercepts.clone();
                for (row, out) in cells.chunks(rows.width()).zip(outputs.chunks_mut(self.outputs()))
                {
                    self.margins(row, &mut margins);
                    self.head.apply(&mut margins, out);
                }
            });
        });
        if outputs.iter().all(|output| output.is_finite()) {
            Ok(outputs)
        } else {
            Err(not_finite())
        }
    }
}

fn not_finite() -> Error {
    let message = "The rows hold NaN or infinity, which a linear model cannot take. Impute them, \
                   or pass the Pipeline that does.";
    Error::Input(message.into())
}

impl Model for LinearModel {
    fn inputs(&self) -> usize {
        self.weights.view().len()
    }

    fn outputs(&self) -> usize {
        self.head.outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.outputs_of(rows.view(), job)
    }

    fn linear(&self) -> Option<&LinearModel> {
        Some(self)
    }
}

/// A linear model with the mean of its background.
pub struct LinearExplainer {
    model: LinearModel,
    players: Players,
    means: Vec<f64>,
    base_values: Vec<f64>,
}

impl LinearExplainer {
    /// Takes a model whose outputs are its margins.
    pub fn new(model: LinearModel, players: Players, background: &Background) -> Result<Self> {
        let rows = background.rows();
        let fits = rows.width() == model.inputs() && players.of_column().len() == model.inputs();
        require!(fits && model.head.is_identity(), "The model does not add up over these columns.");
        // Averaging distances from one row keeps a constant column's mean exact.
        let origin = rows.row(0);
        let mut means = vec![0.0; rows.width()];
        for (row, weight) in rows.iter().zip(background.weights()) {
            for ((mean, value), start) in means.iter_mut().zip(row).zip(origin) {
                *mean += weight * (value - start);
            }
        }
        means.iter_mut().zip(origin).for_each(|(mean, start)| *mean += start);
        if !means.iter().all(|mean| mean.is_finite()) {
            return Err(not_finite());
        }
        let mut base_values = vec![0.0; model.outputs()];
        model.margins(&means, &mut base_values);
        Ok(Self { model, players, means, base_values })
    }

    /// The exact values of the rows.
    pub fn explain(&self, rows: Rows<'_>, order: Order, job: &Job) -> Result<Explanation> {
        require!(rows.width() == self.means.len(), "The rows do not have the model's columns.");
        let (players, outputs) = (self.players.count(), self.model.outputs());
        let predictions = self.model.outputs_of(rows, job)?;
        let mut values = vec![0.0; rows.len() * order.cells(players) * outputs];
        let stride = if order == Order::Pairs { players + 1 } else { 1 } * outputs;
        let each = values.par_chunks_mut(order.cells(players) * outputs);
        let each = each.zip(rows.cells().par_chunks(rows.width())).with_min_len(SHARE);
        job.parallel(|| {
            each.for_each(|(values, row)| {
                for (column, &player) in self.players.of_column().iter().enumerate() {
                    let distance = row[column] - self.means[column];
                    let own =
                        values[player * stride..].iter_mut().zip(self.model.weights.row(column));
                    own.for_each(|(value, weight)| *value += weight * distance);
                }
            });
        });
        job.advance(rows.len() as f64)?;
        Ok(Explanation { values, base_values: self.base_values.clone(), predictions })
    }
}
