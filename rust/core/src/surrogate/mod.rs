//! Simple models of a complex one, or of data: trees, local rules, and lists and sets of rules.

pub mod ensemble;
pub mod extraction;
pub mod fit;
pub mod list;
pub mod lore;
pub mod mimic;
pub mod muse;
