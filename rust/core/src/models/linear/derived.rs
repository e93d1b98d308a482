//! The terms of a linear model whose features are derived from several players, as a product is.

use std::sync::Arc;

use super::{LinearModel, LinearTerms, check_finite};
use crate::data::matrix::Matrix;
use crate::data::players::Players;
use crate::models::model::Model;
use crate::models::transformed::{Derivation, Transformed};
use crate::runtime::job::Job;
use crate::{Error, Result};

/// What one derivation's features add to each margin, as a model of the derivation's arguments.
pub struct DerivedTerms {
    pub derivation: Derivation,
    /// The players of its arguments, rising.
    pub players: Vec<usize>,
    /// For each argument, the index of its player in `players`.
    pub argument_players: Vec<usize>,
    /// The columns of the derivation's result that belong to several players.
    columns: Vec<usize>,
    linear: Arc<LinearModel>,
}

impl DerivedTerms {
    /// Finds all such terms of a linear model that reads the features of a transform.
    ///
    /// Fails with [`Error::Cost`] if a feature of several players has no derivation.
    pub fn of(linear: &LinearModel, model: &Transformed, players: &Players) -> Result<Vec<Self>> {
        let features = model.dependencies().iter().zip(linear.unused_columns());
        let mut pending: Vec<_> = features
            .map(|(inputs, is_unused)| if is_unused { 0 } else { players.of_columns(inputs).len() })
            .collect();
        let (linear, mut found) = (Arc::new(linear.clone()), Vec::new());
        for derivation in model.derivations().iter().filter(|_| linear.curves.is_none()) {
            let is_shared = |&column: &usize| {
                pending.get_mut(derivation.features[column]).map(std::mem::take) > Some(1)
            };
            let columns: Vec<_> = (0..derivation.features.len()).filter(is_shared).collect();
            let inputs: Vec<_> = derivation.arguments.iter().map(|&a| model.input_of(a)).collect();
            let members = players.of_columns(&inputs);
            let index = |&i: &usize| members.partition_point(|&p| p < players.of_column()[i]);
            if !columns.is_empty() {
                found.push(Self {
                    derivation: derivation.clone(),
                    argument_players: inputs.iter().map(index).collect(),
                    players: members,
                    columns,
                    linear: linear.clone(),
                });
            }
        }
        match pending.into_iter().find(|&count| count > 1) {
            Some(count) => Err(Error::Cost(format!(
                "The model reads a column that is derived from {count} features."
            ))),
            None => Ok(found),
        }
    }
}

impl Model for DerivedTerms {
    fn inputs(&self) -> usize {
        self.derivation.arguments.len()
    }

    fn outputs(&self) -> usize {
        self.linear.intercepts.len()
    }

    fn predict(&self, arguments: Matrix, job: &Job) -> Result<Vec<f64>> {
        let Derivation { features, function, .. } = &self.derivation;
        let terms = LinearTerms::of(&*self.linear).expect("the model has no curves");
        let derived = Matrix::new(function.predict(arguments, job)?, features.len());
        let sum = |row: &[f64], margin| {
            self.columns.iter().map(|&c| terms.term(features[c], row[c], margin)).sum::<f64>()
        };
        let margins =
            derived.view().iter().flat_map(|row| (0..self.outputs()).map(move |k| sum(row, k)));
        check_finite(margins.collect())
    }

    fn batch_rows(&self) -> usize {
        self.derivation.function.batch_rows()
    }

    fn is_costly(&self) -> bool {
        true
    }
}
