//! The nearest rows that get another prediction.

/// The nearest rows that get another prediction.
#[pyo3::pymodule(submodule)]
pub mod counterfactuals {}
