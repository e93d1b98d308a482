//! An ensemble as a [`Model`].

use std::sync::Arc;

use super::Ensemble;
use crate::job::Job;
use crate::link::Head;
use crate::matrix::Matrix;
use crate::model::Model;
use crate::{Result, require};

/// An ensemble with the head that turns its margins into outputs.
pub struct TreeModel {
    ensemble: Arc<Ensemble>,
    head: Head,
}

impl TreeModel {
    /// Prepares an ensemble for prediction.
    pub fn new(ensemble: Arc<Ensemble>, head: Head) -> Result<Self> {
        require!(head.margins() == ensemble.outputs(), "The head does not fit the ensemble.");
        Ok(Self { ensemble, head })
    }

    /// The trees.
    pub fn ensemble(&self) -> &Arc<Ensemble> {
        &self.ensemble
    }

    /// What turns margins into outputs.
    pub fn head(&self) -> &Head {
        &self.head
    }
}

impl Model for TreeModel {
    fn inputs(&self) -> usize {
        self.ensemble.features()
    }

    fn outputs(&self) -> usize {
        self.head.outputs()
    }

    fn predict(&self, rows: Matrix, _: &Job) -> Result<Vec<f64>> {
        let rows = rows.view();
        let mut margins: Vec<f64> =
            rows.iter().flat_map(|row| self.ensemble.margins(row)).collect();
        let mut outputs = vec![0.0; rows.len() * self.outputs()];
        self.head.apply(&mut margins, &mut outputs);
        Ok(outputs)
    }

    fn trees(&self) -> Option<&TreeModel> {
        Some(self)
    }
}
