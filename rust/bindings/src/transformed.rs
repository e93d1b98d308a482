//! Bindings of a model behind a transform.

/// Models behind a transform whose dependencies are known.
#[pyo3::pymodule(submodule)]
pub mod transformed {
    use pyo3::prelude::*;
    use whyfast_core::models::blocks::{Block, Blocks, Columnwise, Part};
    use whyfast_core::models::composition;
    use whyfast_core::models::transformed::{Argument, Derivation, Transformed};

    use crate::errors::raise;
    use crate::model::PyModel;

    /// Some inputs, some features, and the function between them.
    type PartTuple<'py> = (Vec<usize>, Vec<usize>, PyRef<'py, PyModel>);
    type ColumnwiseTuple<'py> =
        (PartTuple<'py>, Vec<usize>, Option<PartTuple<'py>>, Option<(PyRef<'py, PyModel>, usize)>);

    fn part((inputs, features, function): PartTuple<'_>) -> Part {
        Part { inputs, features, function: function.shared() }
    }

    /// Builds a transform of `inputs` columns. Each block is a part, and perhaps its division.
    #[pyfunction]
    fn blocks(
        inputs: usize,
        blocks: Vec<(PartTuple<'_>, Option<ColumnwiseTuple<'_>>)>,
    ) -> PyResult<PyModel> {
        let columnwise = |(single, sources, derived, check): ColumnwiseTuple<'_>| Columnwise {
            single: part(single),
            sources,
            derived: derived.map(part),
            check: check.map(|(function, rows)| (function.shared(), rows)),
        };
        let blocks =
            blocks.into_iter().map(|(whole, c)| Block::new(part(whole), c.map(columnwise)));
        Blocks::new(inputs, blocks.collect()).map(PyModel::new).map_err(raise)
    }

    /// Builds a model. With a `reference` row, a transform within `last` joins this one.
    #[pyfunction]
    #[pyo3(signature = (transform, dependencies, derivations, last, reference=None))]
    fn model(
        transform: &PyModel,
        dependencies: Vec<Vec<usize>>,
        derivations: Vec<(PartTuple<'_>, bool)>,
        last: &PyModel,
        reference: Option<Vec<f64>>,
    ) -> PyResult<PyModel> {
        let derivations =
            derivations.into_iter().map(|((inputs, features, function), is_product)| Derivation {
                arguments: inputs.into_iter().map(Argument::Input).collect(),
                features,
                function: function.shared(),
                is_product,
            });
        let model = Transformed::new(
            transform.shared(),
            dependencies,
            derivations.collect(),
            last.shared(),
        );
        let model = match reference {
            Some(reference) => model.and_then(|model| composition::flatten(model, &reference)),
            None => model,
        };
        model.map(PyModel::new).map_err(raise)
    }
}
