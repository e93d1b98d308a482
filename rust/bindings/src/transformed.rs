//! Bindings of a model behind a transform.

/// Models behind a transform whose dependencies are known.
#[pyo3::pymodule(submodule)]
pub mod transformed {
    use pyo3::prelude::*;
    use whyfast_core::models::transformed::{Argument, Derivation, Transformed};

    use crate::errors::raise;
    use crate::model::PyModel;

    /// Builds a model. A derivation is its inputs, its features and the function between them.
    #[pyfunction]
    fn model(
        transform: &PyModel,
        dependencies: Vec<Vec<usize>>,
        derivations: Vec<(Vec<usize>, Vec<usize>, PyRef<'_, PyModel>)>,
        last: &PyModel,
    ) -> PyResult<PyModel> {
        let derivations = derivations.into_iter().map(|(inputs, features, function)| Derivation {
            arguments: inputs.into_iter().map(Argument::Input).collect(),
            features,
            function: function.shared(),
        });
        Transformed::new(transform.shared(), dependencies, derivations.collect(), last.shared())
            .map(PyModel::new)
            .map_err(raise)
    }
}
