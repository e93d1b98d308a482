//! Importers of each library's tree models, and transformations of what they import.
//!
//! An importer returns an [`Ensemble`] over the inputs of its library's own predictor.
//! [`Imported`] rewrites that over the columns of the user's table, and attaches a
//! head. Files are untrusted: a damaged one is an [`Error::Model`], and cannot make an importer
//! loop or allocate more than a multiple of its size.

pub mod arrays;
mod build;
pub mod catboost;
mod flatbuffers;
mod fold_pipeline;
mod imported;
mod intervals;
pub mod lightgbm;
#[cfg(test)]
mod tests;
mod ubjson;
mod weighted_sum;
pub mod xgboost;

pub use fold_pipeline::{Source, fold_pipeline};
pub use imported::Imported;
pub use weighted_sum::margin_bounds;

use super::Ensemble;
use crate::Error;
use crate::models::link::Link;

/// What a model was trained to predict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Objective {
    /// From the margins to the prediction or the probabilities, if that has a native form.
    pub link: Option<Link>,
    /// Whether the model is a classifier.
    pub classifies: bool,
}

impl Objective {
    const fn regression(link: Link) -> Self {
        Self { link: Some(link), classifies: false }
    }

    const fn classification(link: Link) -> Self {
        Self { link: Some(link), classifies: true }
    }
}

/// A booster, as its library saved it.
#[derive(Debug)]
pub struct SavedModel {
    /// The trees.
    pub ensemble: Ensemble,
    /// What they predict.
    pub objective: Objective,
    /// The names of the features, if they have any.
    pub names: Vec<String>,
    /// Metadata on how rows are encoded and outputs named, in the library's own terms.
    pub notes: serde_json::Value,
}

/// A bound on the features that a file declares, since a model of sparse data need not list them.
const MAX_FEATURES: usize = 1 << 22;

fn damaged(defect: impl std::fmt::Display) -> Error {
    Error::Model(format!("The model is damaged: {defect}. Save it again from its library."))
}

fn element<T: Copy>(items: &[T], index: usize) -> crate::Result<T> {
    items.get(index).copied().ok_or_else(|| damaged("a list is too short"))
}

/// Validates a declared number of features or outputs against what the file's contents allow.
fn check_count(count: usize, max: usize) -> crate::Result<usize> {
    let defect = || damaged(format!("it declares {count} features or outputs, which it lacks"));
    (1..=max).contains(&count).then_some(count).ok_or_else(defect)
}
