//! Metrics of predictions, each with the influence of every row on it.
//!
//! A row's influence is its weight times the metric's derivative by that weight: about what the
//! metric would lose without the row. Influences sum to zero, and their squares to the variance.

use serde::Deserialize;
use serde::de::{IntoDeserializer, value};

use super::ranking::Ranking;
use crate::data::matrix::Rows;
use crate::{Error, Result, require};

/// A metric, as scikit-learn defines it. Several outputs are averaged.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// The fraction of variance that is explained.
    R2,
    /// The mean squared error.
    Mse,
    /// Its root.
    Rmse,
    /// The mean absolute error.
    Mae,
    /// The mean absolute error as a fraction of the target.
    Mape,
    /// The fraction of correct labels.
    Accuracy,
    /// The mean recall of the classes that occur.
    BalancedAccuracy,
    /// The precision of class 1.
    Precision,
    /// Its recall.
    Recall,
    /// The harmonic mean of those two.
    F1,
    /// The mean F1 of the classes that occur or are predicted.
    F1Macro,
    /// The mean negative logarithm of the true class's probability.
    LogLoss,
    /// The mean squared error of the probabilities.
    Brier,
    /// The area under the ROC curve, of each class against the rest.
    RocAuc,
    /// The area under the curve of precision against recall, likewise.
    AveragePrecision,
}

/// A metric, with the true targets to which it compares predictions.
///
/// For a classifier, a target is a class index, and an output is such an index or else a score for
/// each class. A single score is that of class 1.
pub struct Scorer<'a> {
    metric: Metric,
    targets: Rows<'a>,
    /// They sum to 1.
    weights: &'a [f64],
}

/// The limit on class indices in targets and predicted labels.
const MAX_CLASSES: f64 = 1e7;

impl<'a> Scorer<'a> {
    /// Takes a metric by its name in snake case.
    pub fn new(metric: &str, targets: Rows<'a>, weights: &'a [f64]) -> Result<Self> {
        let metric = Metric::deserialize(metric.into_deserializer())
            .map_err(|error: value::Error| Error::Input(error.to_string()))?;
        require!(weights.len() == targets.len(), "Each outcome needs a weight.");
        Ok(Self { metric, targets, weights })
    }

    /// Fails unless the metric is defined for these targets and outputs of this shape.
    pub fn check(&self, outputs: Rows<'_>) -> Result<()> {
        use Metric::{AveragePrecision, Brier, LogLoss, Mae, Mape, Mse, R2, Rmse, RocAuc};
        require!(outputs.len() == self.targets.len(), "Each row needs an outcome.");
        let (given, wanted) = (outputs.width(), self.targets.width());
        let varies = |k| {
            let mut counted = self.targets.column(k).zip(self.weights).filter(|(_, w)| **w > 0.0);
            counted.next().is_some_and(|(first, _)| counted.any(|(other, _)| other != first))
        };
        if matches!(self.metric, R2 | RocAuc | AveragePrecision) {
            require!(
                (0..wanted).all(varies),
                "y has a single value, for which this metric is not defined. Choose another."
            );
        }
        let classes = match self.metric {
            R2 | Mse | Rmse | Mae | Mape => {
                require!(given == wanted, "y has {wanted} columns, but the model gives {given}.");
                return Ok(());
            }
            LogLoss | Brier | RocAuc | AveragePrecision => given.max(2) as f64,
            _ => MAX_CLASSES,
        };
        let known = self.targets.cells().iter().all(|class| (0.0..classes).contains(class));
        require!(wanted == 1 && known, "y has more classes than the model gives scores for.");
        Ok(())
    }

    /// Computes the metric of checked outputs, and writes each row's influence.
    pub fn score(&self, outputs: Rows<'_>, influences: &mut [f64]) -> f64 {
        influences.fill(0.0);
        let classes = self.targets.cells();
        let of_classes = |loss: fn(usize, &[f64]) -> f64| {
            classes.iter().zip(outputs.iter()).map(move |(&class, row)| loss(class as usize, row))
        };
        match self.metric {
            Metric::R2 | Metric::Mse | Metric::Rmse | Metric::Mae | Metric::Mape => {
                let each = (0..outputs.width()).map(|k| self.regression(outputs, k, influences));
                averaged(each.sum(), outputs.width(), influences)
            }
            Metric::Accuracy => {
                let hits = classes.iter().zip(outputs.cells()).map(|(a, b)| f64::from(a == b));
                self.mean(hits, influences)
            }
            Metric::BalancedAccuracy => self.f_score(outputs, 1.0, None, influences),
            Metric::Recall => self.f_score(outputs, 1.0, Some(1), influences),
            Metric::Precision => self.f_score(outputs, 0.0, Some(1), influences),
            Metric::F1 => self.f_score(outputs, 0.5, Some(1), influences),
            Metric::F1Macro => self.f_score(outputs, 0.5, None, influences),
            Metric::LogLoss => self.mean(of_classes(log_loss), influences),
            Metric::Brier => self.mean(of_classes(brier_score), influences),
            Metric::RocAuc | Metric::AveragePrecision => {
                let area = |k: usize| {
                    let positive = if outputs.width() == 1 { 1.0 } else { k as f64 };
                    let ranking = Ranking::new(outputs.column(k), classes, positive, self.weights)?;
                    Some(match self.metric {
                        Metric::RocAuc => ranking.roc_auc(influences),
                        _ => ranking.average_precision(influences),
                    })
                };
                let areas: Vec<_> = (0..outputs.width()).filter_map(area).collect();
                averaged(areas.iter().sum(), areas.len(), influences)
            }
        }
    }

