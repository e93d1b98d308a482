/// Predictions for permuted rows, and their metrics.
#[pyo3::pymodule(submodule)]
pub mod importance {
    use numpy::prelude::*;
    use numpy::{PyArray4, PyReadonlyArray2, PyReadonlyArray4};
    use pyo3::prelude::*;
    use whyfast_core::data::matrix::Matrix;
    use whyfast_core::importance::{Permutations, Scorer};

    use crate::arrays::{PyMatrix, Table, Vector, rows, to_numpy};
    use crate::errors::raise;
    use crate::job::PyJob;
    use crate::model::PyModel;

    #[pymodule_export]
    use crate::row_metric::PyRowMetric;

    #[pymodule_export]
    const MAX_REPEATS: usize = whyfast_core::effects::replace::MAX_REPLACEMENTS;
    #[pymodule_export]
    const MAX_FEATURES: usize = whyfast_core::effects::replace::MAX_GROUPS;

    type Indices<'py> = PyReadonlyArray2<'py, u32>;

    fn permutations<'a>(indices: &'a Indices<'_>) -> PyResult<Permutations<'a>> {
        Permutations::new(indices.as_slice()?, indices.shape()[1]).map_err(raise)
    }

    /// Predicts the original rows, and the rows with each feature permuted in each repeat.
    #[pyfunction]
    #[pyo3(signature = (model, table, features, indices, job, *, keeps_ties, units))]
    fn predict_permuted<'py>(
        model: &PyModel,
        table: Table<'py>,
        features: Vec<Vec<usize>>,
        indices: Indices<'py>,
        job: &PyJob,
        keeps_ties: bool,
        units: f64,
    ) -> PyResult<(PyMatrix<'py>, Bound<'py, PyArray4<f64>>)> {
        let (py, rows, permutations) = (table.py(), rows(&table)?, permutations(&indices)?);
        let outputs = job.run(py, |job| {
            permutations.predict(model.get(), (rows, &features), keeps_ties, units, job)
        })?;
        let shape = [features.len(), permutations.repeats(), rows.len(), model.get().outputs()];
        let original = to_numpy(py, Matrix::new(outputs.original, shape[3]))?;
        Ok((original, outputs.variants.into_pyarray(py).reshape(shape)?))
    }

    /// Scores what `predict_permuted` returned: the baseline, the scores and the rows' influences.
    #[pyfunction]
    fn score_permuted<'py>(
        metric: &str,
        targets: Table<'py>,
        weights: Vector<'py>,
        original: Table<'py>,
        variants: PyReadonlyArray4<'py, f64>,
        indices: Indices<'py>,
        job: &PyJob,
    ) -> PyResult<(f64, PyMatrix<'py>, PyMatrix<'py>)> {
        let scorer = Scorer::new(metric, rows(&targets)?, weights.as_slice()?).map_err(raise)?;
        let (py, original, variants) = (original.py(), rows(&original)?, variants.as_slice()?);
        let permutations = permutations(&indices)?;
        let score = job.run(py, |job| permutations.score(&scorer, original, variants, job))?;
        let scores = to_numpy(py, Matrix::new(score.scores, permutations.repeats()))?;
        Ok((score.baseline, scores, to_numpy(py, Matrix::new(score.influences, original.len()))?))
    }
}
