//! Tree ensembles: one form for every library, read by the predictor and by the exact methods.

mod ensemble;
pub mod import;
mod predict;

pub use ensemble::{Ensemble, Interval, Node, Split, Test, Tree};
pub use predict::TreeModel;
