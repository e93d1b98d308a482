//! A model that reads each row's offsets from the row's last columns.
//!
//! An offset, such as the log of an exposure, is added to a margin before the link. As a column
//! that no method edits, it stays with its row through any batching or replacement of features.

use std::sync::Arc;

use crate::data::matrix::{Matrix, Rows};
use crate::effects::to_outputs;
use crate::models::link::Head;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::trees::{Ensemble, TreeModel};
use crate::{Result, require};

/// A model of margins, with one more column for each margin, and the head that follows their sum.
pub struct OffsetModel {
    margins: Arc<dyn Model + Send + Sync>,
    head: Head,
    trees: Option<TreeModel>,
}

impl OffsetModel {
    /// Takes a model whose outputs are the margins.
    pub fn new(margins: Arc<dyn Model + Send + Sync>, head: Head) -> Result<Self> {
        require!(margins.outputs() == head.margins(), "The head does not fit the margins.");
        let widened = |model: &TreeModel| {
            let (ensemble, width) = (model.ensemble(), model.inputs() + head.margins());
            let (intercepts, trees) = (ensemble.intercepts().to_vec(), ensemble.trees().to_vec());
            TreeModel::new(Arc::new(Ensemble::new(width, intercepts, trees)?), head.clone())
        };
        let trees = margins.trees().filter(|t| t.head().is_identity()).map(widened).transpose()?;
        Ok(Self { margins, head, trees })
    }
}

/// Adds a row's `width` offsets to the margins of one or more variants of it.
pub fn add_offsets(row: &[f64], width: usize, margins: &mut [f64]) {
    let offsets = row[row.len() - width..].iter().cycle();
    margins.iter_mut().zip(offsets).for_each(|(margin, offset)| *margin += offset);
}

impl Model for OffsetModel {
    fn inputs(&self) -> usize {
        self.margins.inputs() + self.head.margins()
    }

    fn outputs(&self) -> usize {
        self.head.outputs()
    }

    fn predict(&self, rows: Matrix, job: &Job) -> Result<Vec<f64>> {
        self.predict_borrowed(rows.view(), job)
    }

    fn predict_borrowed(&self, rows: Rows<'_>, job: &Job) -> Result<Vec<f64>> {
        let (columns, width) = (self.margins.inputs(), self.head.margins());
        let mut features = Vec::with_capacity(rows.len() * columns);
        rows.iter().for_each(|row| features.extend_from_slice(&row[..columns]));
        let mut margins = self.margins.predict(Matrix::new(features, columns), job)?;
        let each = rows.iter().zip(margins.chunks_exact_mut(width));
        each.for_each(|(row, margins)| add_offsets(row, width, margins));
        Ok(to_outputs(&self.head, margins))
    }

    fn batch_rows(&self) -> usize {
        self.margins.batch_rows()
    }

    fn is_costly(&self) -> bool {
        self.margins.is_costly()
    }

    fn trees_before_offsets(&self) -> Option<&TreeModel> {
        self.trees.as_ref()
    }
}
