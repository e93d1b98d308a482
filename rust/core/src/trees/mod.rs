//! Tree ensembles: one representation for every library, its importers, prediction and TreeSHAP.

pub(crate) mod aligned;
pub(crate) mod bins;
pub mod derived;
mod ensemble;
mod explainer;
pub mod import;
pub(crate) mod keys;
pub(crate) mod perturb;
mod predict;
#[cfg(test)]
pub(crate) mod random;
pub mod saabas;
mod simd_predict;
pub mod statistics;
mod top_levels;
pub(crate) mod traverse;
pub mod tree_shap;

pub use ensemble::{Ensemble, Interval, Node, Predicate, Split, Tree};
pub use explainer::Explainer;
pub use predict::TreeModel;
