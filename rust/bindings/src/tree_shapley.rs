//! Exact Shapley values of trees.

/// Exact Shapley values of tree ensembles.
#[pyo3::pymodule(submodule)]
pub mod tree_shapley {
    use numpy::prelude::*;
    use numpy::{PyArray2, PyArrayDyn};
    use pyo3::prelude::*;
    use whyfast_core::matrix::Matrix;
    use whyfast_core::players::Players;
    use whyfast_core::trees::shapley::Explainer;

    use crate::arrays::{self, Table, Vector, block};
    use crate::errors::{InputError, raise};
    use crate::job::PyJob;
    use crate::model::PyModel;
    use crate::shapley::Explained;

    /// A tree model with its players and background, prepared for repeated calls.
    #[pyclass(module = "whyfast._core.tree_shapley", frozen)]
    struct TreeExplainer {
        explainer: Explainer,
        background: Option<Py<PyArray2<f64>>>,
    }

    #[pymethods]
    impl TreeExplainer {
        #[new]
        fn new(
            model: &PyModel,
            players: Vec<usize>,
            background: Option<Table<'_>>,
            weights: Option<Vector<'_>>,
        ) -> PyResult<Self> {
            let trees = model.get().trees();
            let trees =
                trees.ok_or_else(|| InputError::new_err("The model is not made of trees."))?;
            let players = Players::new(players).map_err(raise)?;
            let weighted =
                background.as_ref().map(|rows| arrays::background(rows, weights.as_ref()));
            let explainer = Explainer::new(trees, players, weighted.transpose()?.as_ref());
            let background = background.map(|rows| rows.as_unbound().clone_ref(rows.py()));
            Ok(Self { explainer: explainer.map_err(raise)?, background })
        }

        fn explain<'py>(
            &self,
            py: Python<'py>,
            rows: Table<'py>,
            job: &PyJob,
            interactions: bool,
        ) -> PyResult<Explained<'py>> {
            let rows = arrays::rows(&rows)?;
            let held =
                self.background.as_ref().map(|rows| rows.bind(py).try_readonly()).transpose()?;
            let background = held.as_ref().map(arrays::rows).transpose()?;
            let shape = [vec![rows.len()], self.explainer.shape(interactions)].concat();
            // NumPy asks for huge pages, and raises a MemoryError where Rust would abort.
            let values = py.import("numpy")?.call_method1("zeros", (shape,))?;
            let values = values.cast_into::<PyArrayDyn<f64>>()?;
            let mut writer = values.try_readwrite()?;
            let cells = writer.as_slice_mut()?;
            let totals = job.run(py, |job| {
                self.explainer.explain(rows, background, interactions, cells, job)
            })?;
            let predictions = block(py, Matrix::new(totals.predictions, totals.base_values.len()))?;
            Ok((values, totals.base_values.into_pyarray(py), predictions))
        }
    }
}
