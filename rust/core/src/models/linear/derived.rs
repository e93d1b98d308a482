//! The terms of a linear model whose features are derived from several players, as a product is.

use std::sync::Arc;

use super::{LinearModel, LinearTerms, check_finite};
use crate::data::matrix::Matrix;
use crate::data::players::Players;
use crate::models::mixes::{Arguments, mean_outputs, mean_products};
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

    /// The terms' weighted mean over the background: for each of some patterns, rows × margins.
    ///
    /// Progress is in the `count` rows.
    pub fn means(
        &self,
        patterns: &[usize],
        (sides, count): ([&Arguments; 2], usize),
        weights: &[f64],
        job: &Job,
    ) -> Result<Vec<Vec<f64>>> {
        let Derivation { features, function, is_product, .. } = &self.derivation;
        let (terms, players) = (self.terms(), &self.argument_players[..]);
        let is_product = *is_product && !self.columns.iter().any(|&c| terms.has_steps(features[c]));
        let mut means = vec![None; patterns.len()];
        for (mean, &pattern) in means.iter_mut().zip(patterns).filter(|_| is_product) {
            let found = mean_products((&**function, players), pattern, sides, weights, job)?;
            *mean = found.map(|derived| self.margins(&derived)).transpose()?;
        }
        let rest = patterns.iter().zip(&means).filter(|(_, mean)| mean.is_none());
        let rest: Vec<_> = rest.map(|(&pattern, _)| pattern).collect();
        let share = rest.len() as f64 / patterns.len() as f64;
        job.advance((1.0 - share) * count as f64)?;
        let mean_of_rest = |job: &Job| mean_outputs((self, players), &rest, sides, weights, job);
        let mut rest = job.scaled(share, mean_of_rest)?.into_iter();
        Ok(means.into_iter().filter_map(|mean| mean.or_else(|| rest.next())).collect())
    }

    /// What rows of the derivation's features add to the margins.
    fn margins(&self, derived: &[f64]) -> Result<Vec<f64>> {
        let (terms, features) = (self.terms(), &self.derivation.features);
        let sum = |row: &[f64], margin| {
            self.columns.iter().map(|&c| terms.term(features[c], row[c], margin)).sum::<f64>()
        };
        let rows = derived.chunks_exact(features.len());
        check_finite(rows.flat_map(|row| (0..self.outputs()).map(move |k| sum(row, k))).collect())
    }

    fn terms(&self) -> LinearTerms<'_> {
        LinearTerms::of(&*self.linear).expect("the model has no curves")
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
        self.margins(&self.derivation.function.predict(arguments, job)?)
    }

    fn batch_rows(&self) -> usize {
        self.derivation.function.batch_rows()
    }

    fn is_costly(&self) -> bool {
        true
    }
}
