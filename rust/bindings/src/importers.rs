//! Reading tree models.

/// Tree ensembles, and the readers of each library's models.
#[pyo3::pymodule(submodule)]
pub mod importers {}
