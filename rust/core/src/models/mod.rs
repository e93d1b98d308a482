//! The model trait, and the native models other than [trees](crate::trees).

pub mod blocks;
pub mod combination;
pub mod composition;
mod curve;
pub mod formula;
pub mod guarded;
pub mod linear;
pub mod link;
pub mod loss;
pub(crate) mod mixes;
pub mod mlp;
pub mod model;
pub mod offset;
pub mod terms;
pub mod transformed;
