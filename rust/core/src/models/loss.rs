//! The loss of a model's outputs against one row's true values.

use std::sync::Arc;

use super::formula::{Formula, Function, Register};
use super::model::Model;
use crate::data::matrix::{Matrix, Rows};
use crate::runtime::job::Job;
use crate::{Result, require};

/// Probabilities and means are raised to this, so that their logarithms are finite.
const MIN_PREDICTION: f64 = 1e-15;

/// A function of the outputs and the true values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// Minus the logarithm of the true class's probability. The true value is that class's index,
    /// and a single output is the probability of class 1.
    Log {
        /// What rounding may leave of a probability of zero.
        noise: f64,
    },
    /// The unit deviance of a Tweedie distribution with this power, for each output: 0 gives the
    /// squared error, 1 the Poisson deviance and 2 the gamma deviance.
    Deviance(f64),
}

impl Loss {
    /// The number of true values, and of losses, for this number of outputs.
    pub fn width(self, outputs: usize) -> usize {
        if let Self::Log { .. } = self { 1 } else { outputs }
    }

    /// Fails unless each row has the true values for this number of outputs.
    pub fn check(self, outputs: usize, truths: Rows<'_>) -> Result<()> {
        let is_class = |&truth: &f64| (truth as usize) < outputs.max(2);
        let is_valid = matches!(self, Self::Deviance(_)) || truths.cells().iter().all(is_class);
        require!(truths.width() == self.width(outputs) && is_valid, "y does not fit the outputs.");
        Ok(())
    }

    /// The loss of one row's checked outputs. The deviances of several outputs are averaged.
    #[inline]
    pub fn of_row(self, outputs: &[f64], truth: &[f64]) -> f64 {
        match self {
            Self::Log { noise } => {
                let probability = match *outputs {
                    [only] if truth[0] == 0.0 => 1.0 - only,
                    [only] => only,
                    _ => outputs[truth[0] as usize],
                };
                -(if probability < noise { 0.0 } else { probability }).max(MIN_PREDICTION).ln()
            }
            Self::Deviance(power) => {
                let each = outputs.iter().zip(truth).map(|(&mean, &y)| deviance_at(mean, y, power));
                each.sum::<f64>() / outputs.len() as f64
            }
        }
    }

    /// Replaces a formula's outputs with their loss.
    pub fn append(self, formula: &mut Formula, truth: &[f64]) {
        let outputs = std::mem::take(&mut formula.outputs);
        formula.outputs = match self {
            Self::Log { noise } => {
                let probability = match outputs[..] {
                    [only] if truth[0] == 0.0 => formula.sum(vec![(only, -1.0)], 1.0),
                    [only] => only,
                    _ => outputs[truth[0] as usize],
                };
                let logarithm = logarithm(formula, probability, noise);
                vec![formula.sum(vec![(logarithm, -1.0)], 0.0)]
            }
            Self::Deviance(power) => outputs
                .iter()
                .zip(truth)
                .map(|(&mean, &y)| deviance(formula, mean, y, power))
                .collect(),
        };
    }
}

fn logarithm(formula: &mut Formula, value: Register, noise: f64) -> Register {
    formula.unary(value, Function::Logarithm { noise, min: MIN_PREDICTION, offset: 0.0 })
}

fn deviance(formula: &mut Formula, mean: Register, y: f64, power: f64) -> Register {
    if power == 0.0 {
        let error = formula.sum(vec![(mean, 1.0)], -y);
        return formula.unary(error, Function::Square);
    }
    let log_mean = logarithm(formula, mean, 0.0);
    // Half the deviance is the integral of (m − y) / m^power over m, from y to the mean.
    let (mut terms, mut constant) = (Vec::new(), 0.0);
    for (exponent, factor) in [(2.0 - power, 2.0), (1.0 - power, -2.0 * y)] {
        let (register, at_y, weight) = match exponent {
            _ if factor == 0.0 => continue,
            0.0 => (log_mean, y.ln(), factor),
            _ => {
                let raised = formula.unary(log_mean, Function::Exponential(exponent));
                (raised, y.max(0.0).powf(exponent), factor / exponent)
            }
        };
        terms.push((register, weight));
        constant -= weight * at_y;
    }
    formula.sum(terms, constant)
}

/// The value of [`deviance`] for one mean.
fn deviance_at(mean: f64, y: f64, power: f64) -> f64 {
    if power == 0.0 {
        return (mean - y).powi(2);
    }
    let mean = mean.max(MIN_PREDICTION);
    let integral = |exponent: f64| match exponent {
        0.0 => (mean / y).ln(),
        1.0 => mean - y,
        _ => (mean.powf(exponent) - y.max(0.0).powf(exponent)) / exponent,
    };
    2.0 * (integral(2.0 - power) - if y == 0.0 { 0.0 } else { y * integral(1.0 - power) })
}

/// The loss of any model against the same true values in all rows.
pub struct LossModel {
    model: Arc<dyn Model + Send + Sync>,
    formula: Formula,
}

impl LossModel {
    /// Takes one row's true values.
    pub fn new(model: Arc<dyn Model + Send + Sync>, loss: Loss, truth: &[f64]) -> Result<Self> {
        loss.check(model.outputs(), Rows::new(truth, truth.len().max(1)))?;
        let mut formula = Formula::default();
        formula.outputs = formula.add_margins(model.outputs());
        loss.append(&mut formula, truth);
        Ok(Self { model, formula })
    }

    fn losses(&self, outputs: &[f64], job: &Job) -> Vec<f64> {
        self.formula
            .evaluate_rows(job.simd(), Rows::new(outputs, self.model.outputs()))
            .into_cells()
    }
}

impl Model for LossModel {
    fn inputs(&self) -> usize {
        self.model.inputs()
    }

    fn outputs(&self) -> usize {
        self.formula.outputs.len()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        Ok(self.losses(&self.model.predict(rows, job)?, job))
    }

    fn prefers_columns(&self) -> bool {
        self.model.prefers_columns()
    }

    fn predict_columns(&self, columns: Matrix, job: &Job) -> Result<Vec<f64>> {
        Ok(self.losses(&self.model.predict_columns(columns, job)?, job))
    }

    fn batch_rows(&self) -> usize {
        self.model.batch_rows()
    }

    fn is_costly(&self) -> bool {
        self.model.is_costly()
    }
}
