//! A native model that falls back to the original for values outside its domain.
//!
//! A native model has no output for a value that the original rejects, such as a negative number
//! before a logarithm. Methods can generate such values, and the original then raises its error.

use std::sync::Arc;

use crate::data::matrix::{Matrix, Rows};
use crate::models::combination::Combination;
use crate::models::linear::LinearModel;
use crate::models::model::Model;
use crate::models::transformed::Transformed;
use crate::runtime::job::Job;
use crate::runtime::masked::MaskedPredictor;
use crate::trees::TreeModel;
use crate::trees::statistics::StatisticsModel;
use crate::{Result, require};

/// The values that a column may hold, in consecutive ranges.
pub struct Limit {
    /// The column.
    pub column: usize,
    /// Where each range but the first starts, in rising order.
    pub starts: Vec<f64>,
    /// Whether the values in each range are accepted.
    pub accepted: Vec<bool>,
    /// Whether NaN is accepted.
    pub missing: bool,
}

impl Limit {
    fn accepts(&self, value: f64) -> bool {
        match value.is_nan() {
            true => self.missing,
            false => self.accepted[self.starts.partition_point(|&start| start <= value)],
        }
    }
}

/// A native model within limits, and the original beyond them.
///
/// Its trees, linear terms and masked predictor are not guarded: they only see the user's values.
pub struct Guarded {
    native: Arc<dyn Model + Send + Sync>,
    original: Arc<dyn Model + Send + Sync>,
    limits: Vec<Limit>,
}

impl Guarded {
    /// Checks that the models and limits match.
    pub fn new(
        native: Arc<dyn Model + Send + Sync>,
        original: Arc<dyn Model + Send + Sync>,
        limits: Vec<Limit>,
    ) -> Result<Self> {
        let fits = |limit: &Limit| {
            limit.column < native.inputs() && limit.accepted.len() == limit.starts.len() + 1
        };
        let is_alike =
            (native.inputs(), native.outputs()) == (original.inputs(), original.outputs());
        require!(is_alike && limits.iter().all(fits), "The models and limits do not fit.");
        Ok(Self { native, original, limits })
    }

    fn model_for(&self, rows: Rows<'_>) -> &dyn Model {
        let accepts = |row: &[f64]| self.limits.iter().all(|l| l.accepts(row[l.column]));
        if rows.iter().all(accepts) { &*self.native } else { &*self.original }
    }
}

impl Model for Guarded {
    fn inputs(&self) -> usize {
        self.native.inputs()
    }

    fn outputs(&self) -> usize {
        self.native.outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.model_for(rows.view()).predict(rows, job)
    }

    fn predict_borrowed(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        self.model_for(rows).predict_borrowed(rows, job)
    }

    fn batch_rows(&self) -> usize {
        self.native.batch_rows()
    }

    fn is_costly(&self) -> bool {
        self.native.is_costly()
    }

    fn trees(&self) -> Option<&TreeModel> {
        self.native.trees()
    }

    fn trees_before_offsets(&self) -> Option<&TreeModel> {
        self.native.trees_before_offsets()
    }

    fn combination(&self) -> Option<&Combination> {
        self.native.combination()
    }

    fn masked_predictor(&self) -> Option<&dyn MaskedPredictor> {
        self.native.masked_predictor()
    }

    fn linear(&self) -> Option<&LinearModel> {
        self.native.linear()
    }

    fn statistics(&self) -> Option<&StatisticsModel> {
        self.native.statistics()
    }

    fn transformed(&self) -> Option<&Transformed> {
        self.native.transformed()
    }
}
