//! A model's loss against the true values in each row's last columns.
//!
//! As columns, the true values can be a player like any feature.

use std::sync::Arc;

use crate::Result;
use crate::data::matrix::{Matrix, Rows};
use crate::models::loss::Loss;
use crate::models::model::Model;
use crate::runtime::job::Job;

/// The loss of a model, as a model of one output.
pub struct RowLoss {
    /// The model, which reads the first columns.
    pub model: Arc<dyn Model + Send + Sync>,
    /// The loss.
    pub loss: Loss,
}

impl Model for RowLoss {
    fn inputs(&self) -> usize {
        self.model.inputs() + self.loss.width(self.model.outputs())
    }

    fn outputs(&self) -> usize {
        1
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        let (rows, columns, outputs) = (rows.view(), self.model.inputs(), self.model.outputs());
        let truths = rows.select_columns(&Vec::from_iter(columns..rows.width()));
        self.loss.check(outputs, truths.view())?;
        let mut features = Vec::with_capacity(rows.len() * columns);
        rows.iter().for_each(|row| features.extend_from_slice(&row[..columns]));
        let predictions = self.model.predict(Matrix::new(features, columns), job)?;
        let each = Rows::new(&predictions, outputs).iter().zip(truths.view().iter());
        Ok(each.map(|(outputs, truth)| self.loss.of_row(outputs, truth)).collect())
    }

    fn batch_rows(&self) -> usize {
        self.model.batch_rows()
    }

    fn is_costly(&self) -> bool {
        self.model.is_costly()
    }
}
