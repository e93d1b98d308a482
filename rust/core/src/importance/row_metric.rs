//! Metrics that are a mean over the rows, so that each row has a loss of its own.

use super::metrics::brier_score;
use crate::data::matrix::Rows;
use crate::models::loss::Loss;
use crate::{Result, require};

/// The loss of one row's outputs. Classes are given as for [`Loss::Log`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowMetric {
    /// The log loss, or the mean deviance of the outputs.
    Loss(Loss),
    /// The mean absolute error of the outputs.
    Absolute,
    /// The squared error of the probabilities.
    Brier,
    /// Whether the class with the highest score is wrong. A single score is that of class 1, which
    /// wins above this threshold.
    Error(f64),
}

impl RowMetric {
    /// Fails unless each row has the true values for this number of outputs.
    pub fn check(self, outputs: usize, truths: Rows<'_>) -> Result<()> {
        let given = truths.width();
        if !self.takes_classes() {
            require!(given == outputs, "y has {given} columns, but the model gives {outputs}.");
        } else {
            let known = truths.cells().iter().all(|&class| (class as usize) < outputs.max(2));
            require!(given == 1 && known, "y has more classes than the model gives scores for.");
        }
        Ok(())
    }

    /// Whether a row's true value is the index of its class.
    pub fn takes_classes(self) -> bool {
        !matches!(self, Self::Loss(Loss::Deviance(_)) | Self::Absolute)
    }

    /// Whether the loss is a quadratic function of the outputs.
    pub fn is_quadratic(self) -> bool {
        matches!(self, Self::Brier | Self::Loss(Loss::Deviance(0.0)))
    }

    /// The loss of checked outputs.
    #[inline]
    pub fn of(self, outputs: &[f64], truth: &[f64]) -> f64 {
        match self {
            Self::Loss(loss) => loss.of_row(outputs, truth),
            Self::Absolute => {
                let errors = outputs.iter().zip(truth).map(|(output, y)| (output - y).abs());
                errors.sum::<f64>() / outputs.len() as f64
            }
            Self::Brier => brier_score(truth[0] as usize, outputs),
            Self::Error(threshold) => {
                let higher =
                    |best: usize, k: usize| if outputs[k] > outputs[best] { k } else { best };
                let class = match outputs {
                    [only] => usize::from(*only > threshold),
                    _ => (1..outputs.len()).fold(0, higher),
                };
                f64::from(class != truth[0] as usize)
            }
        }
    }

    /// The loss of each row.
    pub fn of_rows(self, outputs: Rows<'_>, truths: Rows<'_>) -> Result<Vec<f64>> {
        require!(outputs.len() == truths.len(), "Each row needs an outcome.");
        self.check(outputs.width(), truths)?;
        Ok(outputs.iter().zip(truths.iter()).map(|(row, truth)| self.of(row, truth)).collect())
    }
}