    fn weighted(&self, terms: impl Iterator<Item = f64>) -> f64 {
        terms.zip(self.weights).map(|(term, weight)| term * weight).sum()
    }

    /// Adds each row's weight times its derivative.
    fn add(&self, derivatives: impl Iterator<Item = f64>, influences: &mut [f64]) {
        let rows = influences.iter_mut().zip(self.weights).zip(derivatives);
        rows.for_each(|((influence, weight), derivative)| *influence += weight * derivative);
    }

    /// The mean of costly terms, which are computed once. It overwrites the influences.
    fn mean(&self, terms: impl Iterator<Item = f64>, influences: &mut [f64]) -> f64 {
        influences.iter_mut().zip(terms).for_each(|(influence, term)| *influence = term);
        let mean = self.weighted(influences.iter().copied());
        influences.iter_mut().zip(self.weights).for_each(|(term, w)| *term = w * (*term - mean));
        mean
    }

    fn regression(&self, outputs: Rows<'_>, k: usize, influences: &mut [f64]) -> f64 {
        let targets = || self.targets.column(k);
        let errors = || {
            targets().zip(outputs.column(k)).map(|(y, output)| match self.metric {
                Metric::Mae => (y - output).abs(),
                Metric::Mape => (y - output).abs() / y.abs().max(f64::EPSILON),
                _ => (y - output).powi(2),
            })
        };
        let error = self.weighted(errors());
        if self.metric == Metric::R2 {
            let centre = self.weighted(targets());
            let deviations = || targets().map(|y| (y - centre).powi(2));
            let scale = self.weighted(deviations()).recip();
            self.add(
                errors().zip(deviations()).map(|(e, s)| (error * scale * s - e) * scale),
                influences,
            );
            return 1.0 - error * scale;
        }
        let (score, slope) = match self.metric {
            Metric::Rmse if error > 0.0 => (error.sqrt(), 0.5 / error.sqrt()),
            _ => (error, 1.0),
        };
        self.add(errors().map(|e| slope * (e - error)), influences);
        score
    }

    /// Divides a class's true positives by a blend of its true count, with weight `recall_weight`,
    /// and its predicted count: for `only` one class, or averaged over those for which it is
    /// defined.
    fn f_score(
        &self,
        labels: Rows<'_>,
        recall_weight: f64,
        only: Option<usize>,
        influences: &mut [f64],
    ) -> f64 {
        let index = |class: &f64| class.min(MAX_CLASSES) as usize;
        let pairs = || self.targets.cells().iter().map(index).zip(labels.cells().iter().map(index));
        let classes = pairs().map(|(a, b)| a.max(b) + 1).max().unwrap_or(0);
        let (mut hits, mut totals) = (vec![0.0; classes], vec![0.0; classes]);
        for ((actual, predicted), weight) in pairs().zip(self.weights) {
            hits[actual] += weight * f64::from(actual == predicted);
            totals[actual] += weight * recall_weight;
            totals[predicted] += weight * (1.0 - recall_weight);
        }
        let counts = |class: usize| totals[class] > 0.0 && only.is_none_or(|only| only == class);
        let scales: Vec<_> =
            (0..classes).map(|c| if counts(c) { totals[c].recip() } else { 0.0 }).collect();
        let rates: Vec<_> = hits.iter().zip(&scales).map(|(hits, scale)| hits * scale).collect();
        let derivative = |(actual, predicted): (usize, usize)| {
            (f64::from(actual == predicted) - recall_weight * rates[actual]) * scales[actual]
                - (1.0 - recall_weight) * rates[predicted] * scales[predicted]
        };
        self.add(pairs().map(derivative), influences);
        averaged(rates.iter().sum(), (0..classes).filter(|&c| counts(c)).count(), influences)
    }
}

/// The mean of `count` metrics, from their total and the total of their influences.
fn averaged(total: f64, count: usize, influences: &mut [f64]) -> f64 {
    if count > 1 {
        influences.iter_mut().for_each(|influence| *influence /= count as f64);
    }
    total / count.max(1) as f64
}

fn log_loss(class: usize, probabilities: &[f64]) -> f64 {
    let probability = match probabilities {
        [second] if class == 0 => 1.0 - second,
        [second] => *second,
        _ => probabilities[class],
    };
    -probability.clamp(f64::EPSILON, 1.0 - f64::EPSILON).ln()
}

pub(super) fn brier_score(class: usize, probabilities: &[f64]) -> f64 {
    let first = usize::from(probabilities.len() == 1);
    probabilities.iter().zip(first..).map(|(p, k)| (p - f64::from(k == class)).powi(2)).sum()
}
