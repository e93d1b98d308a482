//! Simple models that stand in for a complex one: trees, local rules and decision sets.

pub mod extraction;
pub mod fit;
pub mod lore;
pub mod mimic;
pub mod muse;
