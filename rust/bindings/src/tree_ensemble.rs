//! Bindings of what shap's `TreeExplainer` needs besides TreeSHAP.

/// Truncation, recomputed covers, Saabas values, sampled SHAP values and node arrays of trees.
#[pyo3::pymodule(submodule)]
pub mod tree_ensemble {
    use numpy::PyArray1;
    use numpy::prelude::*;
    use pyo3::prelude::*;
    use whyfast_core::data::matrix::Matrix;
    use whyfast_core::trees::saabas;
    use whyfast_core::trees::tree_shap::sampled::{Costs, SampledExplainer, Sampling};
    use whyfast_core::trees::{Ensemble, Node, Predicate, Tree, TreeModel};

    use crate::arrays::{PyMatrix, Table, rows, to_numpy};
    use crate::errors::{InputError, raise};
    use crate::job::PyJob;
    use crate::model::PyModel;
    use crate::tables::PySource;

    #[pyfunction]
    fn n_trees(model: &PyModel) -> PyResult<usize> {
        Ok(tree_model(model)?.ensemble().trees().len())
    }

    #[pyfunction]
    fn n_nodes(model: &PyModel) -> PyResult<usize> {
        Ok(tree_model(model)?.ensemble().trees().iter().map(|tree| tree.nodes.len()).sum())
    }

    /// The estimated cycles of exact and of sampled interventional TreeSHAP.
    #[pyfunction]
    fn shap_costs(
        py: Python<'_>,
        model: &PyModel,
        rows: usize,
        background: usize,
        job: &PyJob,
    ) -> PyResult<(f64, f64)> {
        let trees = tree_model(model)?;
        let costs = job.run(py, |job| Costs::of(trees, rows, background, job))?;
        Ok((costs.exact, costs.sampled))
    }

    /// Interventional TreeSHAP with a sample of the background for each tree.
    #[pyclass(module = "whyfast._core.tree_ensemble", frozen)]
    struct SampledTreeExplainer(SampledExplainer);

    #[pymethods]
    impl SampledTreeExplainer {
        #[new]
        fn new(py: Python<'_>, model: &PyModel, job: &PyJob) -> PyResult<Self> {
            let trees = tree_model(model)?;
            job.run(py, |job| SampledExplainer::new(trees, job)).map(Self)
        }

        /// The values and their variances, flattened.
        fn explain<'py>(
            &self,
            py: Python<'py>,
            rows: &PySource,
            background: &PySource,
            batches: usize,
            seed: u64,
            job: &PyJob,
        ) -> PyResult<[Bound<'py, PyArray1<f64>>; 2]> {
            let (rows, background) = (rows.get(), background.get());
            let sampling = Sampling { batches, seed };
            let arrays = job.run(py, |job| self.0.explain(rows, background, sampling, job))?;
            Ok(arrays.map(|array| array.into_pyarray(py)))
        }
    }

    #[pyfunction]
    fn first_trees(model: &PyModel, count: usize) -> PyResult<PyModel> {
        with_ensemble(model, tree_model(model)?.ensemble().first_trees(count).map_err(raise)?)
    }

    /// The model with its covers counted on the rows of `table`.
    #[pyfunction]
    fn recompute_covers(model: &PyModel, table: Table<'_>, job: &PyJob) -> PyResult<PyModel> {
        let (rows, ensemble) = (rows(&table)?, tree_model(model)?.ensemble());
        with_ensemble(model, job.run(table.py(), |job| ensemble.recompute_covers(rows, job))?)
    }

    /// The Saabas values, flattened, and the base values.
    #[pyfunction]
    fn saabas_values<'py>(
        model: &PyModel,
        table: Table<'py>,
        job: &PyJob,
    ) -> PyResult<[Bound<'py, PyArray1<f64>>; 2]> {
        let (py, rows, trees) = (table.py(), rows(&table)?, tree_model(model)?);
        let arrays = job.run(py, |job| saabas::saabas_values(trees, rows, job))?;
        Ok(arrays.map(|array| array.into_pyarray(py)))
    }

    /// The intercepts, and a matrix for each tree with a row for each node: its left, right and
    /// default child, feature, threshold and cover, and then its mean for each output.
    #[pyfunction]
    fn node_arrays<'py>(
        py: Python<'py>,
        model: &PyModel,
    ) -> PyResult<(Vec<f64>, Vec<PyMatrix<'py>>)> {
        let ensemble = tree_model(model)?.ensemble();
        let blocks =
            ensemble.trees().iter().map(|tree| to_numpy(py, node_matrix(tree, ensemble.outputs())));
        Ok((ensemble.intercepts().to_vec(), blocks.collect::<PyResult<_>>()?))
    }

    fn node_matrix(tree: &Tree, outputs: usize) -> Matrix {
        let (mut matrix, means) = (Matrix::zeros(tree.nodes.len(), 6 + outputs), tree.node_means());
        for (index, means) in means.chunks_exact(tree.outputs.len()).enumerate() {
            let row = matrix.row_mut(index);
            row[..5].copy_from_slice(&match &tree.nodes[index] {
                Node::Leaf(_) => [-1.0, -1.0, -1.0, -1.0, 0.0],
                Node::Split { split, children } => {
                    let [left, right] = children.map(f64::from);
                    let threshold =
                        if let Predicate::AtMost(max) = split.predicate { max } else { f64::NAN };
                    let default = if split.missing_left { left } else { right };
                    [left, right, default, split.feature.into(), threshold]
                }
            });
            row[5] = tree.covers[index];
            row[6..][tree.outputs.clone()].copy_from_slice(means);
        }
        matrix
    }

    pub fn tree_model(model: &PyModel) -> PyResult<&TreeModel> {
        model.get().trees().ok_or_else(|| InputError::new_err("The model is not made of trees."))
    }

    fn with_ensemble(model: &PyModel, ensemble: Ensemble) -> PyResult<PyModel> {
        let head = tree_model(model)?.head().clone();
        TreeModel::new(ensemble.into(), head).map(PyModel::new).map_err(raise)
    }
}
