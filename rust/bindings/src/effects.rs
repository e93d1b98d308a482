//! Partial dependence, ICE and ALE.

/// Partial dependence, ICE and ALE.
#[pyo3::pymodule(submodule)]
pub mod effects {
    use numpy::PyArray1;
    use numpy::prelude::*;
    use pyo3::prelude::*;
    use whyfast_core::effects::ale::{self, CORNERS, Cells};
    use whyfast_core::effects::partial_dependence::{Sample, Sweep, SweepResult};
    use whyfast_core::uncertainty;

    use crate::arrays::{Table, Vector, rows};
    use crate::errors::raise;
    use crate::job::PyJob;
    use crate::model::PyModel;

    type Flat<'py> = Bound<'py, PyArray1<f64>>;
    /// A column, its cuts and the corners of its cells.
    type Cut<'py> = (usize, Vector<'py>, Table<'py>);

    fn slice<'a>(vector: Option<&'a Vector<'_>>) -> PyResult<Option<&'a [f64]>> {
        Ok(vector.map(|vector| vector.as_slice()).transpose()?)
    }

    /// For each sweep of columns, points and their weights: means, changes and ICE curves.
    #[pyfunction]
    #[pyo3(signature = (model, table, sweeps, job, *, weights=None, individual=false))]
    fn partial_dependence<'py>(
        model: &PyModel,
        table: Table<'py>,
        sweeps: Vec<(Vec<usize>, Table<'py>, Option<Vector<'py>>)>,
        job: &PyJob,
        weights: Option<Vector<'py>>,
        individual: bool,
    ) -> PyResult<Vec<(Flat<'py>, Flat<'py>, Flat<'py>)>> {
        let py = table.py();
        let sample = Sample { rows: rows(&table)?, weights: slice(weights.as_ref())?, individual };
        let sweeps = sweeps.iter().map(|(columns, points, weights)| {
            Ok(Sweep { columns, points: rows(points)?, weights: slice(weights.as_ref())? })
        });
        let sweeps = sweeps.collect::<PyResult<Vec<_>>>()?;
        let arrays = |SweepResult { means, changes, individual }| {
            [means, changes, individual].map(|cells| cells.into_pyarray(py)).into()
        };
        let results = job.run(py, |job| sample.sweep(model.get(), &sweeps, job))?;
        Ok(results.into_iter().map(arrays).collect())
    }

    /// The factors that inflate the standard errors of sums of skewed or heavy-tailed terms.
    #[pyfunction]
    fn standard_error_factors<'py>(
        skewness: Vector<'py>,
        kurtosis: Vector<'py>,
    ) -> PyResult<Flat<'py>> {
        let shapes = skewness.as_slice()?.iter().zip(kurtosis.as_slice()?);
        let factors: Vec<f64> = shapes.map(|(&s, &k)| uncertainty::error_inflation(s, k)).collect();
        Ok(factors.into_pyarray(skewness.py()))
    }

    /// Whether the model's structure proves that it ignores each column.
    #[pyfunction]
    fn unused_columns(model: &PyModel) -> Vec<bool> {
        uncertainty::unused_columns(model.get())
    }

    /// For each feature, the sums of the rows' local differences by cell.
    #[pyfunction]
    fn ale_moments<'py>(
        model: &PyModel,
        table: Table<'py>,
        features: Vec<Vec<Cut<'py>>>,
        job: &PyJob,
        weights: Option<Vector<'py>>,
    ) -> PyResult<Vec<Flat<'py>>> {
        let (py, table, weights) = (table.py(), rows(&table)?, slice(weights.as_ref())?);
        let cells = |(column, cuts, corners): &Cut| {
            let corners = rows(corners)?.cells().as_chunks::<CORNERS>().0.to_vec();
            Cells::new(*column, cuts.to_vec()?, corners).map_err(raise)
        };
        let features = features.iter().map(|axes| axes.iter().map(cells).collect());
        let features = features.collect::<PyResult<Vec<_>>>()?;
        let sums = job.run(py, |job| ale::moments(model.get(), table, weights, &features, job))?;
        Ok(sums.into_iter().map(|sums| sums.into_pyarray(py)).collect())
    }
}
