//! The trait through which methods use any model: a batch of rows in, their outputs out.

use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::models::combination::Combination;
use crate::models::linear::LinearModel;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;
use crate::runtime::masked::MaskedPredictor;
use crate::trees::TreeModel;
use crate::trees::statistics::StatisticsModel;

/// Anything that predicts. Methods reach it through [`crate::runtime::batching`].
///
/// It need not be `Sync`: only the thread that started the job calls it. A native model spreads
/// each batch over the job's threads itself.
pub trait Model {
    /// The number of columns that it reads.
    fn inputs(&self) -> usize;

    /// The number of values that it gives for a row.
    fn outputs(&self) -> usize;

    /// The outputs of `rows`, row after row. It takes the rows, as a callback may keep them.
    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>>;

    /// The same for borrowed rows, which a native model reads in place.
    fn predict_borrowed(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        match self.trees() {
            Some(trees) => trees.predict_rows(rows, job),
            None => self.predict(rows.select(0..rows.len()), job),
        }
    }

    /// Whether it is better served by [`Model::predict_columns`], as a callback on frames is.
    fn prefers_columns(&self) -> bool {
        false
    }

    /// The same as [`Model::predict`], for the transposed rows.
    fn predict_columns(&self, columns: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict(columns.view().transposed(), job)
    }

    /// The number of rows in a call beyond which a row gets no cheaper.
    fn batch_rows(&self) -> usize {
        1 << 15
    }

    /// Whether predictions are expensive enough that removing duplicate rows first pays.
    fn is_costly(&self) -> bool {
        false
    }

    /// The trees, for methods that use their structure.
    fn trees(&self) -> Option<&TreeModel> {
        None
    }

    /// The trees, if their margins get the [offsets](super::offset) in a row's last columns.
    fn trees_before_offsets(&self) -> Option<&TreeModel> {
        None
    }

    /// The members, for methods that use their structure.
    fn combination(&self) -> Option<&Combination> {
        None
    }

    /// Its fast path for masked rows, if it has one.
    fn masked_predictor(&self) -> Option<&dyn MaskedPredictor> {
        None
    }

    /// The linear model, for methods that use its coefficients.
    fn linear(&self) -> Option<&LinearModel> {
        None
    }

    /// CatBoost's trees with the target statistics that they read.
    fn statistics(&self) -> Option<&StatisticsModel> {
        None
    }

    /// The transform and the last model, for methods that use its dependencies.
    fn transformed(&self) -> Option<&Transformed> {
        None
    }
}

/// A function of one row, as a model with one output.
pub struct RowFunction<F> {
    /// The number of columns that the function reads.
    pub inputs: usize,
    /// The function.
    pub function: F,
}

impl<F: Fn(&[f64]) -> f64> Model for RowFunction<F> {
    fn inputs(&self) -> usize {
        self.inputs
    }

    fn outputs(&self) -> usize {
        1
    }

    fn predict(&self, rows: Matrix, _: &Job) -> Result<Vec<f64>> {
        Ok(rows.view().iter().map(&self.function).collect())
    }
}
