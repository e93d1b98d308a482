//! The algorithms of whyfast.
//!
//! Every method selects rows, perturbs them, predicts and aggregates. The methods share [`data`]
//! (the rows), [`models`] and [`trees`] (the prediction), and [`runtime`] (batching, threads and
//! interruption). Nothing here depends on Python.

pub mod anchors;
pub mod boosting;
pub mod counterfactuals;
pub mod data;
pub mod effects;
pub mod error;
pub mod importance;
pub mod lime;
pub mod models;
pub mod owen;
pub mod prototypes;
pub mod reasons;
pub mod review;
pub mod rule;
pub mod runtime;
pub mod sage;
pub mod shapley;
pub mod slices;
pub mod storage;
pub mod surrogate;
pub mod trees;
pub mod uncertainty;

pub use error::{Error, Result};
