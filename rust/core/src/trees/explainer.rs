//! Chooses the form of TreeSHAP for a model that ends in trees.

use super::{derived, statistics, tree_shap};
use crate::data::matrix::Source;
use crate::data::players::Players;
use crate::models::model::Model;
use crate::runtime::job::Job;
use crate::shapley::{ModelOutputs, Order};
use crate::{Error, Result};

/// TreeSHAP, by what the trees read.
pub enum Explainer {
    /// The table's columns.
    Columns(Box<tree_shap::Explainer>),
    /// Those and CatBoost's target statistics.
    Statistics(Box<statistics::Explainer>),
    /// The features of any other transform.
    Transformed(Box<derived::Explainer>),
}

impl Explainer {
    /// Takes the arguments of [`tree_shap::Explainer::new`].
    pub fn new(model: &dyn Model, players: Players, weights: Option<Vec<f64>>) -> Result<Self> {
        if let Some(trees) = model.trees() {
            return Ok(Self::Columns(tree_shap::Explainer::new(trees, players, weights)?.into()));
        }
        if let Some(model) = model.statistics() {
            // The walk serves the trees that have too many coalitions to list.
            match statistics::Explainer::new(model, players.clone(), weights.clone()) {
                Err(Error::Cost(_)) => {}
                explainer => return Ok(Self::Statistics(explainer?.into())),
            }
        }
        let Some(model) = model.transformed() else {
            return Err(Error::Input("The model is not made of trees.".into()));
        };
        Ok(Self::Transformed(derived::Explainer::new(model, players, weights)?.into()))
    }

    /// The same as [`tree_shap::Explainer::explain`].
    pub fn explain(
        &self,
        rows: Source<'_>,
        background: Option<Source<'_>>,
        order: Order,
        values: &mut [f64],
        job: &Job,
    ) -> Result<ModelOutputs> {
        match self {
            Self::Columns(explainer) => explainer.explain(rows, background, order, values, job),
            Self::Statistics(explainer) => explainer.explain(rows, background, order, values, job),
            Self::Transformed(explainer) => explainer.explain(rows, background, order, values, job),
        }
    }
}
