//! What a feature does on average: partial dependence, local effects and interactions.

/// What a feature does on average: partial dependence, local effects and interactions.
#[pyo3::pymodule(submodule)]
pub mod effects {}
