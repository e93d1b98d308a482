//! Linear models.

/// Native linear models, and their Shapley values.
#[pyo3::pymodule(submodule)]
pub mod linear {
    use pyo3::prelude::*;
    use whyfast_core::linear::{self, LinearModel};
    use whyfast_core::players::Players;

    use crate::arrays::{self, Table, Vector, rows};
    use crate::errors::{InputError, raise};
    use crate::job::PyJob;
    use crate::link::link::PyHead;
    use crate::model::PyModel;
    use crate::shapley::{Explained, explained, order};

    /// A model from a row of weights for each column.
    #[pyfunction]
    fn model(weights: Table<'_>, intercepts: Vector<'_>, head: &PyHead) -> PyResult<PyModel> {
        let model = LinearModel::new(rows(&weights)?, intercepts.as_slice()?, head.0.clone());
        model.map(PyModel::new).map_err(raise)
    }

    /// Shapley values in closed form.
    #[pyclass(module = "whyfast._core.linear", frozen)]
    struct LinearExplainer {
        explainer: linear::LinearExplainer,
        players: usize,
    }

    #[pymethods]
    impl LinearExplainer {
        #[new]
        fn new(
            model: &PyModel,
            players: Vec<usize>,
            background: Table<'_>,
            weights: Option<Vector<'_>>,
        ) -> PyResult<Self> {
            let model = model
                .get()
                .linear()
                .ok_or_else(|| InputError::new_err("The model is not linear."))?;
            let background = arrays::background(&background, weights.as_ref())?;
            let players = Players::new(players).map_err(raise)?;
            let count = players.count();
            let explainer = linear::LinearExplainer::new(model.clone(), players, &background);
            Ok(Self { explainer: explainer.map_err(raise)?, players: count })
        }

        fn explain<'py>(
            &self,
            py: Python<'py>,
            table: Table<'py>,
            job: &PyJob,
            interactions: bool,
        ) -> PyResult<Explained<'py>> {
            let (rows, order) = (rows(&table)?, order(interactions));
            let explanation = job.run(py, |job| self.explainer.explain(rows, order, job))?;
            explained(py, explanation, self.players, order)
        }
    }
}
