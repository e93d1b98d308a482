//! The algorithms of whyfast.
//!
//! Every method chooses rows, edits them, predicts and aggregates. The layers that they share are
//! [`matrix`] (the rows), [`model`] (the prediction), [`edited`] (batching between the two) and
//! [`job`] (threads, progress and interruption). Nothing here knows about Python.

pub mod background;
pub mod edited;
pub mod error;
pub mod job;
pub mod linear;
pub mod link;
pub mod matrix;
pub mod model;
pub mod players;
pub mod rng;
pub mod shapley;
pub mod simd;
pub mod trees;

pub use error::{Error, Result};
